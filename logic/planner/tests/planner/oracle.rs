//! Brute force: tries every set of nodes, and every way to hand out the cores in it.

use std::collections::{BTreeMap, BTreeSet};

use numapod_planner::{Allocator, CoreKind, Demand, IsolatedCpus, Page, Placement};
use numapod_topology::{CpuSet, FreeMemory, Machine, MemoryKind, NodeId, NumaNode};

/// A set of NUMA nodes; `None` stands for the CPUs in no node.
pub(crate) type Span = BTreeSet<Option<NodeId>>;

/// The node as a newcomer finds it.
pub(crate) struct Oracle<'a> {
    allocator: &'a Allocator,
    kernel: &'a BTreeMap<NodeId, FreeMemory>,
    pub free: CpuSet,
}

impl<'a> Oracle<'a> {
    /// The allocator's reserved CPUs must be able to carry the node pool.
    pub(crate) fn new(allocator: &'a Allocator, kernel: &'a BTreeMap<NodeId, FreeMemory>) -> Self {
        let mut usable = allocator.machine().online() - allocator.reserved();
        if allocator.is_strict_reservation() {
            usable -= &(&allocator.node_pool() - &allocator.free());
        }
        Self { allocator, kernel, free: allocator.claims().fold(usable, |free, (_, claim)| &free - &claim.held()) }
    }

    /// Every span that holds the demand with CPUs from `allowed`.
    pub(crate) fn valid_spans(&self, demand: &Demand, allowed: &CpuSet) -> Vec<Span> {
        let machine = self.allocator.machine();
        if demand.needs_pool && demand.pool_cpus() == 0 {
            return Vec::new();
        }
        let mut all: Vec<_> = machine.nodes().iter().map(|node| Some(node.id)).collect();
        all.extend(machine.cores().iter().any(|core| core.node.is_none()).then_some(None));
        let needs = self.memory_needs(demand);
        let spans = (1_u32..1 << all.len()).map(|mask| {
            all.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1).map(|(_, &node)| node).collect()
        });
        let is_valid = |span: &Span| {
            let cpus = || {
                (&self.free & allowed)
                    .iter()
                    .filter(|&cpu| span.contains(&machine.core_of(cpu).unwrap().node))
                    .collect()
            };
            (!demand.single_node || (span.len() == 1 && !span.contains(&None)))
                && needs.iter().all(|(bytes, room)| span.iter().flatten().map(|node| room[node]).sum::<u64>() >= *bytes)
                && cpus_suffice(machine, demand, &cpus())
        };
        spans.filter(is_valid).collect()
    }

    /// The bytes and the room per node, of each kind of page that the pod's nodes must hold.
    pub(crate) fn memory_needs(&self, demand: &Demand) -> Vec<(u64, BTreeMap<NodeId, u64>)> {
        if !demand.memory_nodes.is_empty() {
            return Vec::new();
        }
        let nodes = self.allocator.machine().nodes();
        let room = |page| nodes.iter().map(|node| (node.id, self.room(node, page, demand))).collect::<BTreeMap<_, _>>();
        let mut needs: Vec<_> =
            demand.hugepages.iter().map(|(&size, &bytes)| (bytes, room(Page::Huge(size)))).collect();
        let has_dram = nodes.iter().any(|node| node.memory_kind == MemoryKind::Dram && node.memory_bytes > 0);
        let fits_somehow = room(Page::Ordinary).values().sum::<u64>() >= demand.memory_bytes;
        if demand.bind_memory || (demand.single_node && has_dram) || fits_somehow {
            needs.push((demand.memory_bytes, room(Page::Ordinary)));
        }
        needs
    }

    fn room(&self, node: &NumaNode, page: Page, demand: &Demand) -> u64 {
        if node.memory_kind != MemoryKind::Dram {
            return 0;
        }
        let charges =
            self.allocator.claims().filter_map(|(_, claim)| claim.placement.as_ref()).flat_map(|it| &it.memory);
        let planned: u64 = charges.filter(|it| (it.node, it.page) == (node.id, page)).map(|it| it.bytes).sum();
        let kernel = self.kernel.get(&node.id);
        let (capacity, available) = match page {
            Page::Ordinary => (node.memory_bytes, kernel.filter(|_| demand.bind_memory).map(|free| free.bytes)),
            Page::Huge(size) => (
                node.hugepages.get(&size).copied().unwrap_or(0),
                kernel.filter(|_| !demand.near.contains(node.id)).map(|free| free.hugepages[&size]),
            ),
        };
        (capacity - planned).min(available.unwrap_or(u64::MAX))
    }
}

/// Hands each core or CPU to each container in turn, or to the pool, and tracks every count that can be reached.
fn cpus_suffice(machine: &Machine, demand: &Demand, cpus: &CpuSet) -> bool {
    let mut units: Vec<CpuSet> = Vec::new();
    for core in machine.cores().iter().filter(|core| core.kind == 0 || demand.core_kind == CoreKind::Any) {
        if demand.whole_cores && core.cpus.is_subset(cpus) {
            units.push(core.cpus.clone());
        } else {
            units.extend((&core.cpus & cpus).iter().map(|cpu| [cpu].into_iter().collect::<CpuSet>()));
        }
    }
    let mut start = [0; 4];
    demand.exclusive.iter().enumerate().for_each(|(index, (_, count))| start[index] = *count);
    start[3] = demand.pool_cpus();

    let mut reachable = BTreeSet::from([start]);
    for unit in units {
        let balanced = (&unit - machine.isolated()).count();
        let is_whole = machine.core_of(unit.first().unwrap()).unwrap().cpus == unit;
        for lacking in reachable.clone() {
            reachable.insert([lacking[0], lacking[1], lacking[2], lacking[3].saturating_sub(balanced)]);
            for (index, (_, asked)) in demand.exclusive.iter().enumerate() {
                let is_right_kind = match demand.isolated_cpus {
                    IsolatedCpus::Auto => balanced == unit.count() || *asked == 1,
                    IsolatedCpus::Only => balanced == 0,
                    IsolatedCpus::Never => balanced == unit.count(),
                };
                let is_allowed = (is_whole || !demand.whole_cores) && is_right_kind;
                if is_allowed && lacking[index] >= unit.count() {
                    let mut next = lacking;
                    next[index] -= unit.count();
                    reachable.insert(next);
                }
            }
        }
    }
    reachable.contains(&[0; 4])
}

/// The nodes that a placement uses for CPUs or for memory that it had to find room for.
pub(crate) fn span_of(machine: &Machine, demand: &Demand, placement: &Placement) -> Span {
    let charges = placement.memory.iter().filter(|_| demand.memory_nodes.is_empty());
    placement
        .cpus
        .iter()
        .map(|cpu| machine.core_of(cpu).unwrap().node)
        .chain(charges.map(|charge| Some(charge.node)))
        .collect()
}
