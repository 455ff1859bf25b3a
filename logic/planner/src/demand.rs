//! What a pod asks of the planner, and its place in the queue when it cannot have it.

use std::collections::BTreeMap;
use std::ops::Not;

use numapod_topology::NodeSet;
use serde::{Deserialize, Serialize};

use crate::choices::{CoreKind, IsolatedCpus, Spread};
use crate::page::Page;

/// A pod's needs and rules, with nothing of Kubernetes left in them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Demand {
    /// The size of the pod set; what exclusive containers leave is the pod pool. Without it there is no pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<u32>,
    /// Each exclusive container, and its CPU count.
    pub exclusive: Vec<(String, u32)>,
    /// A container runs on the pod pool, so a budget must leave at least one CPU for it.
    #[serde(skip_serializing_if = "Not::not")]
    pub needs_pool: bool,
    pub memory_bytes: u64,
    /// Bytes, by page size in bytes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hugepages: BTreeMap<u64, u64>,
    #[serde(skip_serializing_if = "Not::not")]
    pub single_node: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub whole_cores: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub bind_memory: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub spread: Spread,
    #[serde(skip_serializing_if = "is_default")]
    pub core_kind: CoreKind,
    #[serde(skip_serializing_if = "is_default")]
    pub isolated_cpus: IsolatedCpus,
    /// The nodes of all the pod's devices.
    #[serde(skip_serializing_if = "NodeSet::is_empty")]
    pub device_nodes: NodeSet,
    /// The part of `device_nodes` that is each container's. Only exclusive containers' entries count.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub container_device_nodes: BTreeMap<String, NodeSet>,
    /// The nodes that the kubelet's Memory Manager chose. They are followed, not judged.
    #[serde(skip_serializing_if = "NodeSet::is_empty")]
    pub memory_nodes: NodeSet,
    /// Where a running pod's pages are: a preference among equally few nodes.
    #[serde(skip_serializing_if = "NodeSet::is_empty")]
    pub near: NodeSet,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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

    /// Whether a container of this many CPUs takes an isolated one if it can, and else another.
    pub(crate) fn prefers_isolated(&self, cpus: u32) -> bool {
        cpus == 1 && self.isolated_cpus == IsolatedCpus::Auto
    }

    /// The bytes asked for of each kind of page, without the zeros.
    pub(crate) fn pages(&self) -> impl Iterator<Item = (Page, u64)> {
        let huge = self.hugepages.iter().map(|(&size, &bytes)| (Page::Huge(size), bytes));
        [(Page::Ordinary, self.memory_bytes)].into_iter().chain(huge).filter(|&(_, bytes)| bytes > 0)
    }
}

/// Orders the pods that are owed CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    pub priority: i32,
    /// When the wait began, on any clock: smaller has waited longer.
    pub since: u64,
}
