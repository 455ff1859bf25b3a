//! The node pool, the reserved CPUs, and the CPUs that keep the pool from being empty.

use numapod_topology::{CpuId, CpuSet, Machine};

/// The `named` CPUs that are online, or else as many as the kubelet keeps back from pods.
///
/// The `last` choice stands for as long as it can, offline CPUs included: a new one would fall on some pod's CPU.
pub fn reserved_cpus(machine: &Machine, named: Option<&CpuSet>, kept_back: u32, last: Option<&CpuSet>) -> CpuSet {
    let named = named.map(|cpus| cpus & machine.online()).filter(|cpus| !cpus.is_empty());
    let stands = |last: &&CpuSet| last.count() == kept_back.max(1) && !last.is_disjoint(machine.online());
    named.or_else(|| last.filter(stands).cloned()).unwrap_or_else(|| default_reserved(machine, kept_back))
}

/// Every online CPU that is neither held nor isolated. If there is none, one CPU stands in, outside `held` where
/// possible: the kernel would take an empty set to mean every CPU.
pub(crate) fn node_pool(machine: &Machine, held: &CpuSet) -> CpuSet {
    let pool = &(machine.online() - held) - machine.isolated();
    if !pool.is_empty() {
        return pool;
    }
    let cpus = machine.cores().iter().flat_map(|core| &core.cpus);
    cpus.min_by_key(|&cpu| held.contains(cpu)).into_iter().collect()
}

/// `count` CPUs, at least one, core by core from the lowest. Isolated CPUs cannot carry a pool, and are passed over.
fn default_reserved(machine: &Machine, count: u32) -> CpuSet {
    in_core_order(machine).take(count.max(1) as usize).collect()
}

fn in_core_order(machine: &Machine) -> impl Iterator<Item = CpuId> {
    let has_balanced = machine.isolated() != machine.online();
    let cpus = machine.cores().iter().flat_map(|core| &core.cpus);
    cpus.filter(move |&cpu| !has_balanced || !machine.isolated().contains(cpu))
}

/// The reserved CPUs that can carry the pool. If all are offline or isolated, or no pod may run on them, one other CPU
/// stands in for them, outside `held` where possible.
pub(crate) fn pool_floor(machine: &Machine, reserved: &CpuSet, is_strict: bool, held: &CpuSet) -> CpuSet {
    let floor = &(reserved & machine.online()) - machine.isolated();
    if !floor.is_empty() && !is_strict {
        return floor;
    }
    let allowed = || in_core_order(machine).filter(|&cpu| !is_strict || !reserved.contains(cpu));
    let free = allowed().find(|&cpu| !held.contains(cpu));
    free.or_else(|| allowed().next()).or_else(|| in_core_order(machine).next()).into_iter().collect()
}
