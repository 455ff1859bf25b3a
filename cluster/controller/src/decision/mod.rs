//! Decides what happens to each pod of one policy. Pure: the time, the pods and the readings are arguments.
//!
//! A change is first only recorded, with the outcome `Decided`. The caller stores the records, then sends the
//! change, and tells [`answered`] what the API server said. Sizes are absolute, so sending one twice is harmless.
//!
//! Invariants: a new resize ends within the policy's bounds and keeps the QoS class; none starts before the last
//! change is over and the cooldown has passed; none starts while `maxConcurrent` pods are resizing.

mod case;
mod propose;
mod room;
mod target;
#[cfg(test)]
mod tests;
mod track;
mod trend;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use self::case::Case;
pub(crate) use self::case::Note;
pub(crate) use self::room::{LimitRange, Quota, Room, Usage};
pub(crate) use self::track::{Answer, answered};
pub(crate) use self::trend::Trend;
use crate::crd::{Record, State};
use crate::policy::Policy;
use crate::readings::Readings;
use crate::subject::Subject;

#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) now: Timestamp,
    pub(crate) policy: &'a Policy,
    pub(crate) pods: &'a [Arc<Subject>],
    pub(crate) readings: &'a Readings,
    /// By pod UID, whatever else claims to size the pod.
    pub(crate) rivals: &'a HashMap<String, String>,
    /// Whether the cluster is new enough to resize a pod that has `spec.resources`.
    pub(crate) resizes_budgets: bool,
}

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
    let mut cases = Vec::with_capacity(input.pods.len());
    let mut queue = Vec::new();
    for pod in input.pods {
        let uid = &pod.facts.uid;
        let mut case = Case::open(input.now, input.policy, pod, previous.get(uid.as_str()).copied());
        let mut trend = earlier_trends.remove(uid).unwrap_or_default();
        if let Some(wishes) = case.examine(input, &mut trend) {
            queue.push((cases.len(), wishes));
        }
        trends.insert(uid.clone(), trend);
        cases.push(case);
    }

    let mut places = input.policy.max_concurrent.saturating_sub(cases.iter().filter(|it| it.is_in_flight()).count());
    queue.sort_by_key(|&(index, _)| turn(&cases[index]));
    for (index, wishes) in queue {
        let case = &mut cases[index];
        let invalid_data = (case.record.state == State::InvalidData).then(|| case.record.message.clone());
        case.propose(input.readings, &wishes, &mut room, &mut places);
        // These two states can last, and must not hide that the other resource has no data.
        if let (Some(cause), State::Blocked | State::Recommended) = (invalid_data, case.record.state) {
            case.set(State::InvalidData, &cause);
        }
    }

    let mut decision = Decision::default();
    for mut case in cases {
        if case.record.state != State::Queued {
            case.record.queued_since = None;
        }
        decision.records.push(case.close(&mut decision.notes));
    }
    decision
}

/// The kubelet's order for deferred resizes: priority, QoS class, longest wait. So that none starves, a pod that has
/// waited for a whole deadline goes before all that have waited less.
fn turn(case: &Case<'_>) -> impl Ord + use<> {
    let since = case.record.queued_since.unwrap_or(case.now);
    let overdue = case.now.duration_since(since) >= case.policy.deadline;
    let rank = (!overdue).then_some((Reverse(case.pod.facts.priority), case.pod.facts.qos));
    (rank, since)
}
