//! The machines that the planner is measured on.

use std::sync::Arc;

use numapod_planner::{Allocator, reserved_cpus};
use numapod_topology::{Description, Machine, Parts};

/// A name, and hwloc's synthetic description.
pub type Shape = (&'static str, &'static str);

pub const EPYC: Shape = ("384 threads, 2 nodes", "pack:2 [numa(memory=768GiB)] l3:12 core:8 pu:2(indexes=2*192:1*2)");
pub const EPYC_NPS4: Shape =
    ("384 threads, 8 nodes", "pack:2 group:4 [numa(memory=192GiB)] l3:3 core:8 pu:2(indexes=2*192:1*2)");
pub const FOUR_SOCKETS: Shape =
    ("1024 threads, 16 nodes", "pack:4 group:4 [numa(memory=256GiB)] l3:4 core:8 pu:2(indexes=2*512:1*2)");
pub const MANY_NODES: Shape = ("256 threads, 64 nodes", "group:4 group:4 pack:4 [numa(memory=16GiB)] core:4 pu:1");

/// An empty machine with one reserved CPU. Synthetic machines have no distances, so its nodes are
/// given those of a tree: nearest within each 4, then within each 16.
pub fn allocator((_, description): Shape) -> Allocator {
    let flat = Description::synthetic(description).expect("the description is valid").machine;
    let distance = |from: usize, to: usize| match from ^ to {
        0 => 10,
        1..4 => 12,
        4..16 => 22,
        _ => 32,
    };
    let nodes = 0..flat.nodes().len();
    let parts = Parts {
        nodes: flat.nodes().to_vec(),
        cores: flat.cores().to_vec(),
        l3_groups: flat.l3_groups().to_vec(),
        distances: nodes.clone().map(|from| nodes.clone().map(|to| distance(from, to)).collect()).collect(),
        ..Parts::default()
    };
    let machine = Arc::new(Machine::new(parts).expect("the parts come from a machine"));
    Allocator::new(machine.clone(), reserved_cpus(&machine, None, 1, None))
}
