//! Turns readings into triggers: a signal counts once it has been past its threshold at every look for a whole window.

use jiff::Timestamp;
use numapod_podspec::Resource;

use crate::crd::{Guard, Record, Size};
use crate::policy::{Policy, Signal};
use crate::prometheus::readings::Readings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Grow,
    Shrink,
}

/// An unbroken run of readings on one side of the thresholds.
#[derive(Clone, Copy, Debug)]
struct Streak {
    direction: Direction,
    since: Timestamp,
    latest: f64,
    /// The highest readings of this window and the one before: together they cover the last window at least.
    peaks: [f64; 2],
    peaks_since: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Trend {
    /// The size at which the streaks were measured.
    size: Size,
    /// Parallel to the policy's signals.
    streaks: Vec<Option<Streak>>,
    invalid_since: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(super) struct Trigger {
    pub(super) resource: Resource,
    pub(super) direction: Direction,
    pub(super) cause: String,
    /// Below this request, the load just seen would ask to grow again.
    pub(super) floor: f64,
}

#[derive(Default)]
pub(super) struct View {
    pub(super) triggers: Vec<Trigger>,
    /// The first reading that could not be used.
    pub(super) invalid: Option<String>,
}

impl Trend {
    pub(super) fn observe(&mut self, now: Timestamp, policy: &Policy, readings: &Readings, record: &Record) -> View {
        if self.size != record.size || self.streaks.len() != policy.signals.len() {
            *self = Self { size: record.size, streaks: vec![None; policy.signals.len()], invalid_since: None };
        }
        let mut view = View::default();
        let mut read = |kind: &str, name: &str, query: &str| {
            let reading = readings.get(query, &record.name);
            if let (Err(cause), None) = (&reading, &view.invalid) {
                view.invalid = Some(format!("{kind} {name}: {cause}"));
            }
            reading.ok()
        };
        // Without its guards a change could not be judged, so then no resource is decided.
        let guarded = policy.guards.iter().all(|guard| read("guard", &guard.name, &guard.query).is_some());
        let mut blind = Vec::new();
        for (signal, streak) in policy.signals.iter().zip(&mut self.streaks) {
            let value = read("signal", &signal.name, &signal.query);
            if value.is_none() {
                blind.push(signal.resource);
            }
            *streak = value.and_then(|value| extend(*streak, now, policy, signal, value / scale(signal, record.size)));
        }
        self.invalid_since = view.invalid.as_ref().map(|_| self.invalid_since.unwrap_or(now));
        let decidable = Resource::ALL.into_iter().filter(|resource| guarded && !blind.contains(resource));
        view.triggers = decidable.filter_map(|resource| self.trigger(now, policy, resource)).collect();
        view
    }

    /// For a gap between readings. Queries that time out make such gaps, so the time without data goes on counting.
    pub(crate) fn restart_windows(&mut self) {
        self.streaks.fill(None);
    }

    pub(super) fn is_blind_too_long(&self, now: Timestamp, policy: &Policy) -> bool {
        self.invalid_since.is_some_and(|since| now.duration_since(since) >= policy.invalid_data_timeout)
    }

    fn trigger(&self, now: Timestamp, policy: &Policy, resource: Resource) -> Option<Trigger> {
        let signals = || policy.signals.iter().zip(&self.streaks).filter(|(signal, _)| signal.resource == resource);
        let lasting = |direction| {
            let lasts = move |it: &Streak| it.direction == direction && now.duration_since(it.since) >= policy.window;
            signals().filter_map(move |(signal, streak)| Some((signal, streak.filter(lasts)?)))
        };
        let agreed = lasting(Direction::Shrink).count() == signals().count()
            && signals().any(|(signal, _)| signal.shrink_below.is_some());
        let direction = match lasting(Direction::Grow).next() {
            Some(_) => Direction::Grow,
            None if agreed => Direction::Shrink,
            None => return None,
        };
        let floors = lasting(Direction::Shrink).filter(|(signal, _)| signal.per_request).map(|(signal, streak)| {
            streak.peaks[0].max(streak.peaks[1]) * scale(signal, self.size) / signal.grow_above.unwrap_or(1.0)
        });
        let causes: Vec<String> = lasting(direction).map(|(signal, streak)| describe(signal, &streak)).collect();
        let cause = format!("{} for {:#}", causes.join(", "), policy.window);
        Some(Trigger { resource, direction, cause, floor: floors.fold(0.0, f64::max) })
    }
}

/// What a signal's reading is divided by before it meets its thresholds.
fn scale(signal: &Signal, size: Size) -> f64 {
    if signal.per_request { size.request(signal.resource).unwrap_or(0).max(1) as f64 } else { 1.0 }
}

fn extend(streak: Option<Streak>, now: Timestamp, policy: &Policy, signal: &Signal, value: f64) -> Option<Streak> {
    let direction = if signal.grow_above.is_some_and(|threshold| value > threshold) {
        Direction::Grow
    } else if signal.shrink_below.is_none_or(|threshold| value < threshold) {
        Direction::Shrink
    } else {
        return None;
    };
    let fresh = Streak { direction, since: now, latest: value, peaks: [value; 2], peaks_since: now };
    Some(match streak.filter(|streak| streak.direction == direction) {
        None => fresh,
        Some(old) if now.duration_since(old.peaks_since) >= policy.window => {
            Streak { since: old.since, peaks: [value, old.peaks[0]], ..fresh }
        }
        Some(old) => Streak { latest: value, peaks: [old.peaks[0].max(value), old.peaks[1]], ..old },
    })
}

fn describe(signal: &Signal, streak: &Streak) -> String {
    let (relation, threshold) = match (streak.direction, signal.shrink_below) {
        (Direction::Grow, _) => (">", signal.grow_above),
        (Direction::Shrink, Some(threshold)) => ("<", Some(threshold)),
        (Direction::Shrink, None) => ("<=", signal.grow_above),
    };
    format!("{} {} {relation} {}", signal.name, rounded(streak.latest), threshold.unwrap_or_default())
}

/// How the guard is breached, if it is.
pub(super) fn breach(guard: &Guard, value: f64) -> Option<String> {
    let above = guard.max.filter(|&max| value > max).map(|max| (">", max));
    let (relation, bound) = above.or(guard.min.filter(|&min| value < min).map(|min| ("<", min)))?;
    Some(format!("guard {} {} {relation} {bound}", guard.name, rounded(value)))
}

/// Four significant digits, for people.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}
