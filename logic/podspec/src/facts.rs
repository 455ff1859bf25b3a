//! All that numapod keeps of a Pod.

use jiff::Timestamp;
use numapod_planner::Rank;
use serde::{Deserialize, Serialize};

use crate::annotations::Annotations;
use crate::{
    ConditionReason, ContainerFacts, ContainerKind, PlacedCondition, PlacementPolicy, PodSize, ResizeConditions,
    Resource, ResourceClaim, Rules, Size,
};

/// That of `system-cluster-critical`.
const SYSTEM_CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Qos {
    Guaranteed,
    Burstable,
    #[default]
    BestEffort,
}

impl Qos {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Guaranteed => "Guaranteed",
            Self::Burstable => "Burstable",
            Self::BestEffort => "BestEffort",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodFacts {
    pub uid: String,
    /// The UID in the pod's cgroup path. For a static pod it differs from that of its mirror in the API.
    pub cgroup_uid: String,
    pub namespace: String,
    pub name: String,
    pub generation: i64,
    /// Absent before Kubernetes 1.34.
    pub observed_generation: Option<i64>,
    pub priority: i32,
    pub created: Option<Timestamp>,
    pub qos: Qos,
    pub is_static: bool,
    pub finished: bool,
    pub terminating: bool,
    /// The scheduler chose it as a victim.
    pub preempted: bool,
    /// The kubelet ended it to make room for a critical pod.
    pub preempted_by_kubelet: bool,
    /// It asks for extended resources, or has resource claims.
    pub wants_devices: bool,
    pub resource_claims: Vec<ResourceClaim>,
    pub runtime_class: Option<String>,
    /// `spec.overhead`, as requests.
    pub overhead: Size,
    /// In starting order: init containers and sidecars, then apps, then ephemeral containers.
    pub containers: Vec<ContainerFacts>,
    /// What the spec asks for.
    pub desired: PodSize,
    /// What the kubelet has accepted. Never a Deferred or Infeasible resize, but see `admitted_is_known`.
    pub admitted: PodSize,
    /// False while a resize waits and the status is silent on a container, which happens before it is first created.
    /// `admitted` then has to assume that container's desired size; [`PodFacts::remember`] does better.
    pub admitted_is_known: bool,
    /// What the runtime has put in force.
    pub applied: PodSize,
    /// What DRA claims add to the limits of the pod's cgroup and of each container's, as requests. Empty if nothing.
    pub claimed: PodSize,
    /// `status.resources.limits.cpu` in millicores, which the kubelet reads from the pod's cgroup.
    pub status_cpu_limit: Option<u64>,
    /// It has a readiness gate on numapod's condition.
    pub gates_on_placed: bool,
    /// As it is on the pod now.
    pub condition: Option<PlacedCondition>,
    /// The condition's `lastTransitionTime`.
    pub condition_since: Option<Timestamp>,
    pub annotations: Annotations,
    pub resize_conditions: ResizeConditions,
}

impl PodFacts {
    pub fn container_index(&self, name: &str) -> Option<usize> {
        self.containers.iter().position(|container| container.name == name)
    }

    /// Whether its condition says that it had exclusive CPUs, and is no longer eligible.
    pub fn has_lost_cpus(&self) -> bool {
        self.condition.as_ref().is_some_and(PlacedCondition::is_lost_cpus)
    }

    /// Age counts from the pod's creation, so that the order of waiting outlives the agent.
    pub fn rank(&self) -> Rank {
        let created = self.created.and_then(|at| u64::try_from(at.as_second()).ok());
        Rank { priority: self.priority, since: created.unwrap_or(u64::MAX) }
    }

    /// Whether the kubelet ends other pods to admit it, or a resize of it.
    pub fn is_critical(&self) -> bool {
        self.is_static || self.priority >= SYSTEM_CRITICAL_PRIORITY
    }

    /// How many exclusive CPUs it lacks, if its condition says that it is short.
    pub fn missing_cpus(&self) -> Option<u32> {
        let has = self.condition.as_ref().filter(|it| it.reason == ConditionReason::Short)?.cpus()?.count();
        Some(self.intent(&self.admitted, &Rules::default()).demand?.cpus().saturating_sub(has))
    }

    /// Whether its own annotation turns placement off.
    pub fn is_opted_out(&self) -> bool {
        self.annotations.placement == Some(PlacementPolicy::Off)
    }

    /// Each container with its part of `size`.
    pub(crate) fn sized<'a>(
        &'a self,
        size: &'a PodSize,
    ) -> impl Iterator<Item = (&'a ContainerFacts, &'a Size)> + Clone {
        self.containers.iter().zip(&size.containers)
    }

    /// The QoS class that the pod would have at `size`.
    pub fn qos_at(&self, size: &PodSize) -> Qos {
        let containers = self.sized(size).filter(|(container, _)| container.kind != ContainerKind::Ephemeral);
        match &size.pod {
            Some(pod) => qos_of(std::iter::once(pod)),
            None => qos_of(containers.map(|(_, size)| size)),
        }
    }
}

fn qos_of<'a>(mut blocks: impl Iterator<Item = &'a Size> + Clone) -> Qos {
    let asks = |size: &Size| {
        Resource::ALL.into_iter().any(|resource| size.request(resource).max(size.limit(resource)) > Some(0))
    };
    if !blocks.clone().any(asks) {
        Qos::BestEffort
    } else if blocks.all(Size::is_guaranteed) {
        Qos::Guaranteed
    } else {
        Qos::Burstable
    }
}
