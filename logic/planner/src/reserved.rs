//! The CPUs that always stay in the node pool.

use numapod_topology::{CpuId, CpuSet, Machine};

/// `count` CPUs, at least one, core by core from the lowest. Isolated CPUs cannot carry a pool, and are passed over.
pub fn default_reserved(machine: &Machine, count: u32) -> CpuSet {
    in_core_order(machine).take(count.max(1) as usize).collect()
}

fn in_core_order(machine: &Machine) -> impl Iterator<Item = CpuId> {
    let has_balanced = machine.isolated() != machine.online();
    let cpus = machine.cores().iter().flat_map(|core| &core.cpus);
    cpus.filter(move |&cpu| !has_balanced || !machine.isolated().contains(cpu))
}

/// The reserved CPUs that can carry the pool. If all are offline or isolated, one other CPU stands in
/// for them, outside `held` where possible.
pub(crate) fn pool_floor(machine: &Machine, reserved: &CpuSet, held: &CpuSet) -> CpuSet {
    let floor = &(reserved & machine.online()) - machine.isolated();
    if !floor.is_empty() {
        return floor;
    }
    in_core_order(machine).min_by_key(|&cpu| held.contains(cpu)).into_iter().collect()
}
