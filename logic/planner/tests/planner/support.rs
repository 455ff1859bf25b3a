//! Small machines and demands, and an allocator that is checked after every call.

use std::collections::BTreeMap;
use std::sync::Arc;

use numapod_planner::{Allocator, Claim, CoreKind, Demand, Found, IsolatedCpus, Placement, Rank, Spread, State, check};
use numapod_topology::{Core, CpuId, CpuSet, FreeMemory, Machine, NodeId, NodeSet, NumaNode, Parts};

pub(crate) const GIB: u64 = 1 << 30;
pub(crate) const HUGE: u64 = 2 << 20;

pub(crate) fn cpus(list: &str) -> CpuSet {
    list.parse().unwrap()
}

pub(crate) fn nodes(list: &str) -> NodeSet {
    list.parse().unwrap()
}

/// `node_count` nodes of 16Gi, each with one L3 group of `cores` cores. Siblings have adjacent ids.
pub(crate) fn parts(node_count: u32, cores: u32, threads: u32) -> Parts {
    let span = |index: u32, size: u32| (index * size..(index + 1) * size).map(CpuId).collect::<CpuSet>();
    let node = |id| NumaNode {
        id: NodeId(id),
        cpus: span(id, cores * threads),
        memory_bytes: 16 * GIB,
        ..NumaNode::default()
    };
    Parts {
        nodes: (0..node_count).map(node).collect(),
        cores: (0..node_count * cores).map(|core| Core { cpus: span(core, threads), ..Core::default() }).collect(),
        l3_groups: (0..node_count).map(|id| span(id, cores * threads)).collect(),
        ..Parts::default()
    }
}

/// Nodes on a line, so that each is nearest to the next.
pub(crate) fn in_a_line(mut parts: Parts) -> Parts {
    let ids = 0..u32::try_from(parts.nodes.len()).unwrap();
    parts.distances = ids.clone().map(|from| ids.clone().map(|to| 10 + 5 * from.abs_diff(to)).collect()).collect();
    parts
}

pub(crate) fn app(count: u32) -> Demand {
    containers(&[("app", count)])
}

pub(crate) fn containers(exclusive: &[(&str, u32)]) -> Demand {
    Demand { exclusive: exclusive.iter().map(|&(name, count)| (name.into(), count)).collect(), ..Demand::default() }
}

pub(crate) fn with_pool(count: u32, pool: u32) -> Demand {
    Demand { budget: Some(count + pool), needs_pool: true, ..app(count) }
}

pub(crate) fn single_node(demand: Demand) -> Demand {
    Demand { single_node: true, ..demand }
}

pub(crate) fn whole_cores(demand: Demand) -> Demand {
    Demand { whole_cores: true, ..demand }
}

/// Ordinary and hugepage Gi, for nodes 0 and up.
pub(crate) fn kernel_has(gib: &[(u64, u64)]) -> BTreeMap<NodeId, FreeMemory> {
    let free = |&(bytes, huge): &(u64, u64)| FreeMemory { bytes: bytes * GIB, hugepages: [(HUGE, huge * GIB)].into() };
    (0..).map(NodeId).zip(gib.iter().map(free)).collect()
}

pub(crate) fn found(placement: &Placement) -> Found {
    let Placement { cpus, exclusive, given, mems, .. } = placement.clone();
    Found { cpus, exclusive, given, pool: placement.pool(), mems }
}

/// Whether `spread` allows these CPUs for an exclusive container, or else for the pod pool.
pub(crate) fn is_even(allocator: &Allocator, demand: &Demand, cpus: &CpuSet, is_exclusive: bool) -> bool {
    let (machine, mut parts) = (allocator.machine(), BTreeMap::new());
    let is_isolated = is_exclusive && demand.isolated_cpus == IsolatedCpus::Only;
    for core in machine.cores() {
        let usable = &core.cpus - allocator.reserved();
        let is_due = (demand.spread == Spread::All && core.node.is_some())
            && (core.kind == 0 || demand.core_kind == CoreKind::Any)
            && usable.iter().any(|cpu| machine.isolated().contains(cpu) == is_isolated);
        if is_due || !core.cpus.is_disjoint(cpus) {
            *parts.entry(core.node).or_insert(0) += core.cpus.intersection_len(cpus);
        }
    }
    let width = machine.cores().iter().map(|core| core.cpus.len()).max().unwrap();
    let smallest = if is_exclusive && demand.whole_cores { width } else { 1 };
    let floor = usize::from(cpus.len() >= parts.len() * smallest);
    demand.spread == Spread::Off
        || parts.values().all(|most| parts.values().all(|least| *most <= least + width && *least >= floor))
}

#[track_caller]
pub(crate) fn assert_valid(allocator: &Allocator) {
    assert_eq!(check(allocator), []);
}

pub(crate) struct Host(pub Allocator);

impl Host {
    /// CPU 0 is reserved.
    pub(crate) fn new(parts: Parts) -> Self {
        Self::reserving(parts, "0")
    }

    pub(crate) fn reserving(parts: Parts, reserved: &str) -> Self {
        Self(Allocator::new(Arc::new(Machine::new(parts).unwrap()), cpus(reserved)))
    }

    #[track_caller]
    pub(crate) fn request(&mut self, key: &str, demand: Demand) -> Claim {
        self.0.request(key, demand, Rank::default());
        self.claim(key)
    }

    #[track_caller]
    pub(crate) fn place(&mut self, key: &str, demand: Demand) -> Placement {
        let claim = self.request(key, demand);
        assert_eq!(claim.state, State::Placed, "{}", claim.reason);
        claim.placement.unwrap()
    }

    /// Returns the reason.
    #[track_caller]
    pub(crate) fn refuse(&mut self, key: &str, demand: Demand, state: State) -> String {
        let claim = self.request(key, demand);
        assert_eq!(claim.state, state, "{}", claim.reason);
        claim.reason.to_string()
    }

    #[track_caller]
    pub(crate) fn adopt(&mut self, key: &str, demand: Demand, found: Found) -> Claim {
        self.0.adopt(key, demand, Rank::default(), found);
        self.claim(key)
    }

    /// Puts a pod on exactly these CPUs.
    #[track_caller]
    pub(crate) fn occupy(&mut self, key: &str, list: &str) {
        let claim = self.adopt(key, app(cpus(list).count()), Found { cpus: cpus(list), ..Found::default() });
        assert_eq!(claim.state, State::Placed);
    }

    /// Returns the pods that got room.
    pub(crate) fn release(&mut self, key: &str) -> Vec<String> {
        self.0.release(key);
        self.0.retry()
    }

    #[track_caller]
    pub(crate) fn claim(&self, key: &str) -> Claim {
        assert_valid(&self.0);
        self.0.claim(key).unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn cpus(&self, key: &str) -> CpuSet {
        self.claim(key).placement.unwrap().cpus
    }
}
