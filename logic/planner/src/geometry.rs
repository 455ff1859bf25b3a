//! The machine, indexed once for searching.
//!
//! A *domain* is a NUMA node, at its position in [`Machine::nodes`]. CPUs that are in no node form
//! one more domain after those, with no memory and far from everything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use numapod_topology::{CpuId, CpuSet, Machine, NodeId, NodeSet};
use smallvec::SmallVec;

pub(crate) type Domains = SmallVec<[usize; 8]>;

#[derive(Debug)]
pub(crate) struct Domain {
    pub node: Option<NodeId>,
    pub cpus: CpuSet,
}

/// A core's place in the machine. Slots are sorted, so a domain's and an L3 group's lie together.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub domain: usize,
    /// Cores with no L3 cache count as one group per domain.
    pub l3: usize,
    kind: u32,
    /// A position in [`Machine::cores`].
    core: usize,
    /// A position in [`Geometry::widths`].
    pub class: usize,
    pub threads: SmallVec<[CpuId; 4]>,
}

#[derive(Debug)]
pub(crate) struct Geometry {
    pub machine: Arc<Machine>,
    pub domains: Vec<Domain>,
    pub slots: Vec<Slot>,
    /// The distinct numbers of online threads that cores have, widest first.
    pub widths: Vec<u32>,
    /// The CPUs of each kind of core, fastest first.
    pub kinds: Vec<CpuSet>,
    /// Those of the performance cores, which may all be offline.
    pub fastest: CpuSet,
    slot_by_cpu: Vec<usize>,
    distances: Vec<Vec<u64>>,
    nearest: Vec<Vec<usize>>,
}

impl Geometry {
    pub(crate) fn new(machine: Arc<Machine>) -> Self {
        let mut domains: Vec<_> =
            machine.nodes().iter().map(|node| Domain { node: Some(node.id), cpus: node.cpus.clone() }).collect();
        let nodeless = machine.online() - &domains.iter().map(|domain| &domain.cpus).collect();
        if !nodeless.is_empty() {
            domains.push(Domain { node: None, cpus: nodeless });
        }

        let widths: BTreeSet<u32> = machine.cores().iter().map(|core| core.cpus.count()).collect();
        let widths: Vec<u32> = widths.into_iter().rev().collect();
        let mut kinds = BTreeMap::<u32, CpuSet>::new();
        let mut slots = Vec::new();
        for (index, core) in machine.cores().iter().enumerate() {
            *kinds.entry(core.kind).or_default() |= &core.cpus;
            let domain = core.node.and_then(|id| machine.node_index(id)).unwrap_or(machine.nodes().len());
            let l3 = core.l3.unwrap_or(machine.l3_groups().len() + domain);
            let class = widths.partition_point(|&width| width > core.cpus.count());
            slots.push(Slot { domain, l3, kind: core.kind, core: index, class, threads: core.cpus.iter().collect() });
        }
        slots.sort();

        let mut slot_by_cpu = vec![0; machine.online().iter().last().map_or(0, |cpu| cpu.0 as usize + 1)];
        for (index, slot) in slots.iter().enumerate() {
            machine.cores()[slot.core].cpus.iter().for_each(|cpu| slot_by_cpu[cpu.0 as usize] = index);
        }

        let distances: Vec<Vec<u64>> = domains.iter().map(|from| distances_from(&machine, from, &domains)).collect();
        let nearest = distances.iter().map(|row| ascending(row)).collect();
        let (fastest, kinds) = (kinds.get(&0).cloned().unwrap_or_default(), kinds.into_values().collect());
        Self { machine, domains, slots, widths, kinds, fastest, slot_by_cpu, distances, nearest }
    }

    /// The threads of the widest core.
    pub(crate) fn core_width(&self) -> u32 {
        self.widths.first().copied().unwrap_or(1)
    }

    /// The position in `slots` of an online CPU's core.
    pub(crate) fn slot_of(&self, cpu: CpuId) -> usize {
        self.slot_by_cpu[cpu.0 as usize]
    }

    pub(crate) fn threads(&self, slot: usize) -> &CpuSet {
        &self.machine.cores()[self.slots[slot].core].cpus
    }

    /// The threads of a CPU's core, itself included.
    pub(crate) fn core_of(&self, cpu: CpuId) -> &[CpuId] {
        &self.slots[self.slot_of(cpu)].threads
    }

    /// Every thread of the cores that these CPUs are on.
    pub(crate) fn with_siblings(&self, cpus: &CpuSet) -> CpuSet {
        let mut all = cpus.clone();
        self.on_split_cores(cpus).for_each(|cpu| all.extend(self.core_of(cpu).iter().copied()));
        all
    }

    /// The part of `cpus` that makes up whole cores.
    pub(crate) fn whole_cores(&self, cpus: &CpuSet) -> CpuSet {
        cpus - &self.on_split_cores(cpus).collect()
    }

