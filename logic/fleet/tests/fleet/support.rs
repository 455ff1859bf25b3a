use std::sync::Arc;

use numapod_fleet::{Claims, Layout, Malformed, Node, NodePlacement, Reader, Status};
use numapod_planner::{Allocator, Demand, Rank};
use numapod_topology::Description;

pub(crate) const GIB: u64 = 1 << 30;
pub(crate) const HUGE: u64 = 2 << 20;

/// With 7 and 8 CPUs for pods. These `single-node` pods arrive in turn.
pub(crate) fn agent(pods: &[(&str, u32)]) -> Allocator {
    let machine = Description::synthetic("pack:2 [numa(memory=16GiB)] core:8 pu:1").unwrap().machine;
    let mut agent = Allocator::new(Arc::new(machine), "0".parse().unwrap());
    for &(name, cpus) in pods {
        let demand = Demand { exclusive: vec![("app".into(), cpus)], single_node: true, ..Demand::default() };
        agent.request(name, demand, Rank::default());
    }
    agent
}

/// Through text, as it would travel.
pub(crate) fn published(agent: &Allocator) -> NodePlacement {
    let status = Status { machine: Layout::of(agent.machine()), claims: Claims::of(agent), ..Status::default() };
    serde_json::from_str(&serde_json::to_string(&NodePlacement::new("node", "0", &status)).unwrap()).unwrap()
}

pub(crate) fn read(object: &NodePlacement, reader: &mut Reader, is_whole: bool) -> Result<Node, Malformed> {
    reader.node(object.read()?, |_| is_whole)
}
