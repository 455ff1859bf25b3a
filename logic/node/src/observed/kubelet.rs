//! The kubelet's CPU and memory policies, as far as its answers can be believed.

use jiff::{SignedDuration, Timestamp};
use numapod_planner::DeviceCounts;
use numapod_topology::CpuSet;

use crate::clock::Clock;
use crate::event::KubeletReport;
use crate::snapshot::KubeletPolicy;

/// A restarting kubelet serves PodResources before its CPU Manager has started, and then looks like policy `none`.
const POLICY_DOUBT: SignedDuration = SignedDuration::from_secs(30);
/// Answers further apart than this may come from two starts of the kubelet.
const ANSWER_GAP: SignedDuration = SignedDuration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub(crate) struct Kubelet {
    pub policy: Option<KubeletPolicy>,
    pub allocatable_cpus: CpuSet,
    pub manages_memory: bool,
    pub devices: DeviceCounts,
    /// When the latest believed answer was asked for.
    pub asked: Option<Timestamp>,
    /// When a pod's assignment last changed.
    pub last_assigned: Option<Timestamp>,
    /// Counts the answers that changed the policy or, under the static one, an assignment.
    pub revision: u64,
    /// The first and the latest of a run of answers that may be those of a kubelet which is starting.
    doubted: Option<(Timestamp, Timestamp)>,
}

impl Kubelet {
    /// Takes in the node-wide part of a report, and tells whether it is to be believed.
    /// `looks_static` is what the cgroups suggest, and counts until there has been an answer.
    pub(crate) fn accept(&mut self, report: &KubeletReport, looks_static: bool, clock: &Clock) -> bool {
        let policy = if report.allocatable_cpus.is_empty() { KubeletPolicy::None } else { KubeletPolicy::Static };
        let was_static = if self.policy.is_some() { self.is_static() } else { looks_static };
        let lost_cpus = was_static && policy == KubeletPolicy::None;
        if lost_cpus || (self.manages_memory && !report.manages_memory) {
            let unbroken = self.doubted.filter(|&(_, latest)| !clock.is_stale(Some(latest), ANSWER_GAP));
            let since = unbroken.map_or(clock.now, |(since, _)| since);
            self.doubted = Some((since, clock.now));
            if !clock.is_stale(Some(since), POLICY_DOUBT) {
                return false;
            }
        }
        let is_another_kubelet = (self.policy, &self.allocatable_cpus) != (Some(policy), &report.allocatable_cpus);
        *self = Self {
            revision: self.revision + u64::from(is_another_kubelet),
            policy: Some(policy),
            allocatable_cpus: report.allocatable_cpus.clone(),
            manages_memory: report.manages_memory,
            devices: report.devices.clone(),
            asked: Some(report.asked),
            last_assigned: self.last_assigned,
            doubted: None,
        };
        true
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.policy.is_some() || self.doubted.is_some()
    }

    pub(crate) fn is_static(&self) -> bool {
        self.policy == Some(KubeletPolicy::Static)
    }

    pub(crate) fn was_asked_since(&self, moment: Timestamp) -> bool {
        self.asked.is_some_and(|asked| asked >= moment)
    }
}
