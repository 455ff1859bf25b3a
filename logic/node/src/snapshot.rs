//! The node at one moment, for metrics, gRPC and the command line. Plain data: readers never touch the live state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use numapod_cgroupv2::{CgroupId, File};
use numapod_planner::NodeUsage;
use numapod_podspec::{Capacity, PendingResize, PodState, PodView, Role};
use numapod_topology::{CpuSet, Machine, NodeId, NodeSet};
use serde::{Deserialize, Serialize};

use crate::settings::Mode;

/// The kubelet's CPU Manager policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KubeletPolicy {
    None,
    Static,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub mode: Mode,
    /// `None` until PodResources has answered.
    pub policy: Option<KubeletPolicy>,
    pub machine: Arc<Machine>,
    /// `None` until pods, cgroups and the policy are all known, and placements have been adopted.
    pub allocation: Option<Allocation>,
    /// `None` until the Node and its pods have been listed.
    pub capacity: Option<Capacity>,
    /// Unfinished pods that have a cgroup, by namespace and name. Empty while `allocation` is `None`.
    pub pods: Vec<PodReport>,
    pub findings: Vec<Finding>,
    /// A file looks wrong, and a read that tells whether it is has been asked for. This lasts a few seconds at most.
    pub is_checking: bool,
    /// What an operator should know about the node as a whole, each one line with its fix.
    pub warnings: Vec<String>,
    /// Under `mode: release`, whether nothing of numapod's is left.
    pub released: bool,
    /// The same for the cgroups and systemd's units alone. Pod conditions can be removed only through the API server.
    pub cgroups_released: bool,
    pub counters: Counters,
    /// Under `mode: audit`, what `enforce` would do.
    pub preview: Vec<PodPreview>,
}

