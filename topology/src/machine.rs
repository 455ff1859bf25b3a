//! The machine as placement sees it: plain data, with no handle on hwloc or the kernel.
//!
//! Invariants, which [`Machine::new`] establishes:
//! - Every online CPU is in exactly one core, at most one NUMA node and at most one L3 group.
//! - A core is not empty, and lies within one node (or none) and one L3 group (or none).
//! - Nodes are ordered by id; cores and L3 groups by their lowest CPU.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{CpuId, CpuSet, Error, ID_LIMIT, NodeId, NodeSet};

/// ACPI's distance from a node to itself, and the kernel's to any other node when firmware gives none.
const LOCAL_DISTANCE: u32 = 10;
const REMOTE_DISTANCE: u32 = 20;

/// The most NUMA nodes that Linux can be built for.
pub(crate) const MAX_NODES: usize = 1024;

/// More than a node can address, and little enough that the sum over all nodes fits 64 bits.
const MAX_NODE_BYTES: u64 = 1 << 52;

/// What a NUMA node's memory is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemoryKind {
    #[default]
    Dram,
    Hbm,
    Nvm,
    Gpu,
    /// Memory that firmware set aside for a specific purpose, or that sits behind CXL.
    Other,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dram => "DRAM",
            Self::Hbm => "HBM",
            Self::Nvm => "NVM",
            Self::Gpu => "GPU memory",
            Self::Other => "special memory",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NumaNode {
    pub id: NodeId,
    /// Empty for a node that has only memory.
    pub cpus: CpuSet,
    /// Ordinary pages only.
    pub memory_bytes: u64,
    /// Total bytes by page size in bytes. Sizes with no pages are left out.
    pub hugepages: BTreeMap<u64, u64>,
    pub memory_kind: MemoryKind,
}

/// A physical core's online threads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Core {
    pub cpus: CpuSet,
    pub node: Option<NodeId>,
    /// A position in [`Machine::l3_groups`].
    pub l3: Option<usize>,
    /// 0 for the fastest kind of core, counting up through the slower ones.
    pub kind: u32,
}

/// What a [`Machine`] is made from, in any order. The online CPUs are those of `cores`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parts {
    pub nodes: Vec<NumaNode>,
    /// Each core's `node` and `l3` are worked out from `nodes` and `l3_groups`, and need not be set.
    pub cores: Vec<Core>,
    pub l3_groups: Vec<CpuSet>,
    /// A square matrix in the order of `nodes`, or empty for 10 within a node and 20 between nodes.
    pub distances: Vec<Vec<u32>>,
    /// The NUMA nodes of each socket, if they are known.
    #[serde(default)]
    pub sockets: Vec<NodeSet>,
    pub isolated: CpuSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "Parts")]
pub struct Machine {
    online: CpuSet,
    isolated: CpuSet,
    nodes: Vec<NumaNode>,
    distances: Vec<Vec<u32>>,
    sockets: Vec<NodeSet>,
    l3_groups: Vec<CpuSet>,
    cores: Vec<Core>,
    /// Positions in `cores`, by CPU id.
    #[serde(skip)]
    core_index: Vec<Option<usize>>,
}

impl Machine {
    pub fn new(parts: Parts) -> Result<Self, Error> {
        let invalid = |cause: &str| Err(Error::Invalid(cause.to_owned()));
        let node_count = parts.nodes.len();
        if parts.cores.iter().all(|core| core.cpus.is_empty()) {
            return invalid("it has no online CPU");
        }
        if !(1..=MAX_NODES).contains(&node_count) {
            return invalid(&format!("it has {node_count} NUMA nodes, and must have 1 to {MAX_NODES}"));
        }
        let total_bytes =
            |node: &NumaNode| node.hugepages.values().copied().fold(node.memory_bytes, u64::saturating_add);
        if let Some(node) = parts.nodes.iter().find(|node| total_bytes(node) > MAX_NODE_BYTES) {
            return invalid(&format!("NUMA node {} has more than 4 PiB of memory", node.id));
        }
        if parts.nodes.iter().map(|node| node.id).collect::<NodeSet>().len() != node_count {
            return invalid(&format!("NUMA node ids must be distinct and below {ID_LIMIT}"));
        }
        let is_square =
            parts.distances.len() == node_count && parts.distances.iter().all(|row| row.len() == node_count);
        if !parts.distances.is_empty() && !is_square {
            return invalid("the distances do not match the NUMA nodes");
        }
        require_disjoint("cores", parts.cores.iter().map(|core| &core.cpus))?;
        require_disjoint("NUMA nodes", parts.nodes.iter().map(|node| &node.cpus))?;
        require_disjoint("L3 groups", &parts.l3_groups)?;
        Ok(Self::assemble(parts))
    }