    /// Those of `cpus` that have a sibling outside it.
    pub(crate) fn on_split_cores(&self, cpus: &CpuSet) -> impl Iterator<Item = CpuId> {
        let candidates = cpus.iter().take(if self.core_width() == 1 { 0 } else { usize::MAX });
        candidates.filter(|&cpu| !self.core_of(cpu).iter().all(|&sibling| cpus.contains(sibling)))
    }

    /// In order. The CPUs must be online.
    pub(crate) fn domains_of(&self, cpus: &CpuSet) -> Domains {
        if cpus.iter().nth(self.domains.len()).is_some() {
            return (0..self.domains.len()).filter(|&domain| !self.domains[domain].cpus.is_disjoint(cpus)).collect();
        }
        let mut domains = Domains::new();
        for domain in cpus.iter().map(|cpu| self.slots[self.slot_of(cpu)].domain) {
            if domains.last() != Some(&domain) {
                domains.push(domain);
            }
        }
        domains.sort_unstable();
        domains.dedup();
        domains
    }

    /// By domain, how many of these online CPUs it has.
    pub(crate) fn counts(&self, cpus: &CpuSet) -> SmallVec<[u32; 16]> {
        if self.domains.len() <= 16 {
            let count = |domain: &Domain| u32::try_from(domain.cpus.intersection_len(cpus)).unwrap_or(u32::MAX);
            return self.domains.iter().map(count).collect();
        }
        let mut counts = SmallVec::from_elem(0, self.domains.len());
        cpus.iter().for_each(|cpu| counts[self.slots[self.slot_of(cpu)].domain] += 1);
        counts
    }

    /// Nodes that the machine lacks are left out.
    pub(crate) fn domains_of_nodes(&self, nodes: &NodeSet) -> Domains {
        nodes.iter().filter_map(|id| self.machine.node_index(id)).collect()
    }

    pub(crate) fn cpus_of(&self, domains: &[usize]) -> CpuSet {
        domains.iter().map(|&domain| &self.domains[domain].cpus).collect()
    }

    /// The CPUs of these nodes. A node without CPUs, such as a GPU's, stands for the nearest ones that have some.
    pub(crate) fn cpus_near(&self, nodes: &NodeSet) -> CpuSet {
        let mut cpus = CpuSet::new();
        for from in self.domains_of_nodes(nodes) {
            if !self.domains[from].cpus.is_empty() {
                cpus |= &self.domains[from].cpus;
                continue;
            }
            let with_cpus = self.nearest(from).iter().filter(|&&to| !self.domains[to].cpus.is_empty());
            let least = with_cpus.clone().next().map(|&to| self.distance(from, to));
            for &to in with_cpus.take_while(|&&to| Some(self.distance(from, to)) == least) {
                cpus |= &self.domains[to].cpus;
            }
        }
        cpus
    }

    pub(crate) fn distance(&self, from: usize, to: usize) -> u64 {
        self.distances[from][to]
    }

    pub(crate) fn distance_to_all(&self, from: usize, others: &[usize]) -> u64 {
        let row = &self.distances[from];
        others.iter().map(|&to| row[to]).sum()
    }

    /// What it costs to take a domain, for a pod that should be near `anchors`.
    pub(crate) fn pull(&self, domain: usize, anchors: &[usize]) -> u64 {
        let last_resort = if self.domains[domain].node.is_none() { NODELESS_DISTANCE } else { 0 };
        last_resort + self.distance_to_all(domain, anchors)
    }

    /// Every domain, by distance from this one and then by id.
    pub(crate) fn nearest(&self, from: usize) -> &[usize] {
        &self.nearest[from]
    }
}

/// Firmware may give a different distance each way. Their sum makes a set's spread independent of its order.
///
/// Where distances tie, as they do when firmware gives none, a node of the same socket is nearer.
fn distances_from(machine: &Machine, from: &Domain, domains: &[Domain]) -> Vec<u64> {
    let Some(from) = from.node else { return vec![NODELESS_DISTANCE; domains.len()] };
    let same_socket: NodeSet = machine.sockets().iter().filter(|nodes| nodes.contains(from)).collect();
    let one_way = |from, to| u64::from(machine.distance(from, to).min(u16::MAX.into()));
    let to_node = |to| {
        (one_way(from, to) + one_way(to, from)) * DISTANCE_UNIT + u64::from(to != from && !same_socket.contains(to))
    };
    domains.iter().map(|to| to.node.map_or(NODELESS_DISTANCE, to_node)).collect()
}

/// More than there are pairs of nodes, so that sockets never outweigh a difference in distance.
const DISTANCE_UNIT: u64 = 1 << 21;

/// Beyond any distance between real nodes.
const NODELESS_DISTANCE: u64 = 1 << 39;

fn ascending(values: &[u64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by_key(|&index| values[index]);
    order
}