/// The JSON form of these three is public, in `numapod preview`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodPreview {
    pub namespace: String,
    pub name: String,
    pub state: PodState,
    pub reason: String,
    /// It was probably meant to have exclusive CPUs, and would have none.
    #[serde(rename = "nearMiss")]
    pub is_near_miss: bool,
    pub cpus: CpuSet,
    pub containers: Vec<ContainerPreview>,
    pub repairs: Vec<RepairPreview>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerPreview {
    pub name: String,
    pub role: Role,
    /// Empty while it does not run.
    pub cpus_now: CpuSet,
    pub cpus: CpuSet,
    pub lost_cpus: CpuSet,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepairPreview {
    /// Empty for the pod's own cgroup.
    pub container: String,
    pub file: String,
    pub found: String,
    pub expected: String,
}

/// How the machine is divided. Under `mode: audit` it is what numapod would do; under the static policy, what the
/// kubelet did.
#[derive(Clone, Debug)]
pub struct Allocation {
    /// numapod made it, and writes it to the cgroups.
    pub is_in_force: bool,
    pub claims: numapod_fleet::Claims,
    pub reserved: CpuSet,
    pub node_pool: CpuSet,
    /// The requests of the containers that run on the node pool.
    pub node_pool_requested_millis: u64,
    pub numa: Vec<NodeUsage>,
    /// The most CPUs, and the most memory, that one NUMA node still has for a new pod.
    pub largest_fit_cpus: u32,
    pub largest_fit_bytes: u64,
    /// What the kernel has available, on the NUMA nodes that pods are bound to.
    pub bound_available_bytes: BTreeMap<NodeId, u64>,
    /// Exclusive CPUs that waiting and short pods are owed.
    pub waiting_cpus: u32,
    pub short_cpus: u32,
}

#[derive(Clone, Debug)]
pub struct PodReport {
    pub view: PodView,
    pub cgroup: CgroupId,
    /// The running containers, by name.
    pub containers: Vec<(String, CgroupId)>,
    /// Whether the kernel shows the pod on the CPUs in `view`. False for a plan under `mode: audit`, and while a write
    /// is outstanding or failing.
    pub applied: bool,
    /// It had exclusive CPUs, and is no longer eligible for any.
    pub lost_cpus: bool,
    /// The nodes that `cpuset.mems` binds the pod to; empty when it is not bound.
    pub bound_mems: NodeSet,
    /// The memory planned on each NUMA node.
    pub memory_bytes: BTreeMap<NodeId, u64>,
    /// Of a placed pod's memory, the share on other nodes than its own.
    pub remote_memory_ratio: Option<f64>,
    /// `since` is always set.
    pub pending_resize: Option<PendingResize>,
    pub last_resize: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingKind {
    /// A file differs from its desired value.
    Drift,
    /// Another pod can run on exclusive CPUs.
    Intruder,
    /// A write fails, or does not read back.
    WriteFailed,
    /// Another writer keeps undoing repairs, so they are spaced out.
    Contested,
    /// The kernel marks a partition invalid.
    InvalidPartition,
    /// A memory limit cannot be lowered, because of memory that cannot be reclaimed.
    ResizeBlocked,
    /// Under `mode: audit`, a placement from an earlier `mode: enforce` is still in force.
    LeftBehind,
    /// Something could not be judged, for the reason in the finding's detail.
    Unverified,
    /// A container of a `required` pod ran before it was pinned.
    StartedUnpinned,
}

impl FindingKind {
    pub const ALL: [Self; 9] = [
        Self::Drift,
        Self::Intruder,
        Self::WriteFailed,
        Self::Contested,
        Self::InvalidPartition,
        Self::ResizeBlocked,
        Self::LeftBehind,
        Self::Unverified,
        Self::StartedUnpinned,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Drift => "drift",
            Self::Intruder => "intruder",
            Self::WriteFailed => "write_failed",
            Self::Contested => "contested",
            Self::InvalidPartition => "invalid_partition",
            Self::ResizeBlocked => "resize_blocked",
            Self::LeftBehind => "left_behind",
            Self::Unverified => "unverified",
            Self::StartedUnpinned => "started_unpinned",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: FindingKind,
    /// Empty for a cgroup that is no pod's, or whose pod is unknown; `pod` then names the cgroup.
    pub namespace: String,
    pub pod: String,
    /// Empty for the pod's own cgroup.
    pub container: String,
    pub file: String,
    pub expected: String,
    pub found: String,
    /// More on the cause or the fix; may be empty.
    pub detail: String,
    pub since: Timestamp,
}

/// How a resize ended, or why it had to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResizeOutcome {
    Completed,
    /// Undone or replaced before it was applied, or the pod ended.
    Withdrawn,
    Deferred,
    Infeasible,
    Error,
    Short,
}

impl ResizeOutcome {
    pub const ALL: [Self; 6] =
        [Self::Completed, Self::Withdrawn, Self::Deferred, Self::Infeasible, Self::Error, Self::Short];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Withdrawn => "withdrawn",
            Self::Deferred => "deferred",
            Self::Infeasible => "infeasible",
            Self::Error => "error",
            Self::Short => "short",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PreemptionCause {
    /// To make room for a deferred resize of a pod on this node.
    Resize,
    /// To make room for a new pod.
    Scheduling,
    /// No event named the preemptor.
    Unknown,
}

impl PreemptionCause {
    pub const ALL: [Self; 3] = [Self::Resize, Self::Scheduling, Self::Unknown];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Resize => "resize",
            Self::Scheduling => "scheduling",
            Self::Unknown => "unknown",
        }
    }
}

/// Totals since the agent started. A missing key is zero.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub writes: u64,
    pub failed_writes: u64,
    pub repairs: BTreeMap<File, u64>,
    pub resizes: BTreeMap<ResizeOutcome, u64>,
    pub resize_durations: DurationHistogram,
    pub preemptions: BTreeMap<PreemptionCause, u64>,
}

#[derive(Clone, Debug, Default)]
pub struct DurationHistogram {
    /// How many were at most the matching bound of [`Self::BOUNDS_SECONDS`]; cumulative.
    pub buckets: [u64; Self::BOUNDS_SECONDS.len()],
    pub count: u64,
    pub sum: Duration,
}

impl DurationHistogram {
    pub const BOUNDS_SECONDS: [f64; 11] = [0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

    pub fn observe(&mut self, duration: Duration) {
        for (bucket, bound) in self.buckets.iter_mut().zip(Self::BOUNDS_SECONDS) {
            *bucket += u64::from(duration.as_secs_f64() <= bound);
        }
        self.count += 1;
        self.sum = self.sum.saturating_add(duration);
    }
}
