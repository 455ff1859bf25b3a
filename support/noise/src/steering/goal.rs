//! What is to be kept off which CPUs.

use std::collections::{BTreeMap, BTreeSet};

use numapod_topology::{CpuSet, NodeId};
use serde::{Deserialize, Serialize};

use crate::record::Target;

/// A word of the configuration key `steer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Steer {
    Interrupts,
    Workqueues,
}

impl Steer {
    pub(super) fn of(target: Target) -> Self {
        if target == Target::Workqueues { Self::Workqueues } else { Self::Interrupts }
    }

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Interrupts => "interrupts",
            Self::Workqueues => "workqueues",
        }
    }
}

/// The default puts everything back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Goal {
    pub steer: BTreeSet<Steer>,
    pub exclusive: CpuSet,
    /// Where the work is to go: the node pool and the reserved CPUs.
    pub housekeeping: CpuSet,
    /// The CPUs of each NUMA node.
    pub numa_nodes: BTreeMap<NodeId, CpuSet>,
}

impl Goal {
    /// Whether this kind of work has to leave some of `cpus`.
    pub(super) fn clears(&self, kind: Steer, cpus: &CpuSet) -> bool {
        self.steer.contains(&kind) && !self.housekeeping.is_empty() && !cpus.is_disjoint(&self.exclusive)
    }
}
