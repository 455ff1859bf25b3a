//! Decides what happens to each pod of one policy. Pure: the time, the pods and the readings are arguments.
//!
//! A change is first only recorded, with the outcome `Decided`. The caller stores the records, then sends the
//! change, and tells [`answered`] what the API server said. Sizes are absolute, so sending one twice is harmless.
//!
//! Invariants: a new resize ends within the policy's bounds and keeps the QoS class; none starts before the last
//! change is over and the cooldown has passed; none starts while `maxConcurrent` pods are resizing.

mod evaluation;
mod input;
mod propose;
mod room;
mod target;
#[cfg(test)]
mod tests;
mod track;
mod trend;

use std::cmp::Reverse;
use std::collections::HashMap;

use self::evaluation::PodEvaluation;
pub(crate) use self::evaluation::{NO_POD_LEVEL_RESIZE, Note};
pub(crate) use self::input::Input;
pub(crate) use self::room::{LimitRange, Quota, Room, Usage};
pub(crate) use self::track::{Answer, answered};
pub(crate) use self::trend::Trend;
use crate::crd::{Record, State};

/// By pod UID, how long each signal has been past its threshold. Losing it only makes the windows start again.
pub(crate) type Trends = HashMap<String, Trend>;

#[derive(Debug, Default)]
pub(crate) struct Decision {
    /// Parallel to `Input::pods`.
    pub(crate) records: Vec<Record>,
    pub(crate) notes: Vec<Note>,
}

pub(crate) fn decide(input: Input<'_>, mut room: Room, previous: &[Record], trends: &mut Trends) -> Decision {
    let previous: HashMap<&str, &Record> = previous.iter().map(|record| (record.uid.as_str(), record)).collect();
    let mut earlier_trends = std::mem::take(trends);
    let mut evaluations = Vec::with_capacity(input.pods.len());
    let mut queue = Vec::new();
    for pod in input.pods {
        let uid = &pod.facts.uid;
        let mut evaluation = PodEvaluation::open(input.now, input.policy, pod, previous.get(uid.as_str()).copied());
        let mut trend = earlier_trends.remove(uid).unwrap_or_default();
        if let Some(triggers) = evaluation.examine(input, &mut trend) {
            queue.push((evaluations.len(), triggers));
        }
        trends.insert(uid.clone(), trend);
        evaluations.push(evaluation);
    }

    let mut places =
        input.policy.max_concurrent.saturating_sub(evaluations.iter().filter(|it| it.is_in_flight()).count());
    queue.sort_by_key(|&(index, _)| turn(&evaluations[index]));
    for (index, triggers) in queue {
        let evaluation = &mut evaluations[index];
        let invalid_data = (evaluation.record.state == State::InvalidData).then(|| evaluation.record.message.clone());
        evaluation.propose(input.readings, &triggers, &mut room, &mut places);
        // These two states can last, and must not hide that the other resource has no data.
        if let (Some(cause), State::Blocked | State::Recommended) = (invalid_data, evaluation.record.state) {
            evaluation.set(State::InvalidData, &cause);
        }
    }

    let mut decision = Decision::default();
    for mut evaluation in evaluations {
        if evaluation.record.state != State::Queued {
            evaluation.record.queued_since = None;
        }
        decision.records.push(evaluation.close(&mut decision.notes));
    }
    decision
}

/// The kubelet's order for deferred resizes: priority, QoS class, longest wait. So that none starves, a pod that has
/// waited for a whole deadline goes before all that have waited less.
fn turn(evaluation: &PodEvaluation<'_>) -> impl Ord + use<> {
    let since = evaluation.record.queued_since.unwrap_or(evaluation.now);
    let overdue = evaluation.now.duration_since(since) >= evaluation.policy.deadline;
    let rank = (!overdue).then_some((Reverse(evaluation.pod.facts.priority), evaluation.pod.facts.qos));
    (rank, since)
}
