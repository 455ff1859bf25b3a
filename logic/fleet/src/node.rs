//! One node, with its agent's allocator.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_planner::{Allocator, Change, Claim, Demand, DeviceCounts, Outlook, Placement, Rank, State};
use numapod_podspec::{PodFacts, PodSize, Rules};

use crate::status::HEARTBEAT;

/// Two heartbeats are missed by then, with room for a slow write and for clocks that differ.
const STALE_AFTER: SignedDuration = SignedDuration::from_secs(HEARTBEAT.as_secs() * 5 / 2);

#[derive(Clone, Debug)]
pub struct Node {
    /// `None` for a node that is only planned.
    pub(crate) pulse: Option<Pulse>,
    pub(crate) places: bool,
    pub rules: Arc<Rules>,
    pub outlook: Outlook,
    /// The UIDs of the pods that ask for exclusive CPUs and are left to another component.
    pub(crate) left_alone: Vec<String>,
    /// The UIDs of the pods that have claims and are being deleted.
    pub ending: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pulse {
    pub heartbeat: Timestamp,
    pub stopped: bool,
}

/// Whether what a node published can be gone by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Live,
    Stopped,
    /// With the age of its heartbeat, which is negative if its clock is ahead.
    Stale(SignedDuration),
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Live => f.write_str("its agent is live"),
            Self::Stopped => f.write_str("its agent has stopped"),
            Self::Stale(age) if age.is_negative() => write!(f, "its clock is {} min ahead", -age.as_mins()),
            Self::Stale(age) => write!(f, "its NodePlacement is stale: the agent last wrote {} min ago", age.as_mins()),
        }
    }
}

/// What would become of a pod's exclusive CPUs at another size. Each string is the planner's reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resize {
    /// It would have them all, or asks for none.
    Fits,
    Short(String),
    /// It would be short even with no other pod on the node.
    Never(String),
}

impl Node {
    /// One that has no agent yet, as `plan` makes them up.
    pub fn planned(allocator: Allocator, rules: Arc<Rules>) -> Self {
        let (left_alone, ending) = Default::default();
        Self { pulse: None, places: true, rules, outlook: Outlook::new(allocator), left_alone, ending }
    }

    pub fn allocator(&self) -> &Allocator {
        self.outlook.allocator()
    }

    /// Whether numapod gives pods their CPUs there.
    pub fn places(&self) -> bool {
        self.places
    }

    pub fn standing(&self, now: Timestamp) -> Standing {
        match self.pulse.map(|pulse| (pulse.stopped, now.duration_since(pulse.heartbeat))) {
            Some((true, _)) => Standing::Stopped,
            Some((false, age)) if age.abs() > STALE_AFTER => Standing::Stale(age),
            _ => Standing::Live,
        }
    }

    /// Whether the pod has a claim there, or is left alone.
    pub fn lists(&self, uid: &str) -> bool {
        self.allocator().claim(uid).is_some() || self.left_alone.iter().any(|other| other == uid)
    }

    /// What the pod would ask at `size`, with what only its node knows of it.
    pub fn demand(&self, pod: &PodFacts, size: &PodSize) -> Option<Demand> {
        let demand = pod.intent(size, &self.rules).demand.filter(|_| !self.left_alone.contains(&pod.cgroup_uid))?;
        Some(self.with_devices(pod, demand))
    }

    /// With the nodes of the pod's devices and memory, or else of the devices that it would get.
    pub(crate) fn with_devices(&self, pod: &PodFacts, mut demand: Demand) -> Demand {
        let Some(Claim { demand: known, .. }) = self.allocator().claim(&pod.cgroup_uid) else {
            self.foresee_devices(pod, &mut demand);
            return demand;
        };
        let Demand { device_nodes, container_device_nodes, memory_nodes, near, .. } = known.clone();
        Demand { device_nodes, container_device_nodes, memory_nodes, near, ..demand }
    }

    pub(crate) fn has_devices_for(&self, pod: &PodFacts) -> bool {
        pod.wants_devices && !self.allocator().devices().is_empty()
    }

    fn foresee_devices(&self, pod: &PodFacts, demand: &mut Demand) -> DeviceCounts {
        if !self.has_devices_for(pod) {
            return DeviceCounts::new();
        }
        self.allocator().foresee_devices(&pod.cgroup_uid, &pod.device_requests(), demand)
    }

