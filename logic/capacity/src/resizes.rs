//! Judges one pending resize: what it lacks, whether waiting can still help, and what to do.

use jiff::{SignedDuration, Timestamp};
use numapod_podspec::{PendingReason, Resources};
use serde::Serialize;

use crate::budgets::Budgets;
use crate::inventory::{Host, Resize, Tenant};
use crate::preemption::{Outcome, Preemption};
use crate::text::amounts;

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Timestamp,
    pub stuck_after: SignedDuration,
}

impl Clock {
    /// Zero when the node's clock is ahead of ours.
    pub(crate) fn age_seconds(self, since: Option<Timestamp>) -> Option<i64> {
        since.map(|since| self.now.duration_since(since).as_secs().max(0))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    /// Someone has to act.
    Stuck,
    Queued,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResizeReport<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub node: &'a str,
    pub reason: PendingReason,
    pub state: Progress,
    pub age_seconds: Option<i64>,
    pub applied: Resources,
    pub desired: Resources,
    /// What the node lacks for it, as the kubelet counts.
    pub shortfall: Resources,
    /// The kubelet's words.
    pub message: &'a str,
    pub next_step: String,
    /// What would become of its exclusive CPUs. `None` where the node's placements are unknown.
    pub placement: Option<Placement<'a>>,
    /// Only for a Deferred resize.
    pub preemption: Option<Preemption<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "outcome", content = "reason", rename_all = "lowercase")]
pub enum Placement<'a> {
    Fits,
    Short(&'a str),
    Never(&'a str),
}

impl<'a> ResizeReport<'a> {
    /// `None` unless the pod has a pending resize.
    pub(crate) fn new(
        (node, host): (&'a str, &'a Host),
        pod: &'a Tenant,
        budgets: Option<&'a Budgets>,
        clock: Clock,
    ) -> Option<Self> {
        let Resize { pending, applied, desired, placement, .. } = pod.resize.as_deref()?;
        let placement = placement.as_ref().map(|placement| match placement {
            numapod_fleet::Resize::Fits => Placement::Fits,
            numapod_fleet::Resize::Short(reason) => Placement::Short(reason),
            numapod_fleet::Resize::Never(reason) => Placement::Never(reason),
        });
        let is_hopeless = matches!(placement, Some(Placement::Never(_)));
        let others = host.sum(|other| other.held).saturating_sub(pod.held);
        let released = host.sum(|other| other.releasing).saturating_sub(pod.releasing);
        let room_is_coming = host.shortfall(*desired, others.saturating_sub(released)).is_zero();
        let shortfall = match pending.reason {
            PendingReason::Deferred | PendingReason::Unobserved => host.shortfall(*desired, others),
            PendingReason::Infeasible => host.shortfall(*desired, Resources::default()),
            PendingReason::InProgress => Resources::default(),
        };
        let age_seconds = clock.age_seconds(pending.since);
        let is_overdue = age_seconds.is_some_and(|age| age >= clock.stuck_after.as_secs());
        let is_stuck =
            pending.reason == PendingReason::Infeasible || pending.failed || is_overdue || !host.ready || is_hopeless;

        let lacking = amounts(shortfall);
        let next_step = match pending.reason {
            PendingReason::Infeasible if shortfall.is_zero() => {
                "restore the old size, or re-create the pod with the new one".into()
            }
            PendingReason::Infeasible => format!("ask for {lacking} less, or re-create the pod on a larger node"),
            _ if is_hopeless => {
                "restore the old size, or ask for less: the node could never give the pod these CPUs".into()
            }
            _ if !host.ready => "bring the node back: it is not Ready".into(),
            PendingReason::Deferred if let Some(conditions) = node_conditions(&pending.message) => {
                format!("relieve the node's {conditions}: until then the kubelet refuses this resize")
            }
            PendingReason::Deferred if !is_about_room(&pending.message) => {
                "mend what the kubelet names: it refuses for another cause than room".into()
            }
            PendingReason::Deferred if !room_is_coming => format!("free {lacking} on the node, or ask for less"),
            PendingReason::Deferred if !shortfall.is_zero() && is_overdue => {
                "check the pods that are ending or shrinking on the node: they hold the room".into()
            }
            PendingReason::Deferred if !shortfall.is_zero() => "wait: other pods are ending or shrinking".into(),
            PendingReason::InProgress if pending.failed && desired.memory_bytes < applied.memory_bytes => {
                "make the pod use less memory, or restore its memory limit".into()
            }
            _ if is_stuck => "read the kubelet's log on the node, or restore the old size".into(),
            PendingReason::Deferred => "wait: it fits now, and the kubelet retries within 3 minutes".into(),
            PendingReason::InProgress => "wait: the kubelet is applying it".into(),
            PendingReason::Unobserved => "wait: the kubelet has not answered yet".into(),
        };
        let preemption = (pending.reason == PendingReason::Deferred).then(|| {
            // The scheduler does not wait for room that is on its way.
            match Preemption::new(host, pod, *desired, budgets) {
                _ if is_hopeless => Preemption::without_victims(Outcome::NeverPlaced),
                it if room_is_coming && it.outcome != Outcome::Possible => {
                    Preemption::without_victims(Outcome::NotNeeded)
                }
                it => it,
            }
        });
        Some(Self {
            namespace: &pod.namespace,
            name: &pod.name,
            node,
            reason: pending.reason,
            state: if is_stuck { Progress::Stuck } else { Progress::Queued },
            age_seconds,
            applied: *applied,
            desired: *desired,
            shortfall,
            message: &pending.message,
            next_step,
            placement,
            preemption,
        })
    }
}

/// The kubelet defers a resize for whatever its admission refuses, and only the message tells the causes apart.
fn is_about_room(message: &str) -> bool {
    message.is_empty() || message.contains("didn't have enough resource")
}

/// From `The node had condition: [DiskPressure]. `
fn node_conditions(message: &str) -> Option<&str> {
    Some(message.split_once("The node had condition: [")?.1.split_once(']')?.0)
}
