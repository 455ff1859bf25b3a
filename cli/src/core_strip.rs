//! A machine's core map on one line.

use numapod_planner::{Allocator, NodeUsage};
use numapod_topology::CpuId;

/// For the whole machine. Where it has more CPUs, one mark stands for several.
const WIDTH: usize = 32;

pub(crate) const KEY: &str = "X a pod's own   . node pool   # reserved   | between NUMA nodes";

pub(crate) fn strip(allocator: &Allocator) -> String {
    let machine = allocator.machine();
    let cpus_per_mark = machine.online().len().div_ceil(WIDTH);
    let of_node = |usage: &NodeUsage| {
        let cores = machine.cores().iter().filter(|core| core.node == Some(usage.node));
        let cpus = Vec::from_iter(cores.flat_map(|core| &core.cpus));
        // The last of equals wins, so that a small pod is not lost among free CPUs.
        let uses = [('.', &usage.free), ('#', &usage.reserved), ('X', &(&usage.exclusive | &usage.pod_pool))];
        let commonest = |cpus: &[CpuId]| {
            uses.into_iter().max_by_key(|(_, set)| cpus.iter().filter(|&&cpu| set.contains(cpu)).count())
        };
        String::from_iter(cpus.chunks(cpus_per_mark).filter_map(commonest).map(|(mark, _)| mark))
    };
    Vec::from_iter(allocator.usage().iter().map(of_node).filter(|marks| !marks.is_empty())).join("|")
}