    /// The demand of a pod that arrives now, whose devices are then no longer free, even if it gets no CPUs.
    pub fn admit(&mut self, pod: &PodFacts) -> Option<Demand> {
        let demand = self.demand(pod, &pod.desired);
        if self.has_devices_for(pod) && !self.lists(&pod.cgroup_uid) {
            let devices =
                self.foresee_devices(pod, &mut pod.intent(&pod.desired, &self.rules).demand.unwrap_or_default());
            self.outlook.change(|allocator| allocator.set_pod_devices(&pod.cgroup_uid, devices));
        }
        demand
    }

    /// An arrival or a resize, which settles at once. Gives the other pods that it let be placed.
    pub fn apply(&mut self, key: &str, demand: Option<Demand>, rank: Rank) -> Vec<String> {
        if demand.is_none() {
            self.outlook.change(|allocator| expect_leaving(allocator, key));
        }
        self.drive(key, vec![Change { key: key.into(), demand, rank }])
    }

    /// The same for a pod of the node pool. Its hugepages stay taken, so they are booked before any other pod is tried.
    pub fn share(&mut self, key: &str, hugepages: BTreeMap<u64, u64>) -> Vec<String> {
        self.outlook.change(|allocator| {
            allocator.release(key);
            allocator.set_unplaced_hugepages(key, hugepages);
        });
        self.drive(key, Vec::new())
    }

    fn drive(&mut self, key: &str, changes: Vec<Change>) -> Vec<String> {
        // On a real node, other pods' resizes take their own time.
        let has_left = |other: &str, _: &Claim| other == key || self.pulse.is_none();
        self.outlook.change(|allocator| {
            let mut moved = allocator.apply(changes, has_left);
            moved.retain(|other| other != key && allocator.claim(other).is_some_and(|it| it.state == State::Placed));
            moved
        })
    }

    /// These pods leave, and the pods that are owed CPUs have the first turn at theirs.
    pub fn release(&mut self, uids: &[String]) {
        let leave = |uid: &String| Change { key: uid.clone(), demand: None, rank: Rank::default() };
        self.outlook.change(|allocator| {
            uids.iter().for_each(|uid| expect_leaving(allocator, uid));
            allocator.apply(uids.iter().map(leave).collect(), |_, _| false)
        });
    }

    /// Books a pod that is on its way, in the room of its `victims` if it has any. They may take long to end, so what it
    /// leaves of their CPUs is not free yet.
    pub fn reserve(&mut self, pod: &PodFacts, victims: &[String]) {
        let held = |uid: &String| Some((uid.clone(), self.allocator().claim(uid)?.held()));
        let leaving = Vec::from_iter(victims.iter().filter_map(held));
        if !leaving.is_empty() {
            self.release(victims);
        }
        let Some(demand) = self.admit(pod) else { return };
        self.outlook.change(|allocator| {
            allocator.request(&pod.cgroup_uid, demand, pod.rank());
            for (uid, cpus) in leaving {
                let placement = Placement { cpus: &cpus & &allocator.free(), ..Placement::default() };
                let _is_free = allocator.restore(&uid, Claim::placeholder(placement));
            }
        });
    }

    /// Books what a resize adds. What it gives up is not free until the node says so.
    pub fn grow(&mut self, pod: &PodFacts, size: &PodSize) {
        if let Some(demand) = self.demand(pod, size) {
            self.outlook.change(|allocator| allocator.request(&pod.cgroup_uid, demand, pod.rank()).state);
        }
    }

    /// For a pod of this node that was read whole.
    pub fn judge_resize(&self, pod: &PodFacts, size: &PodSize) -> Resize {
        let Some(demand) = self.demand(pod, size).filter(|_| self.places) else { return Resize::Fits };
        let lack = |mut allocator: Allocator| {
            let claim = allocator.request(&pod.cgroup_uid, demand.clone(), pod.rank());
            (claim.state != State::Placed).then(|| claim.reason.to_string())
        };
        let Some(reason) = lack(self.allocator().clone()) else { return Resize::Fits };
        let mut alone = self.allocator().clone();
        self.allocator().claims().filter(|&(uid, _)| uid != pod.cgroup_uid).for_each(|(uid, _)| alone.release(uid));
        alone.set_free_memory(Default::default());
        lack(alone).map_or(Resize::Short(reason), Resize::Never)
    }
}

fn expect_leaving(allocator: &mut Allocator, key: &str) {
    allocator.expect_memory_of(key);
    allocator.set_pod_devices(key, DeviceCounts::new());
}
