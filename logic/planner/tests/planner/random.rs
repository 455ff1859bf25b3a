//! Seeded machines and demands with every oddity that real hardware and pods have.

use fastrand::Rng;
use numapod_planner::{CoreKind, Demand, Devices, IsolatedCpus, Spread};
use numapod_topology::{Core, CpuId, CpuSet, Machine, MemoryKind, NodeId, NodeSet, NumaNode, Parts};

use crate::support::{GIB, HUGE};

/// How many times the usual number of seeds to run: `NUMAPOD_SEED_FACTOR`, or 1.
pub(crate) fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("NUMAPOD_SEED_FACTOR").map_or(1, |factor| factor.parse().unwrap())
}

pub(crate) fn one_in(rng: &mut Rng, odds: u32) -> bool {
    rng.u32(..odds) == 0
}

pub(crate) fn some_of(rng: &mut Rng, cpus: &CpuSet, odds: u32) -> CpuSet {
    cpus.iter().filter(|_| one_in(rng, odds)).collect()
}

pub(crate) fn machine(rng: &mut Rng, most_nodes: u32, most_cores: u32) -> Machine {
    let mut ids: Vec<u32> = (0..(most_nodes + 1) * most_cores * 4 + 8).collect();
    if rng.bool() {
        rng.shuffle(&mut ids);
    }
    let mut ids = ids.into_iter().map(CpuId);
    let (threads, is_hybrid, l3_cores) = ([1, 2, 2, 4][rng.usize(..4)], one_in(rng, 4), rng.u32(1..=2 * most_cores));
    let node_count = rng.u32(1..=most_nodes);

    let mut parts = Parts::default();
    let mut node_id = 0;
    for index in 0..node_count + u32::from(one_in(rng, 6)) {
        let core_count = if index > 0 && one_in(rng, 6) { 0 } else { rng.u32(1..=most_cores) };
        let mut cpus = CpuSet::new();
        for _ in 0..core_count {
            let kind = u32::from(is_hybrid && rng.bool());
            let core: CpuSet = ids.by_ref().take(if kind == 0 { threads } else { 1 }).collect();
            if parts.cores.len() % l3_cores as usize == 0 {
                parts.l3_groups.push(CpuSet::new());
            }
            *parts.l3_groups.last_mut().unwrap() |= &core;
            cpus |= &core;
            parts.cores.push(Core { cpus: core, kind, ..Core::default() });
        }
        // The extra round leaves its CPUs in no node.
        if index < node_count {
            parts.nodes.push(node(rng, NodeId(node_id), cpus));
            node_id += rng.u32(1..30);
        }
    }
    if one_in(rng, 6) {
        parts.l3_groups.clear();
    }
    if rng.bool() {
        let row = |from| (0..node_count).map(|to| if from == to { 10 } else { rng.u32(3..7) * 4 }).collect();
        parts.distances = (0..node_count).map(row).collect();
    }

    // From a copy of the generator, so that the seeds which are kept for their faults give the same machines.
    let mut copy = rng.clone();
    parts.sockets = vec![NodeSet::new(); 3];
    parts.nodes.iter().for_each(|node| _ = parts.sockets[copy.usize(..3)].insert(node.id));

    let mut machine = Machine::new(parts).unwrap();
    if one_in(rng, 3) {
        machine = machine.without(&offline(rng, &machine));
    }
    let isolated = if one_in(rng, 4) { some_of(rng, machine.online(), 4) } else { CpuSet::new() };
    machine.with_isolated(isolated)
}

/// Never every CPU.
pub(crate) fn offline(rng: &mut Rng, machine: &Machine) -> CpuSet {
    Some(some_of(rng, machine.online(), 6)).filter(|cpus| cpus != machine.online()).unwrap_or_default()
}

fn node(rng: &mut Rng, id: NodeId, cpus: CpuSet) -> NumaNode {
    NumaNode {
        id,
        cpus,
        memory_bytes: if one_in(rng, 8) { 0 } else { rng.u64(1..=16) * GIB },
        hugepages: [(HUGE, rng.u64(..4) * GIB), (GIB, rng.u64(..3) * GIB)].into(),
        memory_kind: if one_in(rng, 8) { MemoryKind::Hbm } else { MemoryKind::Dram },
    }
}

