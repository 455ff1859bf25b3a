//! Judges a placement by its pod's `spread`, `core-kind` and `isolated-cpus`.

use std::collections::BTreeMap;

use numapod_topology::{CpuSet, Machine, NodeId};

use super::fault::{Fault, unless_empty};
use crate::choices::{CoreKind, IsolatedCpus, Spread};
use crate::demand::Demand;
use crate::placement::Placement;

pub(super) fn check_choices(machine: &Machine, demand: &Demand, placement: &Placement, faults: &mut Vec<Fault>) {
    let exclusive: CpuSet = placement.exclusive.values().collect();
    faults.extend(match demand.isolated_cpus {
        IsolatedCpus::Auto => None,
        IsolatedCpus::Only => unless_empty(&exclusive - machine.isolated(), Fault::NotIsolated),
        IsolatedCpus::Never => unless_empty(&exclusive & machine.isolated(), Fault::IsolatedDespiteNever),
    });
    if demand.core_kind == CoreKind::Fastest {
        let slow = placement.cpus.iter().filter(|&cpu| machine.core_of(cpu).is_some_and(|core| core.kind > 0));
        faults.extend(unless_empty(slow.collect(), Fault::SlowCores));
    }
}

/// Under `all`, a node counts if it has a CPU that the container or the pool could ever get.
pub(super) fn check_spread(
    machine: &Machine,
    reserved: &CpuSet,
    demand: &Demand,
    placement: &Placement,
    faults: &mut Vec<Fault>,
) {
    if demand.spread == Spread::Off {
        return;
    }
    let (pool, is_only) = (placement.pool(), demand.isolated_cpus == IsolatedCpus::Only);
    let width = machine.cores().iter().map(|core| core.cpus.len()).max().unwrap_or(1);
    let exclusive = placement.exclusive.values().map(|cpus| (cpus, is_only, demand.whole_cores));
    for (cpus, is_isolated, is_whole) in exclusive.chain([(&pool, false, false)]) {
        let mut parts = BTreeMap::<Option<NodeId>, usize>::new();
        for core in machine.cores() {
            let could_get = |cpu| !reserved.contains(cpu) && machine.isolated().contains(cpu) == is_isolated;
            let is_due = demand.spread == Spread::All
                && core.node.is_some()
                && (core.kind == 0 || demand.core_kind == CoreKind::Any)
                && core.cpus.iter().any(could_get);
            if is_due || !core.cpus.is_disjoint(cpus) {
                *parts.entry(core.node).or_default() += core.cpus.intersection_len(cpus);
            }
        }
        let (least, most) = (*parts.values().min().unwrap_or(&0), *parts.values().max().unwrap_or(&0));
        let has_enough_for_all = !cpus.is_empty() && cpus.len() >= parts.len() * if is_whole { width } else { 1 };
        if most - least > width || (least == 0 && has_enough_for_all) {
            faults.push(Fault::Uneven(cpus.clone()));
        }
    }
}