    /// Orders valid parts, drops what is offline, and links cores to nodes and L3 groups.
    fn assemble(parts: Parts) -> Self {
        let online: CpuSet = parts.cores.iter().map(|core| &core.cpus).collect();

        let mut nodes: Vec<_> = parts.nodes.into_iter().enumerate().collect();
        nodes.sort_by_key(|(_, node)| node.id);
        let (order, mut nodes): (Vec<usize>, Vec<NumaNode>) = nodes.into_iter().unzip();
        for node in &mut nodes {
            node.cpus &= &online;
            node.hugepages.retain(|_, bytes| *bytes > 0);
        }
        let distance = |from: usize, to: usize| match parts.distances.get(from) {
            Some(row) => row[to],
            None => default_distance(from == to),
        };
        let distances = order.iter().map(|from| order.iter().map(|to| distance(*from, *to)).collect()).collect();

        let mut l3_groups: Vec<_> = parts.l3_groups.iter().map(|group| group & &online).collect();
        l3_groups.retain(|group| !group.is_empty());
        l3_groups.sort();

        // Firmware and hypervisors can describe a core that straddles two nodes. It counts as one in each.
        let mut cores = Vec::new();
        for core in parts.cores {
            let mut pieces = BTreeMap::<_, CpuSet>::new();
            for cpu in &core.cpus {
                let node = nodes.iter().find(|node| node.cpus.contains(cpu)).map(|node| node.id);
                let l3 = l3_groups.iter().position(|group| group.contains(cpu));
                pieces.entry((node, l3)).or_default().insert(cpu);
            }
            cores.extend(pieces.into_iter().map(|((node, l3), cpus)| Core { cpus, node, l3, kind: core.kind }));
        }
        cores.sort_by_key(|core| core.cpus.first());

        let mut core_index = vec![None; online.iter().last().map_or(0, |cpu| cpu.0 as usize + 1)];
        for (index, core) in cores.iter().enumerate() {
            core.cpus.iter().for_each(|cpu| core_index[cpu.0 as usize] = Some(index));
        }
        let mut sockets = parts.sockets;
        sockets.retain(|nodes| !nodes.is_empty());
        sockets.truncate(ID_LIMIT as usize);
        sockets.sort();
        Self { isolated: &parts.isolated & &online, online, nodes, distances, sockets, l3_groups, cores, core_index }
    }

    /// The same machine with these CPUs, and only these, isolated on the kernel command line.
    #[must_use]
    pub fn with_isolated(self, isolated: CpuSet) -> Self {
        Self { isolated: &isolated & &self.online, ..self }
    }

    /// The same machine with these CPUs offline.
    #[must_use]
    pub fn without(&self, offline: &CpuSet) -> Self {
        Self::assemble(Parts {
            nodes: self.nodes.clone(),
            cores: self.cores.iter().map(|core| Core { cpus: &core.cpus - offline, ..*core }).collect(),
            l3_groups: self.l3_groups.clone(),
            distances: self.distances.clone(),
            sockets: self.sockets.clone(),
            isolated: self.isolated.clone(),
        })
    }

    pub fn online(&self) -> &CpuSet {
        &self.online
    }

    /// The online CPUs that the scheduler does not balance load over (`isolcpus`).
    pub fn isolated(&self) -> &CpuSet {
        &self.isolated
    }

    pub fn nodes(&self) -> &[NumaNode] {
        &self.nodes
    }

    pub fn node(&self, id: NodeId) -> Option<&NumaNode> {
        self.node_index(id).map(|index| &self.nodes[index])
    }

    /// A node's position in [`nodes`](Self::nodes).
    pub fn node_index(&self, id: NodeId) -> Option<usize> {
        self.nodes.binary_search_by_key(&id, |node| node.id).ok()
    }

    pub fn cores(&self) -> &[Core] {
        &self.cores
    }

    /// The CPUs that share each L3 cache. A group may span NUMA nodes.
    pub fn l3_groups(&self) -> &[CpuSet] {
        &self.l3_groups
    }

    /// The NUMA nodes of each socket. A node may be in several, or in none.
    pub fn sockets(&self) -> &[NodeSet] {
        &self.sockets
    }

    /// The relative cost of reaching one node's memory from another; 10 is local.
    pub fn distance(&self, from: NodeId, to: NodeId) -> u32 {
        match (self.node_index(from), self.node_index(to)) {
            (Some(from), Some(to)) => self.distances[from][to],
            _ => default_distance(from == to),
        }
    }

    pub fn nodes_of(&self, cpus: &CpuSet) -> NodeSet {
        self.nodes.iter().filter(|node| !node.cpus.is_disjoint(cpus)).map(|node| node.id).collect()
    }

    /// The CPUs of these nodes.
    pub fn cpus_of(&self, nodes: &NodeSet) -> CpuSet {
        nodes.iter().filter_map(|id| self.node(id)).map(|node| &node.cpus).collect()
    }

    pub fn core_of(&self, cpu: CpuId) -> Option<&Core> {
        self.core_index.get(cpu.0 as usize)?.map(|index| &self.cores[index])
    }
}

impl TryFrom<Parts> for Machine {
    type Error = Error;

    fn try_from(parts: Parts) -> Result<Self, Error> {
        Self::new(parts)
    }
}

pub(crate) fn default_distance(is_local: bool) -> u32 {
    if is_local { LOCAL_DISTANCE } else { REMOTE_DISTANCE }
}

fn require_disjoint<'a>(what: &str, sets: impl IntoIterator<Item = &'a CpuSet>) -> Result<(), Error> {
    let mut seen = CpuSet::new();
    for set in sets {
        if !seen.is_disjoint(set) {
            return Err(Error::Invalid(format!("CPUs {} are in two {what}", &seen & set)));
        }
        seen |= set;
    }
    Ok(())
}
