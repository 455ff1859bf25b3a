//! How the machine is used, per NUMA node, for metrics and the core map.

use std::collections::BTreeMap;

use numapod_topology::{CpuSet, NodeId};

/// The four CPU sets are disjoint, and together they are the node's online CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeUsage {
    pub node: NodeId,
    pub reserved: CpuSet,
    /// A container's own, or draining.
    pub exclusive: CpuSet,
    pub pod_pool: CpuSet,
    pub free: CpuSet,
    pub memory: MemoryUsage,
    /// By page size in bytes.
    pub hugepages: BTreeMap<u64, MemoryUsage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUsage {
    /// Zero on a node of special memory, which is never room.
    pub capacity_bytes: u64,
    pub planned_bytes: u64,
}

/// The most that a pod could get on one NUMA node. The two figures may come from different nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LargestFit {
    pub cpus: u32,
    pub memory_bytes: u64,
}
