//! What comes out of the node.

use std::sync::Arc;

use jiff::Timestamp;
use numapod_cgroupv2::{CgroupId, Record, Setting};
use numapod_podspec::{PlacedCondition, PodFacts};
use numapod_topology::{CpuSet, NodeSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub cgroup: CgroupId,
    /// To be written first. If that fails, the action must not be taken.
    pub record: Option<Box<Record>>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Write it straight to its file.
    File(Setting),
    /// Have systemd set these on the cgroup's unit, without waiting for it.
    Call(Vec<Setting>),
}

/// Whether a pod's containers may start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    Start,
    /// Something that is on its way would settle it. The text says what.
    Undecided(&'static str),
    /// The pod requires a placement, and has none for this reason.
    Refuse(String),
}

/// What a container's files in `/run/numapod` should say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assigned {
    Unchanged,
    /// Its pod has no cgroup any more.
    Gone,
    Sets {
        /// Its exclusive CPUs. In a shrink's grace period, those that it will keep.
        cpus: CpuSet,
        mems: NodeSet,
    },
}

/// A quick read that the node needs before it decides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    FreeMemory,
    /// Where this pod's pages are.
    Pages(Arc<str>),
    Memory(CgroupId),
    PodCgroups(Arc<str>),
    /// `kubepods` and the QoS cgroups.
    ParentCgroups,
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

/// Work that nothing waits for. What must happen is asked for again until it shows.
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
    /// Read a ResourceClaim in the pod's namespace. The answer names the pod by `key`.
    ReadClaim {
        pod: PodRef,
        key: Arc<str>,
        claim: String,
    },
    FindPreemptor(PodRef),
    Probe(Probe),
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
