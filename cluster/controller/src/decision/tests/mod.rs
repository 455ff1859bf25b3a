//! The decision alone, in a world with a stepped clock and a kubelet that does what each test says.

mod properties;
mod scenarios;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_podspec::{PendingReason, PendingResize, Resource};
use serde_json::{Value, json};

use super::{Answer, Input, Note, Room, Trends, answered, decide};
use crate::crd::{Action, Outcome, PauseReason, Record};
use crate::policy::Policy;
use crate::prometheus::readings::{Reading, Readings};
use crate::selected_pod::{Part, SelectedPod};
use crate::version::Version;

const TICK: SignedDuration = SignedDuration::from_secs(10);
const MI: u64 = 1 << 20;

/// A window of 3 ticks, a cooldown of 6 and a deadline of 12, unless `changes` says otherwise.
fn policy(changes: Value) -> Policy {
    let mut spec = json!({
        "selector": {}, "mode": "Apply", "container": "app", "window": "30s", "cooldown": "1m", "deadline": "2m",
        "cpu": {"min": 1, "max": 6, "step": 1}, "memory": {"min": "256Mi", "max": "2Gi", "step": "256Mi"},
        "signals": [signal("queue", "cpu")],
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let object = json!({"metadata": {"namespace": "shop", "name": "api"}, "spec": spec});
    Policy::read(&serde_json::from_value(object).unwrap()).unwrap()
}

fn signal(name: &str, resource: &str) -> Value {
    json!({"name": name, "resource": resource, "query": name, "growAbove": 100, "shrinkBelow": 10})
}

fn guaranteed(cpu: &str, memory: &str) -> Value {
    let amounts = json!({"cpu": cpu, "memory": memory});
    json!({"requests": amounts, "limits": amounts})
}

fn pod_of(name: &str, mut spec: Value) -> SelectedPod {
    spec["nodeName"] = "node".into();
    let pod = json!({"metadata": {"namespace": "shop", "name": name, "uid": name, "generation": 1}, "spec": spec});
    let mut pod = SelectedPod::read(serde_json::from_value(pod).unwrap()).unwrap();
    pod.facts.containers.iter_mut().for_each(|container| container.running = true);
    pod
}

fn pod(name: &str, resources: Value) -> SelectedPod {
    pod_of(name, json!({"containers": [{"name": "app", "resources": resources}]}))
}

struct World {
    now: Timestamp,
    policy: Policy,
    pods: Vec<SelectedPod>,
    room: Room,
    version: Version,
    readings: Readings,
    /// The kubelet's answer to growth. `None` applies it.
    kubelet: Option<PendingReason>,
    records: Vec<Record>,
    trends: Trends,
    notes: Vec<Note>,
}

impl World {
    fn new(policy: Policy, pods: Vec<SelectedPod>) -> Self {
        let (room, readings, records, trends, notes) = Default::default();
        let version = Version::of_minor("37");
        Self {
            now: Timestamp::UNIX_EPOCH,
            policy,
            pods,
            room,
            version,
            readings,
            kubelet: None,
            records,
            trends,
            notes,
        }
    }

    /// One Guaranteed pod with 2 CPUs and 1Gi.
    fn with_one_pod(changes: Value) -> Self {
        Self::new(policy(changes), vec![pod("a", guaranteed("2", "1Gi"))])
    }

    /// Gives every pod this reading, for each query that contains `fragment`.
    fn read(&mut self, fragment: &str, reading: Reading) {
        for query in self.policy.queries().filter(|query| query.contains(fragment)) {
            let values = self.pods.iter().map(|pod| (pod.facts.name.clone(), reading.clone()));
            self.readings.0.insert(query.to_owned(), Ok(values.collect()));
        }
    }

    fn run(&mut self, ticks: usize) {
        (0..ticks).for_each(|_| self.tick());
    }

    fn run_until(&mut self, reason: &str) {
        let (before, limit) = (self.count(reason), self.now + SignedDuration::from_hours(24));
        while self.count(reason) == before {
            assert!(self.now < limit, "no {reason}: {:#?}", self.records);
            self.tick();
        }
    }

    fn tick(&mut self) {
        self.now += TICK;
        let pods: Vec<_> = self.pods.iter().cloned().map(Arc::new).collect();
        let (now, policy, readings, rivals) = (self.now, &self.policy, &self.readings, &HashMap::new());
        let input = Input { now, policy, pods: &pods, readings, rivals, version: self.version };
        let decision = decide(input, self.room.clone(), &self.records, &mut self.trends);
        self.notes.extend(decision.notes);
        // Through JSON, as they would go through the API.
        self.records = serde_json::from_value(json!(decision.records)).unwrap();
        for (pod, record) in self.pods.iter_mut().zip(&mut self.records) {
            if let Some(change) = record.change.as_ref().filter(|change| change.outcome == Outcome::Decided) {
                let part = Part::find(&pod.facts, policy.container.as_deref()).unwrap();
                pod.facts.desired = part.resized(&pod.facts, change.to);
                pod.facts.generation += 1;
                let answer = Answer::Accepted { generation: pod.facts.generation };
                let (next, notes) = answered(input, pod, record.clone(), answer);
                *record = next;
                self.notes.extend(notes);
            }
            let facts = &mut pod.facts;
            let growth = facts.requests(&facts.desired).saturating_sub(facts.requests(&facts.admitted));
            let reason = self.kubelet.filter(|_| !growth.is_zero());
            facts.resize_conditions.pending = reason.map(|reason| pending(reason, false));
            if reason.is_none() {
                (facts.admitted, facts.applied) = (facts.desired.clone(), facts.desired.clone());
            }
        }
    }

    fn count(&self, reason: &str) -> usize {
        self.notes.iter().filter(|note| note.reason == reason).count()
    }

    /// Each new resize so far, with its pod.
    fn resizes(&self) -> impl Iterator<Item = (&str, &crate::crd::Change)> {
        let changes = self.notes.iter().filter_map(|note| Some((note.pod.as_str(), note.change.as_ref()?)));
        changes.filter(|(_, change)| (change.action, change.outcome) == (Action::Resize, Outcome::Decided))
    }

    /// The first pod's request.
    fn request(&self, resource: Resource) -> u64 {
        self.records[0].size.request(resource).unwrap()
    }

    fn pause(&self) -> Option<PauseReason> {
        self.records[0].pause.as_ref().map(|pause| pause.reason)
    }
}

fn pending(reason: PendingReason, failed: bool) -> PendingResize {
    PendingResize { reason, since: None, message: String::new(), failed }
}
