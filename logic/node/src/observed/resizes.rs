//! Times each resize from when it is first seen, and counts how it went.

use jiff::Timestamp;
use numapod_podspec::{PendingReason, PodFacts};

use crate::snapshot::{Counters, ResizeOutcome};

#[derive(Clone, Debug, Default)]
pub(crate) struct ResizeLog {
    current: Option<Resize>,
    pub last_completed: Option<Timestamp>,
}

#[derive(Clone, Debug)]
struct Resize {
    started: Timestamp,
    /// Each setback counts once, however long it lasts.
    setbacks: Vec<ResizeOutcome>,
}

impl ResizeLog {
    pub(crate) fn started(&self) -> Option<Timestamp> {
        self.current.as_ref().map(|resize| resize.started)
    }

    pub(crate) fn was_ever_resized(&self) -> bool {
        self.current.is_some() || self.last_completed.is_some()
    }

    pub(crate) fn follow(
        &mut self,
        before: Option<&PodFacts>,
        facts: &PodFacts,
        now: Timestamp,
        counters: &mut Counters,
    ) {
        // Only as far as both go, since an ephemeral container may have been added.
        let is_replaced = before.is_some_and(|before| {
            let mut sizes = before.desired.containers.iter().zip(&facts.desired.containers);
            before.desired.pod != facts.desired.pod || sizes.any(|(before, after)| before != after)
        });
        if is_replaced || facts.finished {
            self.abandon(counters);
        }
        let Some(pending) = facts.pending_resize().filter(|_| !facts.finished) else {
            if let Some(resize) = self.current.take() {
                counters.resize_durations.observe(now.duration_since(resize.started).unsigned_abs());
                count(counters, ResizeOutcome::Completed);
                self.last_completed = Some(now);
            }
            return;
        };
        if facts.desired == facts.applied {
            return;
        }
        // One that began before the agent did is timed from the kubelet's condition.
        let started = pending.since.filter(|_| before.is_none()).unwrap_or(now).min(now);
        let resize = self.current.get_or_insert(Resize { started, setbacks: Vec::new() });
        let setback = match pending.reason {
            PendingReason::Deferred => ResizeOutcome::Deferred,
            PendingReason::Infeasible => ResizeOutcome::Infeasible,
            _ if pending.failed => ResizeOutcome::Error,
            _ => return,
        };
        if !resize.setbacks.contains(&setback) {
            resize.setbacks.push(setback);
            count(counters, setback);
        }
    }

    pub(crate) fn abandon(&mut self, counters: &mut Counters) {
        if self.current.take().is_some() {
            count(counters, ResizeOutcome::Withdrawn);
        }
    }
}

fn count(counters: &mut Counters, outcome: ResizeOutcome) {
    *counters.resizes.entry(outcome).or_default() += 1;
}
