//! A node in a plan: made up from a machine, or read from the cluster.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodSpec;
use numapod_fleet::{Constraints, Malformed, Node, Standing};
use numapod_planner::Allocator;
use numapod_podspec::{Headroom, Resources, Rules};
use numapod_topology::MemoryKind;

#[derive(Clone)]
pub(super) struct Site {
    pub name: String,
    /// `None` where no agent has published one.
    pub node: Option<Result<Node, Malformed>>,
    pub allocatable: Resources,
    /// What the scheduler and the kubelet let pods request, before numapod sees them.
    pub room: Headroom,
    /// How many more pods it takes.
    pub pods_left: u32,
    /// `None` for a node that is made up, which every pod's selectors are taken to mean.
    pub constraints: Option<Constraints>,
}

impl Site {
    pub(super) fn of_machine(allocator: Allocator, rules: Rules, pods_left: u32) -> Self {
        let machine = allocator.machine();
        let cpu_millis = u64::from((machine.online() - allocator.reserved()).count()) * 1000;
        let mut room = Headroom::new(Resources { cpu_millis, memory_bytes: 0 }, Resources::default());
        for node in machine.nodes().iter().filter(|node| node.memory_kind != MemoryKind::Gpu) {
            room.add(Resources { cpu_millis: 0, memory_bytes: node.memory_bytes }, &node.hugepages);
        }
        for (resource, nodes) in &allocator.devices().allocatable {
            room.add_extended(resource, nodes.values().copied().map(u64::from).sum());
        }
        let node = Node::planned(allocator, Arc::new(rules));
        Self { name: String::new(), node: Some(Ok(node)), allocatable: room.left(), room, pods_left, constraints: None }
    }

    pub(super) fn counts(&self, resource: &str) -> bool {
        self.room.extended_resources().any(|name| name == resource)
    }

    pub(super) fn published(&self) -> Option<Result<&Node, &Malformed>> {
        self.node.as_ref().map(Result::as_ref)
    }

    /// If its agent would give pods their CPUs.
    pub(super) fn placing(&self, now: Timestamp) -> Option<&Node> {
        self.published()?.ok().filter(|node| node.places() && node.standing(now) == Standing::Live)
    }

    pub(super) fn placing_mut(&mut self, now: Timestamp) -> Option<&mut Node> {
        self.placing(now)?;
        self.node.as_mut()?.as_mut().ok()
    }

    pub(super) fn refusal(&self, pod: &PodSpec) -> Option<String> {
        let by_spec = self.constraints.as_ref().and_then(|constraints| constraints.refusal(pod));
        by_spec.or_else(|| (self.pods_left == 0).then(|| "it has as many pods as it allows".into()))
    }
}
