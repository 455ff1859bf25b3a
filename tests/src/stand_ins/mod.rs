//! Nodes that are only their agent's planner, for tests and benchmarks of a fleet. They run no pod.

mod fleet;
mod on_lab;

use std::sync::Arc;

use jiff::Timestamp;
use numapod_fleet::{Claims, Counts, Layout, NodePlacement, Packed, Status};
use numapod_planner::{Allocator, Change, Rank, State};
use numapod_podspec::{PodFacts, Rules};
use numapod_topology::Description;
use serde_json::{Value, json};

pub use self::fleet::{Fleet, Seen};
pub use self::on_lab::{pod, with_fleet};

#[derive(Clone)]
pub struct StandIn {
    pub name: String,
    pub allocator: Allocator,
}

pub fn facts(pod: &Value) -> PodFacts {
    PodFacts::read(&serde_json::from_value(pod.clone()).expect("a Pod")).expect("a pod that can be read")
}

impl StandIn {
    /// With CPU 0 reserved. `machine` is in hwloc's synthetic form.
    pub fn new(name: &str, machine: &str) -> Self {
        let machine = Arc::new(Description::synthetic(machine).expect("a synthetic machine").machine);
        Self { name: name.into(), allocator: Allocator::new(machine, "0".parse().expect("a CPU list")) }
    }

    /// False if the pod asks for exclusive CPUs, and does not get them all.
    pub fn admit(&mut self, pod: &PodFacts) -> bool {
        let demand = pod.intent(&pod.desired, &Rules::default()).demand;
        self.allocator.apply(vec![Change { key: pod.uid.clone(), demand, rank: pod.rank() }], |_, _| true);
        self.allocator.claim(&pod.uid).is_none_or(|claim| claim.state == State::Placed)
    }

    pub fn release(&mut self, uid: &str) {
        self.allocator.apply(vec![Change { key: uid.into(), demand: None, rank: Rank::default() }], |_, _| true);
    }

    pub fn would_place(&self, pod: &PodFacts) -> bool {
        self.clone().admit(pod)
    }

    /// Its Node object.
    pub fn node(&self) -> Value {
        let machine = self.allocator.machine();
        let bytes: u64 = machine.nodes().iter().map(|node| node.memory_bytes).sum();
        let amounts = |cpus: u32| json!({"cpu": cpus.to_string(), "memory": bytes.to_string(), "pods": "250"});
        let cpus = machine.online().count();
        json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": self.name},
            "status": {
                "capacity": amounts(cpus), "allocatable": amounts(cpus - self.allocator.reserved().count()),
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        })
    }

    /// With an empty report.
    pub fn status(&self) -> Status {
        let count = |state| self.allocator.claims().filter(|(_, claim)| claim.state == state).count();
        Status {
            heartbeat: Timestamp::now(),
            mode: "enforce".into(),
            kubelet_policy: "none".into(),
            places: true,
            counts: Counts {
                free_cpus: self.allocator.free().count(),
                largest_fit_cpus: self.allocator.largest_fit().cpus,
                placed: count(State::Placed),
                waiting: count(State::Waiting),
                short: count(State::Short),
                ..Counts::default()
            },
            machine: Layout::of(self.allocator.machine()),
            claims: Claims::of(&self.allocator),
            report: Packed::of_json(b"{}").expect("gzip in memory"),
            ..Status::default()
        }
    }

    /// Its NodePlacement, for a server that collects no garbage: the owner's UID is made up.
    pub fn placement(&self) -> Value {
        serde_json::to_value(NodePlacement::new(&self.name, "0", &self.status())).expect("JSON")
    }
}
