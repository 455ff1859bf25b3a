//! What the planner answers with: a pod's claim, and the CPUs and memory in it.

use std::collections::BTreeMap;

use numapod_topology::{CpuSet, NodeId, NodeSet};

use crate::demand::{Demand, Rank};
use crate::page::Page;
use crate::reason::Reason;

/// Memory planned on one NUMA node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    pub node: NodeId,
    pub page: Page,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The pod set: the exclusive CPUs and the pod pool.
    pub cpus: CpuSet,
    /// By container. In a short pod a set may be smaller than asked, or absent; none is empty.
    pub exclusive: BTreeMap<String, CpuSet>,
    /// Each set of `exclusive`, in the batches in which the container got it, oldest first. None is empty.
    pub given: BTreeMap<String, Vec<CpuSet>>,
    /// Where the memory is planned, and the `cpuset.mems` of a pod that binds it.
    pub mems: NodeSet,
    /// Adds up to the demand, less any part for which no node had room.
    pub memory: Vec<Charge>,
}

impl Placement {
    /// The pod pool: the part of the pod set that is no container's own.
    pub fn pool(&self) -> CpuSet {
        self.exclusive.values().fold(self.cpus.clone(), |rest, cpus| &rest - cpus)
    }

    pub fn planned_bytes(&self, page: Page) -> u64 {
        self.memory.iter().filter(|charge| charge.page == page).map(|charge| charge.bytes).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Has all that it asked for.
    Placed,
    /// Has no pod set.
    Waiting,
    /// Has a pod set, but not the one it asked for.
    Short,
}

/// One pod's standing with the allocator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub demand: Demand,
    pub rank: Rank,
    pub state: State,
    /// Absent while the pod waits, and when its demand is for no CPU.
    pub placement: Option<Placement>,
    /// Given up by a resize that has not settled: still this pod's, and the first that it takes back.
    pub draining: CpuSet,
    pub reason: Reason,
}

impl Claim {
    /// One that only keeps others off this placement.
    pub fn placeholder(placement: Placement) -> Self {
        let demand = Demand { budget: Some(placement.cpus.count()), ..Demand::default() };
        let (rank, draining, reason) = Default::default();
        Self { demand, rank, state: State::Placed, placement: Some(placement), draining, reason }
    }

    /// Every CPU that no other pod may use.
    pub fn held(&self) -> CpuSet {
        self.placement.as_ref().map_or_else(|| self.draining.clone(), |placement| &placement.cpus | &self.draining)
    }

    pub fn owed_cpus(&self) -> u32 {
        let has = self.placement.as_ref().map_or(0, |placement| placement.cpus.count());
        self.demand.cpus().saturating_sub(has)
    }

    /// Whether a `single-node` pod's memory has outgrown its node, which deserves a warning.
    pub fn spills_memory(&self) -> bool {
        self.demand.single_node && self.placement.as_ref().is_some_and(|placement| placement.mems.len() > 1)
    }
}

/// What the cgroups of a running pod show. None of it is trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub cpus: CpuSet,
    /// By exclusive container: a stopped one has none, and one resized meanwhile has the wrong number.
    pub exclusive: BTreeMap<String, CpuSet>,
    /// The last record of [`Placement::given`]. It may be empty or stale.
    pub given: BTreeMap<String, Vec<CpuSet>>,
    /// What members of the pod pool were seen on; may be empty.
    pub pool: CpuSet,
    /// Empty unless `cpuset.mems` is set.
    pub mems: NodeSet,
}
