//! What goes into the node.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use numapod_cgroupv2::{CgroupId, CgroupState, CpuMax, MemoryUse, Setting};
use numapod_planner::DeviceCounts;
use numapod_podspec::{Counting, PodFacts, Resources};
use numapod_topology::{CpuSet, FreeMemory, Machine, NodeId, NodeSet};

use crate::effect::Write;

/// Something that a source learned. Events may come late, twice or not at all: each carries state, never a delta.
#[derive(Clone, Debug)]
pub enum Event {
    Machine(Arc<Machine>),
    NodeResources(NodeResources),
    Pod(Box<PodFacts>),
    /// By the pod's UID in the API.
    PodDeleted(String),
    /// A list of the node's pods has ended, and these are all their UIDs.
    PodsListed(Vec<String>),
    /// Whether pod specs are current. While they are not, limits cannot be judged.
    ApiConnected(bool),
    Kubelet(KubeletReport),
    /// Every DRA device of this node, with its NUMA node if that is known.
    ResourceSlices(BTreeMap<DeviceId, Option<NodeId>>),
    /// The cluster has no DRA, or the agent no right to it.
    ResourceSlicesRefused,
    /// The devices of one of a pod's claims, or why the API server refuses to give them.
    ResourceClaim {
        pod: Arc<str>,
        claim: String,
        devices: Result<Vec<AllocatedDevice>, String>,
    },
    /// The runtime's word on a container. It counts only once the container's cgroup has been seen.
    Container(RuntimeContainer),
    /// A container's `assigned.cpuset` has just been replaced: the pod's UID, and the container's name.
    AssignedWritten(Arc<str>, String),
    /// The runtime has just reported every running container, or cannot be reached.
    RuntimeConnected(bool),
    /// Never sent under the cgroupfs driver.
    SystemdConnected(bool),
    /// systemd has answered this agent, so every call of an earlier one has landed. Report every cgroup before this.
    EarlierCallsLanded,
    /// Every cgroup has just been reported, and these are all the pods that have one.
    Scanned(HashSet<Arc<str>>),
    /// Every cgroup of one pod; none when it is gone.
    PodCgroups(Arc<str>, Vec<(CgroupId, CgroupState)>),
    /// `kubepods`, or a QoS cgroup.
    ParentCgroup(CgroupId, Box<CgroupState>),
    Wrote(Box<Write>, WriteOutcome),
    /// A call to systemd has ended. Report the cgroup as it reads now before this.
    Answered(CgroupId, Answer),
    FreeMemory(BTreeMap<NodeId, FreeMemory>),
    /// Where a pod's pages are, in bytes.
    Pages(Arc<str>, BTreeMap<NodeId, u64>),
    Memory(CgroupId, MemoryUse),
    /// The generation that the pod had at `asked`, or later.
    Generation {
        pod: Arc<str>,
        generation: i64,
        asked: Timestamp,
    },
    /// The UID of the pod that preempted another, if an event named one.
    Preemptor(Option<String>),
    /// numapod is being removed: from now on the mode is `release`.
    Release,
}

#[derive(Clone, Copy, Debug)]
pub struct NodeResources {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub counting: Counting,
}

#[derive(Clone, Debug)]
pub struct RuntimeContainer {
    pub pod_uid: Arc<str>,
    pub id: Arc<str>,
    pub name: String,
    pub phase: Phase,
    /// Whether there is any sign of a device.
    pub has_devices: bool,
    /// While it is being resized, the new ones.
    pub cpu_shares: Option<u64>,
    pub resources: RuntimeResources,
}

/// What the runtime was asked to apply to a container, after any other plugin had its say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeResources {
    /// `None` if the runtime gave no resources at all.
    pub cpu_shares: Option<u64>,
    pub cpu_max: CpuMax,
    pub memory_max: Option<u64>,
    /// Page size and limit, in bytes.
    pub hugepages: Vec<(u64, u64)>,
    pub oom_group: Option<bool>,
    pub swap_max: Option<Option<u64>>,
    pub cpus: Option<Box<CpuSet>>,
    pub sets_mems: bool,
    /// It has the folder `/run/numapod`.
    pub is_exposed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its cgroup is set up, and its program has not run yet.
    Starting,
    Running,
    /// Running, and the runtime is about to write its cgroup again with no new size.
    Updating,
    /// Running, and the runtime has just written its cgroup again.
    Updated,
    /// Running, and the kubelet is changing its resources.
    Resizing,
}

#[derive(Clone, Debug)]
pub enum WriteOutcome {
    ReadBack(Box<CgroupState>),
    /// The call is on its way, and [`Event::Answered`] will follow.
    Sent,
    Gone,
    Failed(String),
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// The unit has these.
    Acknowledged(Vec<Setting>),
    /// Asking again will not help.
    Refused,
    Unreachable,
}

/// A DRA device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceId {
    pub driver: String,
    pub pool: String,
    pub name: String,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.driver, self.pool, self.name)
    }
}

#[derive(Clone, Debug)]
pub struct AllocatedDevice {
    /// The claim's request that it serves.
    pub request: String,
    pub id: DeviceId,
}

/// What the kubelet itself assigned, as PodResources gives it.
#[derive(Clone, Debug, Default)]
pub struct KubeletReport {
    /// When the question was sent: the answer is at least this fresh.
    pub asked: Timestamp,
    pub allocatable_cpus: CpuSet,
    pub manages_memory: bool,
    /// All that device plugins offer.
    pub devices: DeviceCounts,
    pub pods: Vec<Assignment>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub namespace: String,
    pub name: String,
    /// From 1.37, and including the containers' own.
    pub cpus: CpuSet,
    pub mems: NodeSet,
    pub devices: DeviceCounts,
    pub containers: Vec<ContainerAssignment>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerAssignment {
    pub name: String,
    pub cpus: CpuSet,
    pub mems: NodeSet,
    pub device_nodes: Vec<NodeId>,
}

impl Assignment {
    pub(crate) fn container(&self, name: &str) -> Option<&ContainerAssignment> {
        self.containers.iter().find(|container| container.name == name)
    }

    pub(crate) fn all_cpus(&self) -> CpuSet {
        self.containers.iter().fold(self.cpus.clone(), |all, container| &all | &container.cpus)
    }

    pub(crate) fn all_mems(&self) -> NodeSet {
        self.containers.iter().fold(self.mems.clone(), |all, container| &all | &container.mems)
    }

    /// The pod-level set less what containers list as their own.
    pub(crate) fn pool(&self) -> CpuSet {
        self.containers.iter().fold(self.cpus.clone(), |pool, container| &pool - &container.cpus)
    }
}
