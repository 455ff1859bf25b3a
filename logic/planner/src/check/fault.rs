//! What the checker can find.

use std::fmt;

use numapod_topology::{CpuSet, NodeId, NodeSet};

use crate::page::Page;
use crate::placement::State;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// `None` for a fault of the node as a whole.
    pub key: Option<String>,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("CPUs {cpus} are also held by {other}")]
    Overlap { cpus: CpuSet, other: String },
    #[error("CPUs {0} are not online")]
    Offline(CpuSet),
    #[error("CPUs {0} are reserved")]
    Reserved(CpuSet),
    #[error("CPUs {0} are both in the pod set and draining")]
    DrainingInUse(CpuSet),
    #[error("it is {0:?}, which its CPUs do not bear out")]
    WrongState(State),
    #[error("the pod set has {has} CPUs for a demand of {asked}")]
    SetSize { has: u32, asked: u32 },
    #[error("container {container} has {has} CPUs for a demand of {asked}")]
    ContainerSize { container: String, has: u32, asked: u32 },
    #[error("container {0} has CPUs outside the pod set, or another container's")]
    ContainerAstray(String),
    #[error("the batches of container {0} do not add up to its CPUs")]
    Batches(String),
    #[error("the pod pool is needed and empty")]
    EmptyPodPool,
    #[error("isolated CPUs {0} are in a pool, or in a container with several CPUs")]
    Isolated(CpuSet),
    #[error("CPUs {0} are isolated, despite isolated-cpus never")]
    IsolatedDespiteNever(CpuSet),
    #[error("exclusive CPUs {0} are not isolated, despite isolated-cpus only")]
    NotIsolated(CpuSet),
    #[error("CPUs {0} are not on performance cores, despite core-kind fastest")]
    SlowCores(CpuSet),
    #[error("CPUs {0} are not in equal parts on their NUMA nodes, despite spread")]
    Uneven(CpuSet),
    #[error("it has both spread and single-node")]
    SpreadOnSingleNode,
    #[error("container {0} has part of a core, despite whole-cores")]
    SplitCore(String),
    #[error("its CPUs are not within one NUMA node, despite single-node")]
    SpansNodes,
    #[error("memory nodes {0} do not exist")]
    UnknownMems(NodeSet),
    #[error("memory nodes {0}, which the kubelet chose, are left out")]
    KubeletMems(NodeSet),
    #[error("memory is planned on node {0}, outside its memory nodes")]
    ChargeAstray(NodeId),
    #[error("more {0:?} memory is planned than it asks for")]
    Overcharged(Page),
    #[error("node {node} has {planned} bytes of {page:?} memory planned, and room for {capacity}")]
    Overcommitted { node: NodeId, page: Page, planned: u128, capacity: u64 },
    #[error("the node pool is empty")]
    EmptyNodePool,
    #[error("reserved CPUs {0} are in the node pool, despite strict reservation")]
    ReservedInNodePool(CpuSet),
    #[error("the node pool is {0}, not the CPUs that nobody holds")]
    WrongNodePool(CpuSet),
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key.as_deref().unwrap_or("node"), self.fault)
    }
}

pub(super) fn unless_empty(cpus: CpuSet, fault: impl FnOnce(CpuSet) -> Fault) -> Option<Fault> {
    (!cpus.is_empty()).then(|| fault(cpus))
}
