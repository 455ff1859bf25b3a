//! An allocator's state, as far as it bears on later decisions. The reasons for earlier ones are in the report.

use std::collections::BTreeMap;

use numapod_planner::{Allocator, Charge, Claim, Demand, Devices, Page, Placement, Rank, Reason, State};
use numapod_topology::{CpuSet, FreeMemory, NodeId, NodeSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claims {
    /// With the CPUs of other components' partitions.
    pub reserved_cpus: CpuSet,
    #[serde(default)]
    pub strict_reservation: bool,
    #[serde(default, skip_serializing_if = "Devices::is_empty")]
    pub devices: Devices,
    /// The kernel's figures, which bound memory and hugepages must fit in.
    #[serde(default)]
    pub free_memory: BTreeMap<NodeId, FreeMemory>,
    /// By UID, each pod that asks for exclusive CPUs, once the agent has decided on it. It is empty for a pod that is
    /// left to another component.
    pub pods: BTreeMap<String, PodClaim>,
    /// Those of them that are being deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ending: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodClaim {
    #[serde(skip_serializing_if = "CpuSet::is_empty")]
    cpus: CpuSet,
    /// Each exclusive container's CPUs, in the order in which it got them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    containers: BTreeMap<String, Vec<CpuSet>>,
    /// Bytes by NUMA node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    memory: BTreeMap<NodeId, u64>,
    /// The same, by page size.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    hugepages: BTreeMap<u64, BTreeMap<NodeId, u64>>,
    /// What it asks beyond that, where no NUMA node had room.
    #[serde(skip_serializing_if = "Option::is_none")]
    unplanned_bytes: Option<u64>,
    /// Those of its memory nodes on which it has no bytes planned.
    #[serde(skip_serializing_if = "NodeSet::is_empty")]
    other_mems: NodeSet,
    #[serde(skip_serializing_if = "CpuSet::is_empty")]
    draining: CpuSet,
    #[serde(skip_serializing_if = "NodeSet::is_empty")]
    device_nodes: NodeSet,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    container_device_nodes: BTreeMap<String, NodeSet>,
    #[serde(skip_serializing_if = "NodeSet::is_empty")]
    memory_nodes: NodeSet,
    #[serde(skip_serializing_if = "NodeSet::is_empty")]
    near: NodeSet,
    /// For a waiting or short pod. A placed one's demand shows in what it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    owed: Option<Box<Owed>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Owed {
    demand: Demand,
    rank: Rank,
}

impl Claims {
    pub fn of(allocator: &Allocator) -> Self {
        Self {
            reserved_cpus: allocator.reserved().clone(),
            strict_reservation: allocator.is_strict_reservation(),
            devices: allocator.devices().clone(),
            free_memory: allocator.free_memory().clone(),
            pods: allocator.claims().map(|(uid, claim)| (uid.to_owned(), PodClaim::of(claim))).collect(),
            ending: Vec::new(),
        }
    }
}

impl PodClaim {
    fn of(Claim { demand, rank, state, placement, draining, .. }: &Claim) -> Self {
        let Placement { cpus, given, mems, memory, .. } = placement.clone().unwrap_or_default();
        let mut claim = Self {
            cpus,
            containers: given,
            other_mems: mems,
            draining: draining.clone(),
            device_nodes: demand.device_nodes.clone(),
            container_device_nodes: demand.container_device_nodes.clone(),
            memory_nodes: demand.memory_nodes.clone(),
            near: demand.near.clone(),
            owed: (*state != State::Placed).then(|| Box::new(Owed { demand: demand.clone(), rank: *rank })),
            ..Self::default()
        };
        for Charge { node, page, bytes } in memory {
            claim.other_mems.remove(node);
            match page {
                Page::Ordinary => claim.memory.insert(node, bytes),
                Page::Huge(size) => claim.hugepages.entry(size).or_default().insert(node, bytes),
            };
        }
        let lacking = demand.memory_bytes.saturating_sub(claim.memory.values().sum());
        claim.unplanned_bytes = (lacking > 0 && claim.owed.is_none()).then_some(lacking);
        claim
    }

    pub(crate) fn is_left_alone(&self) -> bool {
        *self == Self::default()
    }

    /// Without `is_whole`, a placed pod's claim only takes its room. That needs a quarter of the memory.
    pub(crate) fn into_claim(self, is_whole: bool) -> Claim {
        let ordinary = [(Page::Ordinary, &self.memory)].into_iter();
        let pages = ordinary.chain(self.hugepages.iter().map(|(&size, nodes)| (Page::Huge(size), nodes)));
        let memory: Vec<Charge> = pages
            .flat_map(|(page, nodes)| nodes.iter().map(move |(&node, &bytes)| Charge { node, page, bytes }))
            .collect();
        let mems = &self.other_mems | &memory.iter().map(|charge| charge.node).collect();
        let given = if is_whole || self.owed.is_some() { self.containers } else { BTreeMap::new() };
        let exclusive = given.iter().map(|(name, batches)| (name.clone(), batches.iter().collect())).collect();
        let placement = Placement { cpus: self.cpus, exclusive, given, mems, memory };
        let (demand, rank, state) = match self.owed {
            Some(owed) if placement.cpus.is_empty() => (owed.demand, owed.rank, State::Waiting),
            Some(owed) => (owed.demand, owed.rank, State::Short),
            None => {
                let demand = Demand {
                    budget: Some(placement.cpus.count()),
                    exclusive: placement.exclusive.iter().map(|(name, cpus)| (name.clone(), cpus.count())).collect(),
                    memory_bytes: self.memory.into_values().chain(self.unplanned_bytes).fold(0, u64::saturating_add),
                    device_nodes: self.device_nodes,
                    container_device_nodes: self.container_device_nodes,
                    memory_nodes: self.memory_nodes,
                    near: self.near,
                    ..Demand::default()
                };
                (demand, Rank::default(), State::Placed)
            }
        };
        let placement = Some(placement).filter(|placement| !placement.cpus.is_empty());
        Claim { demand, rank, state, placement, draining: self.draining, reason: Reason::default() }
    }
}
