//! Runs steps through the agent's allocator. Each resize settles at once, and then owed pods are tried again.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use numapod_manifest::{Action, PodName, Spec};
use numapod_planner::{Allocator, Change, Rank};
use numapod_podspec::{Headroom, PodState, PodView};
use numapod_topology::{CpuSet, Machine};
use serde::{Serialize, Serializer};

use super::admission::allocatable;

/// The result, in its public JSON form.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Plan {
    pub shared_cpus: CpuSet,
    pub reserved_cpus: CpuSet,
    /// The final state, in order of arrival.
    pub pods: Vec<PodView>,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
pub(super) struct Step {
    pub pod: String,
    pub outcome: Outcome,
    pub reason: String,
    /// The pod set after the step.
    pub cpus: CpuSet,
    /// Other pods that were waiting or short, and that this step let be placed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unblocked: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    State(PodState),
    Released,
    Rejected,
}

impl Outcome {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::State(state) => state.as_str(),
            Self::Released => "released",
            Self::Rejected => "rejected",
        }
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

struct Resident {
    spec: Rc<Spec>,
    /// The number of the step.
    arrived: u64,
}

struct Simulation {
    allocator: Allocator,
    room: Headroom,
    residents: HashMap<PodName, Resident>,
}

pub(super) fn simulate(machine: Arc<Machine>, reserved: CpuSet, steps: Vec<(PodName, Action)>) -> Plan {
    let room = allocatable(&machine, &reserved);
    let mut node = Simulation { allocator: Allocator::new(machine, reserved.clone()), room, residents: HashMap::new() };
    let steps = steps
        .into_iter()
        .zip(0..)
        .map(|((name, action), now)| match action {
            Action::Apply(spec) => node.apply(name, spec, now),
            Action::Leave => node.leave(&name),
        })
        .collect();

    let mut residents: Vec<_> = node.residents.iter().collect();
    residents.sort_by_key(|(_, resident)| resident.arrived);
    let pods = residents.into_iter().map(|(name, resident)| node.view(name, &resident.spec)).collect();
    Plan { shared_cpus: node.allocator.node_pool(), reserved_cpus: reserved, pods, steps }
}

impl Simulation {
    fn apply(&mut self, name: PodName, spec: Rc<Spec>, now: u64) -> Step {
        let key = name.to_string();
        let before = self.residents.get(&name);
        if let Err(reason) = self.room.admit(&spec.facts, before.map(|before| &before.spec.facts)) {
            let cpus = self.cpus_of(&key);
            return Step { pod: key, outcome: Outcome::Rejected, reason, cpus, unblocked: Vec::new() };
        }

        let arrived = before.map_or(now, |before| before.arrived);
        let mut changes = Vec::new();
        if spec.intent.demand.is_some() {
            let rank = Rank { priority: spec.facts.priority, since: now };
            changes.push(Change { key: key.clone(), demand: spec.intent.demand.clone(), rank });
        } else {
            // Its hugepages stay taken, so they are booked again before any other pod is tried.
            self.allocator.release(&key);
            self.allocator.set_unplaced_hugepages(&key, spec.facts.hugepages(&spec.facts.desired));
        }
        let unblocked = self.drive(&key, changes);

        let PodView { state, reason, cpus, .. } = self.view(&name, &spec);
        self.residents.insert(name, Resident { spec, arrived });
        Step { pod: key, outcome: Outcome::State(state), reason, cpus, unblocked }
    }

    fn leave(&mut self, name: &PodName) -> Step {
        let key = name.to_string();
        let held = self.cpus_of(&key);
        let reason = match self.residents.remove(name) {
            None => "was not on the node".to_owned(),
            Some(resident) => {
                self.room.release(&resident.spec.facts);
                if held.is_empty() { "left; it held no CPUs".to_owned() } else { format!("left, and gave back {held}") }
            }
        };
        let unblocked = self.drive(&key, vec![Change { key: key.clone(), demand: None, rank: Rank::default() }]);
        Step { pod: key, outcome: Outcome::Released, reason, cpus: CpuSet::new(), unblocked }
    }

    /// Returns the pods that are now placed, apart from the step's own.
    fn drive(&mut self, own_key: &str, changes: Vec<Change>) -> Vec<String> {
        let mut moved = self.allocator.apply(changes, |_, _| true);
        moved.retain(|key| key != own_key && PodState::of(self.allocator.claim(key)) == PodState::Placed);
        moved
    }

    fn cpus_of(&self, key: &str) -> CpuSet {
        let placement = self.allocator.claim(key).and_then(|claim| claim.placement.as_ref());
        placement.map(|placement| placement.cpus.clone()).unwrap_or_default()
    }

    /// The pod once it has started: plain init containers are done.
    fn view(&self, name: &PodName, Spec { facts, intent }: &Spec) -> PodView {
        let claim = self.allocator.claim(&name.to_string());
        let is_running = |index: usize| facts.containers[index].kind.is_long_running();
        let (machine, node_pool) = (self.allocator.machine(), self.allocator.node_pool());
        let view = PodView::new(facts, &facts.desired, intent, claim, machine, &node_pool, is_running);
        PodView { name: name.name.clone(), ..view }
    }
}
