//! Decides what happens to each pod of one policy. Pure: the time, the pods and the readings are arguments.
//!
//! A change is first only recorded, with the outcome `Decided`. The caller stores the records, then sends the
//! change, and tells [`answered`] what the API server said. Sizes are absolute, so sending one twice is harmless.
//!
//! Invariants: a new resize ends within the policy's bounds and keeps the QoS class; none starts before the last
//! change is over and the cooldown has passed; none starts while `maxConcurrent` pods are resizing.

mod evaluation;
mod input;
mod phase;
mod propose;
mod room;
mod step;
mod target;
#[cfg(test)]
mod tests;
mod track;
mod trend;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::mem::take;

pub(crate) use self::evaluation::Note;
pub(crate) use self::input::Input;
pub(crate) use self::phase::{NO_LOWER_MEMORY_LIMIT, NO_POD_LEVEL_RESIZE};
pub(crate) use self::room::{LimitRange, Quota, Room, Usage};
use self::step::step;
pub(crate) use self::track::{Answer, answered};
pub(crate) use self::trend::Trend;
use crate::crd::{Outcome, Record, State};
use crate::selected_pod::SelectedPod;

/// By pod UID, how long each signal has been past its threshold. Losing it only makes the windows start again.
pub(crate) type Trends = HashMap<String, Trend>;

#[derive(Debug, Default)]
pub(crate) struct Decision {
    /// Parallel to `Input::pods`.
    pub(crate) records: Vec<Record>,
    pub(crate) notes: Vec<Note>,
}

/// The placed pods that [`decide`] might change, and whose nodes' free CPUs it so needs.
pub(crate) fn changing<'a>(
    input: Input<'a>,
    room: &Room,
    previous: &[Record],
    trends: &Trends,
) -> Vec<&'a SelectedPod> {
    if !input.pods.iter().any(|pod| pod.is_placed()) {
        return Vec::new();
    }
    // One that is queued or blocked now may get the place or the quota of one that turns out to be blocked.
    let may_change = |record: &Record| {
        matches!(record.state, State::Recommended | State::Queued | State::Blocked)
            || record.change.as_ref().is_some_and(|change| change.outcome == Outcome::Decided)
    };
    let records = decide(input, room.clone(), previous, &mut trends.clone()).records;
    input
        .pods
        .iter()
        .zip(&records)
        .filter(|(pod, record)| pod.is_placed() && may_change(record))
        .map(|(pod, _)| &**pod)
        .collect()
}

pub(crate) fn decide(input: Input<'_>, mut room: Room, previous: &[Record], trends: &mut Trends) -> Decision {
    let previous: HashMap<&str, &Record> = previous.iter().map(|record| (record.uid.as_str(), record)).collect();
    let record_of = |pod: &SelectedPod| match previous.get(pod.facts.uid.as_str()) {
        Some(&record) => record.clone(),
        None => Record {
            name: pod.facts.name.clone(),
            uid: pod.facts.uid.clone(),
            size: input.policy.part_of(pod).of(&pod.facts.desired),
            ..Record::default()
        },
    };
    let mut records: Vec<Record> = input.pods.iter().map(|pod| record_of(pod)).collect();
    let (open, mut others): (Vec<usize>, Vec<usize>) =
        (0..records.len()).partition(|&index| records[index].has_open_change());
    others.sort_by_key(|&index| turn(input, &input.pods[index], &records[index]));

    let (mut earlier_trends, mut notes) = (take(trends), Vec::new());
    // Open changes go first, so that the places which they free can be given away.
    for indices in [open, others] {
        room.places = input.policy.max_concurrent.saturating_sub(records.iter().filter(|it| it.is_in_flight()).count());
        for index in indices {
            let pod = &input.pods[index];
            let mut trend = earlier_trends.remove(&pod.facts.uid).unwrap_or_default();
            let (record, news) = step(take(&mut records[index]), pod, input, &mut trend, &mut room);
            records[index] = record;
            notes.extend(news);
            trends.insert(pod.facts.uid.clone(), trend);
        }
    }
    Decision { records, notes }
}

/// The kubelet's order for deferred resizes: priority, QoS class, longest wait. So that none starves, a pod that has
/// waited for a whole deadline goes before all that have waited less.
fn turn(input: Input<'_>, pod: &SelectedPod, record: &Record) -> impl Ord + use<> {
    let since = record.queued_since.unwrap_or(input.now);
    let overdue = input.now.duration_since(since) >= input.policy.deadline;
    let rank = (!overdue).then_some((Reverse(pod.facts.priority), pod.facts.qos));
    (rank, since)
}
