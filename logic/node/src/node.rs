//! The state, and the cycle that its owner drives.
//!
//! Everything is level-triggered: events only record what is known, and [`Node::writes`] works out from all of it what
//! is to be done. So a lost event, a failed write and a restart need no handling of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use numapod_planner::{Allocator, Violation};
use numapod_podspec::{Counting, Resources};
use numapod_topology::{CpuSet, FreeMemory, Machine, NodeId};

use crate::cgroup::Top;
use crate::clock::Clock;
use crate::event::{Effect, Write};
use crate::kubelet::Kubelet;
use crate::limits::Habits;
use crate::pod::Pods;
use crate::promise::Division;
use crate::settings::{Mode, Settings};
use crate::snapshot::Counters;

#[derive(Clone, Debug)]
pub struct Node {
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    /// As hwloc shows it.
    pub(crate) detected: Arc<Machine>,
    /// `detected` has changed since `machine` was made from it.
    pub(crate) is_redetected: bool,
    /// Less the CPUs that the kubelet's root cgroup keeps from all pods.
    pub(crate) machine: Arc<Machine>,
    pub(crate) resources: Option<NodeResources>,
    pub(crate) default_reserved: CpuSet,
    pub(crate) free_memory: BTreeMap<NodeId, FreeMemory>,
    pub(crate) free_memory_read: Option<Timestamp>,
    pub(crate) kubelet: Kubelet,
    pub(crate) top: Top,
    pub(crate) pods: Pods,
    pub(crate) pods_listed: bool,
    pub(crate) scanned: bool,
    pub(crate) api_connected: bool,
    /// `None` until all is known that adoption needs. Until then nothing is promised, so nothing is written.
    pub(crate) allocator: Option<Allocator>,
    /// What the independent checker has against the placements as they were adopted and mended.
    pub(crate) adoption_faults: Vec<Violation>,
    pub(crate) division: Division,
    pub(crate) habits: Habits,
    pub(crate) released: bool,
    pub(crate) counters: Counters,
    pub(crate) outbox: Vec<Effect>,
}

#[derive(Clone, Copy, Debug)]
pub struct NodeResources {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub counting: Counting,
}

/// Whether a pod's containers may start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    Start,
    /// Something that is on its way would settle it. The text says what.
    Undecided(&'static str),
    /// The pod requires a placement, and has none for this reason.
    Refuse(String),
}

impl Node {
    pub fn new(settings: Settings, machine: Arc<Machine>) -> Self {
        Self {
            settings,
            clock: Clock::default(),
            detected: machine.clone(),
            is_redetected: false,
            machine,
            resources: None,
            default_reserved: CpuSet::new(),
            free_memory: BTreeMap::new(),
            free_memory_read: None,
            kubelet: Kubelet::default(),
            top: Top::default(),
            pods: Pods::new(),
            pods_listed: false,
            scanned: false,
            api_connected: false,
            allocator: None,
            adoption_faults: Vec::new(),
            division: Division::default(),
            habits: Habits::default(),
            released: false,
            counters: Counters::default(),
            outbox: Vec::new(),
        }
    }

    /// Decides, and gives the writes that are due, in the order that keeps every pod safe.
    ///
    /// Report each with [`crate::Event::Wrote`], and ask again until there are none. The rest of a list may be dropped
    /// at any point, and must be after a write that did not read back.
    pub fn writes(&mut self, now: Timestamp) -> Vec<Write> {
        self.clock.now = now;
        self.clock.wake.take_if(|wake| *wake <= now);
        if !self.allocate() {
            return Vec::new();
        }
        self.promise();
        self.review();
        self.ordered_writes()
    }

    /// The slow work that is due. Call it when [`Node::writes`] has no more to give.
    pub fn effects(&mut self) -> Vec<Effect> {
        if self.allocator.is_some() {
            self.note_short_resizes();
            self.tell_pods();
            self.released |= self.settings.mode == Mode::Release && self.is_clean();
        }
        std::mem::take(&mut self.outbox)
    }

    /// When to go through the cycle again, if no event comes first.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.clock.wake
    }

    /// Where a pod stands, as of the last [`Node::writes`].
    pub fn admission(&self, uid: &str) -> Admission {
        if self.settings.mode != Mode::Enforce || self.kubelet.is_static() {
            return Admission::Start;
        }
        let Some(allocator) = &self.allocator else {
            return Admission::Undecided("the agent has not read the node's pods and CPU policy yet");
        };
        let Some((pod, spec)) = self.pods.get(uid).and_then(|pod| Some((pod, pod.spec.as_ref()?))) else {
            return Admission::Undecided("the pod's spec has not reached the agent yet");
        };
        match allocator.claim(uid) {
            None if spec.intent.demand.is_some() && !pod.is_ending() => {
                Admission::Undecided("the kubelet has not told where the pod's devices and memory are yet")
            }
            _ if !spec.intent.required => Admission::Start,
            Some(claim) if claim.placement.is_none() => Admission::Refuse(claim.reason.to_string()),
            Some(_) if self.is_applied(pod, &self.exposed()) => Admission::Start,
            Some(_) => Admission::Refuse("its CPUs are chosen, but their cgroups could not be written yet".into()),
            None => Admission::Refuse(spec.intent.near_miss.clone().unwrap_or_else(|| spec.intent.reason.clone())),
        }
    }

    /// Something has changed that any pod's promise or findings may depend on.
    pub(crate) fn review_all(&mut self) {
        self.pods.values_mut().for_each(|pod| pod.is_quiet = false);
    }

    /// Whether numapod's own placements are to be put in force.
    pub(crate) fn places(&self) -> bool {
        self.settings.mode == Mode::Enforce && !self.kubelet.is_static()
    }

    pub(crate) fn refresh_pod_resources(outbox: &mut Vec<Effect>) {
        if !outbox.contains(&Effect::RefreshPodResources) {
            outbox.push(Effect::RefreshPodResources);
        }
    }
}
