//! What goes into the node, and what comes out of it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use numapod_cgroupv2::{CgroupId, CgroupState, MemoryUse, Setting};
use numapod_podspec::{PlacedCondition, PodFacts};
use numapod_topology::{FreeMemory, Machine, NodeId};

use crate::kubelet::KubeletReport;
use crate::node::NodeResources;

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
    /// The runtime's word on a container. It counts only once the container's cgroup has been seen.
    Container(RuntimeContainer),
    /// Every cgroup has just been reported, and these are all the pods that have one.
    Scanned(HashSet<Arc<str>>),
    /// Every cgroup of one pod; none when it is gone.
    PodCgroups(Arc<str>, Vec<(CgroupId, CgroupState)>),
    /// One cgroup that is no pod's.
    TopCgroup(CgroupId, Box<CgroupState>),
    Wrote(Box<Write>, WriteOutcome),
    /// Answers [`Probe::FreeMemory`].
    FreeMemory(BTreeMap<NodeId, FreeMemory>),
    /// Answers [`Probe::Pages`], in bytes.
    Pages(Arc<str>, BTreeMap<NodeId, u64>),
    /// Answers [`Probe::Memory`].
    Memory(CgroupId, MemoryUse),
    /// Answers [`Effect::ConfirmSpec`] with the generation that the pod had at `asked`, or later.
    Generation {
        pod: Arc<str>,
        generation: i64,
        asked: Timestamp,
    },
    /// Answers [`Effect::FindPreemptor`] with the preemptor's UID, if an event named one.
    Preemptor(Option<String>),
    /// numapod is being removed: from now on the mode is `release`.
    Release,
}

#[derive(Clone, Debug)]
pub struct RuntimeContainer {
    pub pod_uid: Arc<str>,
    pub id: Arc<str>,
    pub name: String,
    pub phase: Phase,
    pub has_devices: bool,
    pub cpu_shares: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its cgroup is set up, and its program has not run yet.
    Starting,
    Running,
    /// Running, and the kubelet is changing its resources.
    Resizing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub cgroup: CgroupId,
    pub setting: Setting,
    /// Bypass systemd, which can revoke a container's devices when it applies the unit again.
    pub direct: bool,
}

#[derive(Clone, Debug)]
pub enum WriteOutcome {
    ReadBack(Box<CgroupState>),
    Gone,
    Failed(String),
}

/// A quick read that the node needs before it decides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    FreeMemory,
    /// Where this pod's pages are.
    Pages(Arc<str>),
    Memory(CgroupId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl PodRef {
    pub(crate) fn of(facts: &PodFacts) -> Self {
        Self { namespace: facts.namespace.clone(), name: facts.name.clone(), uid: facts.uid.clone() }
    }
}

/// Slow work, which nothing waits for. What must happen is asked for again until it shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// `None` removes the condition. `transition` tells whether its status changes.
    SetCondition {
        pod: PodRef,
        condition: Option<PlacedCondition>,
        transition: bool,
    },
    Announce {
        pod: PodRef,
        severity: Severity,
        reason: &'static str,
        message: String,
    },
    Reclaim {
        cgroup: CgroupId,
        bytes: u64,
    },
    RefreshPodResources,
    /// Read the pod's generation afresh. The answer names the pod by `key`.
    ConfirmSpec {
        pod: PodRef,
        key: Arc<str>,
        asked: Timestamp,
    },
    FindPreemptor(PodRef),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

impl Effect {
    pub(crate) fn announce(facts: &PodFacts, severity: Severity, reason: &'static str, message: String) -> Self {
        Self::Announce { pod: PodRef::of(facts), severity, reason, message }
    }
}