/// Mostly small for the machine, sometimes half of it.
fn count(rng: &mut Rng, machine: &Machine) -> u32 {
    let share = if one_in(rng, 6) { 2 } else { 12 };
    rng.u32(1..=(machine.online().count() / share).max(2))
}

pub(crate) fn demand(rng: &mut Rng, machine: &Machine) -> Demand {
    let some_nodes = |rng: &mut Rng, odds| -> NodeSet {
        let count = if one_in(rng, odds) { rng.usize(1..3) } else { 0 };
        (0..count).map(|_| rng.choice(machine.nodes()).unwrap().id).collect()
    };
    let has_hugepages = machine.nodes().iter().any(|node| !node.hugepages.is_empty());
    let demand = Demand {
        hugepages: [HUGE, GIB]
            .map(|size| (size, if has_hugepages && one_in(rng, 6) { rng.u64(..5) * GIB } else { 0 }))
            .into(),
        single_node: one_in(rng, 4),
        whole_cores: one_in(rng, 4),
        bind_memory: one_in(rng, 4),
        device_nodes: some_nodes(rng, 8),
        memory_nodes: some_nodes(rng, 16),
        near: some_nodes(rng, 12),
        ..Demand::default()
    };
    resized(rng, machine, demand)
}

/// With `core-kind` and `isolated-cpus`.
pub(crate) fn with_kinds(rng: &mut Rng, demand: Demand) -> Demand {
    let core_kind = if one_in(rng, 3) { CoreKind::Fastest } else { CoreKind::Any };
    let isolated_cpus = [IsolatedCpus::Only, IsolatedCpus::Never].get(rng.usize(..5)).copied().unwrap_or_default();
    Demand { core_kind, isolated_cpus, ..demand }
}

/// With those, `spread`, and devices by container.
pub(crate) fn with_choices(rng: &mut Rng, machine: &Machine, demand: Demand) -> Demand {
    let mut demand = if rng.bool() { with_kinds(rng, demand) } else { demand };
    demand.spread = [Spread::Even, Spread::All].get(rng.usize(..4)).copied().unwrap_or_default();
    demand.single_node &= demand.spread == Spread::Off || one_in(rng, 8);
    for name in if one_in(rng, 4) { &["app", "cache"][..] } else { &[] } {
        let node = rng.choice(machine.nodes()).unwrap().id;
        demand.device_nodes.insert(node);
        demand.container_device_nodes.insert((*name).into(), NodeSet::from_iter([node]));
    }
    demand
}

pub(crate) fn devices(rng: &mut Rng, machine: &Machine) -> Devices {
    let counts = machine.nodes().iter().map(|node| (node.id, rng.u32(..3))).collect();
    Devices { allocatable: [("gpu".into(), counts)].into(), ..Devices::default() }
}

/// New sizes and roles under the same rules. Containers often keep their size.
pub(crate) fn resized(rng: &mut Rng, machine: &Machine, mut demand: Demand) -> Demand {
    let before = std::mem::take(&mut demand.exclusive);
    for (name, odds) in [("app", 8), ("cache", 2), ("proxy", 1)] {
        let old = before.iter().find(|(old, _)| old == name).filter(|_| rng.bool()).cloned();
        let new = (rng.u32(..9) < odds).then(|| (name.to_owned(), count(rng, machine)));
        demand.exclusive.extend(old.or(new));
    }
    let pool = if demand.exclusive.is_empty() { rng.u32(1..4) } else { rng.u32(..4) };
    demand.budget = (demand.exclusive.is_empty() || rng.bool()).then(|| demand.exclusive_cpus() + pool);
    demand.needs_pool = demand.budget.is_some() && (pool > 0 || one_in(rng, 4));
    let node_bytes = machine.nodes().iter().map(|node| node.memory_bytes).max().unwrap();
    let most_bytes = if one_in(rng, 5) { 2 * node_bytes } else { node_bytes / 4 };
    demand.memory_bytes = rng.u64(..=most_bytes);
    demand
}
