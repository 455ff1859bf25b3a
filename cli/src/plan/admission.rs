//! What the scheduler and the kubelet let pods request of a machine, before numapod sees them.

use numapod_podspec::{Headroom, Resources};
use numapod_topology::{CpuSet, Machine, MemoryKind};

pub(super) fn allocatable(machine: &Machine, reserved: &CpuSet) -> Headroom {
    let cpu_millis = u64::from((machine.online() - reserved).count()) * 1000;
    let mut room = Headroom::new(Resources { cpu_millis, memory_bytes: 0 }, Resources::default());
    for node in machine.nodes().iter().filter(|node| node.memory_kind != MemoryKind::Gpu) {
        room.add(Resources { cpu_millis: 0, memory_bytes: node.memory_bytes }, &node.hugepages);
    }
    room
}
