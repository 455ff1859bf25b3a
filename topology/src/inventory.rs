//! Turns hwloc's account of a machine into the kernel's.
//!
//! The two differ: hwloc gives a memory-only node the CPUs near it, counts hugepages as memory, and may
//! know of threads in no core.

use std::collections::BTreeMap;

use crate::kinds::{self, CpuKind};
use crate::machine::{MAX_NODES, default_distance};
use crate::{Core, CpuSet, ID_LIMIT, MemoryKind, NodeId, NumaNode, Parts};

/// No common architecture has larger ordinary pages.
const LARGEST_BASE_PAGE_BYTES: u64 = 64 << 10;

/// The objects of one hwloc topology, unchecked.
#[derive(Default)]
pub(crate) struct Inventory {
    pub online: CpuSet,
    pub isolated: CpuSet,
    pub cores: Vec<CpuSet>,
    pub l3_groups: Vec<CpuSet>,
    pub packages: Vec<CpuSet>,
    pub nodes: Vec<ListedNode>,
    pub kinds: Vec<CpuKind>,
    pub latencies: Latencies,
}

pub(crate) struct ListedNode {
    pub id: NodeId,
    pub near_cpus: CpuSet,
    pub subtype: Option<String>,
    /// Hugepages included.
    pub total_bytes: u64,
    /// Page size in bytes and count, for ordinary pages too.
    pub pages: Vec<(u64, u64)>,
}

/// A matrix over some of the nodes, row by row.
#[derive(Default)]
pub(crate) struct Latencies {
    pub nodes: Vec<u32>,
    pub values: Vec<u32>,
}

impl Inventory {
    pub(crate) fn into_parts(self) -> Parts {
        let nodes = self.nodes();
        let distances = self.latencies.between(&nodes);
        let near = |package| self.nodes.iter().take(MAX_NODES).filter(move |node| !node.near_cpus.is_disjoint(package));
        let sockets = self
            .packages
            .iter()
            .take(ID_LIMIT as usize)
            .map(|package| near(package).map(|node| node.id).collect())
            .collect();
        Parts { cores: self.cores(), nodes, distances, sockets, l3_groups: self.l3_groups, isolated: self.isolated }
    }

    fn cores(&self) -> Vec<Core> {
        let rank_of_cpu = kinds::rank(&self.kinds, &self.online);
        let slowest = rank_of_cpu.values().copied().max().unwrap_or(0);

        let in_no_core = &self.online - &self.cores.iter().collect();
        let listed = self.cores.iter().map(|cpus| cpus & &self.online);
        listed
            .chain(in_no_core.iter().map(|cpu| CpuSet::from_iter([cpu])))
            .map(|cpus| {
                let kind = cpus.first().and_then(|cpu| rank_of_cpu.get(&cpu).copied()).unwrap_or(slowest);
                Core { cpus, kind, ..Core::default() }
            })
            .collect()
    }

    /// Of the nodes near a CPU, its own is the one near the fewest CPUs. Among equals it is DRAM, and then
    /// the lowest id, since the kernel numbers nodes with CPUs first.
    fn nodes(&self) -> Vec<NumaNode> {
        let mut nodes: Vec<NumaNode> = self.nodes.iter().map(ListedNode::to_node).collect();
        nodes.sort_by_key(|node| (node.cpus.len(), node.memory_kind != MemoryKind::Dram, node.id));
        let mut owned = CpuSet::new();
        for node in &mut nodes {
            if node.memory_kind == MemoryKind::Gpu || !node.cpus.is_disjoint(&owned) {
                node.cpus = CpuSet::new();
            }
            owned |= &node.cpus;
        }
        nodes
    }
}

impl ListedNode {
    fn to_node(&self) -> NumaNode {
        let mut hugepages: BTreeMap<u64, u64> =
            self.pages.iter().map(|(size, count)| (*size, size.saturating_mul(*count))).collect();
        // Only the smallest size is ordinary: arm64 has hugepages of 64 KiB beside pages of 4 KiB.
        if let Some(smallest) = hugepages.first_entry().filter(|entry| *entry.key() <= LARGEST_BASE_PAGE_BYTES) {
            smallest.remove();
        }
        let memory_kind = match self.subtype.as_deref() {
            None | Some("DRAM") => MemoryKind::Dram,
            Some("HBM" | "MCDRAM") => MemoryKind::Hbm,
            Some("NVM") => MemoryKind::Nvm,
            Some("GPUMemory") => MemoryKind::Gpu,
            Some(_) => MemoryKind::Other,
        };
        let memory_bytes = hugepages.values().fold(self.total_bytes, |left, bytes| left.saturating_sub(*bytes));
        NumaNode { id: self.id, cpus: self.near_cpus.clone(), memory_bytes, hugepages, memory_kind }
    }
}

impl Latencies {
    pub(crate) fn is_square(&self) -> bool {
        self.nodes.len().checked_pow(2) == Some(self.values.len())
    }

    fn between(&self, nodes: &[NumaNode]) -> Vec<Vec<u32>> {
        let positions: BTreeMap<NodeId, usize> = self.nodes.iter().copied().map(NodeId).zip(0..).collect();
        let distance = |from: &NumaNode, to: &NumaNode| {
            let listed = positions.get(&from.id).zip(positions.get(&to.id));
            let value = listed.and_then(|(row, column)| self.values.get(row * self.nodes.len() + column));
            value.copied().unwrap_or(default_distance(from.id == to.id))
        };
        // A machine with more nodes is refused; do not build a huge matrix first.
        let nodes = &nodes[..nodes.len().min(MAX_NODES)];
        nodes.iter().map(|from| nodes.iter().map(|to| distance(from, to)).collect()).collect()
    }
}
