//! What a pod asks of the planner, and its place in the queue when it cannot have it.

use std::collections::BTreeMap;

use numapod_topology::NodeSet;

use crate::page::Page;

/// A pod's needs and rules, with nothing of Kubernetes left in them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// The size of the pod set; what exclusive containers leave is the pod pool. Without it there is no pool.
    pub budget: Option<u32>,
    /// Each exclusive container, and its CPU count.
    pub exclusive: Vec<(String, u32)>,
    /// A container runs on the pod pool, so a budget must leave at least one CPU for it.
    pub needs_pool: bool,
    pub memory_bytes: u64,
    /// Bytes, by page size in bytes.
    pub hugepages: BTreeMap<u64, u64>,
    pub single_node: bool,
    pub whole_cores: bool,
    pub bind_memory: bool,
    pub device_nodes: NodeSet,
    /// The nodes that the kubelet's Memory Manager chose. They are followed, not judged.
    pub memory_nodes: NodeSet,
    /// Where a running pod's pages are: a preference among equally few nodes.
    pub near: NodeSet,
}

impl Demand {
    /// The size of the pod set.
    pub fn cpus(&self) -> u32 {
        self.budget.unwrap_or_else(|| self.exclusive_cpus())
    }

    pub fn exclusive_cpus(&self) -> u32 {
        self.exclusive.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    pub fn pool_cpus(&self) -> u32 {
        self.cpus().saturating_sub(self.exclusive_cpus())
    }

    /// The bytes asked for of each kind of page, without the zeros.
    pub(crate) fn pages(&self) -> impl Iterator<Item = (Page, u64)> {
        let huge = self.hugepages.iter().map(|(&size, &bytes)| (Page::Huge(size), bytes));
        [(Page::Ordinary, self.memory_bytes)].into_iter().chain(huge).filter(|&(_, bytes)| bytes > 0)
    }
}

/// Orders the pods that are owed CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rank {
    pub priority: i32,
    /// When the wait began, on any clock: smaller has waited longer.
    pub since: u64,
}
