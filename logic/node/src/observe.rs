//! Records events, and names the reads that the next decision needs. Nothing is decided here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, CgroupState};
use numapod_podspec::PodFacts;

use crate::cgroup::observe_slot;
use crate::clock::Clock;
use crate::event::{Effect, Event, PodRef, Probe};
use crate::kubelet::KubeletReport;
use crate::node::Node;
use crate::pod::Pod;
use crate::snapshot::PreemptionCause;

const FREE_MEMORY_AGE: SignedDuration = SignedDuration::from_secs(1);
const PAGES_AGE: SignedDuration = SignedDuration::from_secs(30);

impl Node {
    pub fn apply(&mut self, event: Event, now: Timestamp) {
        self.clock.now = now;
        if matches!(event, Event::ApiConnected(_) | Event::Kubelet(_)) {
            self.review_all();
        }
        match event {
            Event::Machine(machine) => (self.detected, self.is_redetected) = (machine, true),
            Event::NodeResources(resources) => self.resources = Some(resources),
            Event::Pod(facts) => self.observe_pod(*facts),
            Event::PodDeleted(uid) => self.mark_deleted(|other| other == uid),
            Event::PodsListed(uids) => {
                let uids: HashSet<String> = uids.into_iter().collect();
                self.mark_deleted(|uid| !uids.contains(uid));
                self.pods_listed = true;
            }
            Event::ApiConnected(connected) => self.api_connected = connected,
            Event::Kubelet(report) => self.observe_kubelet(report),
            Event::Container(container) => {
                if let Some(pod) = self.pods.get_mut(&container.pod_uid) {
                    pod.set_container(container, &self.settings.rules, now);
                }
            }
            Event::Scanned(found) => self.observe_scan(&found),
            Event::PodCgroups(uid, cgroups) => {
                let pod = self.pods.entry(uid).or_default();
                pod.set_cgroups(cgroups, now);
                pod.follow_runtime(&self.settings.rules);
            }
            Event::TopCgroup(id, state) => self.observe_top(id, *state),
            Event::Wrote(write, outcome) => self.observe_write(&write, outcome),
            Event::FreeMemory(free) => {
                if let Some(allocator) = &mut self.allocator {
                    allocator.set_free_memory(free.clone());
                }
                self.free_memory = free;
            }
            Event::Pages(uid, pages) => {
                if let Some(pod) = self.pods.get_mut(&uid) {
                    (pod.pages, pod.stale) = (pages, true);
                }
            }
            Event::Memory(id, usage) => self.observe_memory(&id, usage),
            Event::Generation { pod, generation, asked } => {
                let is_current = |pod: &&mut Pod| pod.facts().is_some_and(|facts| facts.generation >= generation);
                if let Some(pod) = self.pods.get_mut(&pod).filter(is_current) {
                    pod.spec_confirmed = pod.spec_confirmed.max(Some(asked));
                }
            }
            Event::Release => {
                self.settings.mode = crate::settings::Mode::Release;
                self.allocator = None;
            }
            Event::Preemptor(uid) => self.count_preemption(uid.as_deref()),
        }
    }

    /// The reads to make before [`Node::writes`]. One that fails is simply not answered.
    pub fn probes(&mut self, now: Timestamp) -> Vec<Probe> {
        self.clock = Clock { now, wake: None };
        let mut probes = Vec::new();
        let mut needs_free_memory = false;
        for (uid, pod) in &mut self.pods {
            pod.probe_shrinks(&mut self.clock, &mut probes);
            let Some(demand) = pod.spec.as_ref().and_then(|spec| spec.intent.demand.as_ref()) else { continue };
            needs_free_memory |= demand.bind_memory || !demand.hugepages.is_empty();
            if self.clock.is_stale(pod.pages_read, PAGES_AGE) && pod.has_started() {
                pod.pages_read = Some(now);
                probes.push(Probe::Pages(uid.clone()));
            }
        }
        if needs_free_memory && self.clock.is_stale(self.free_memory_read, FREE_MEMORY_AGE) {
            self.free_memory_read = Some(now);
            probes.push(Probe::FreeMemory);
        }
        probes
    }

    fn observe_pod(&mut self, mut facts: PodFacts) {
        let pod = self.pods.entry(Arc::from(facts.cgroup_uid.as_str())).or_default();
        if let Some(before) = pod.facts() {
            // Anyone can make a mirror pod that points at another pod's cgroup.
            if facts.is_static && (&facts.namespace, &facts.name) != (&before.namespace, &before.name) {
                return;
            }
            facts.remember(before);
        }
        if facts.preempted && pod.facts().is_some_and(|before| !before.preempted) {
            self.outbox.push(Effect::FindPreemptor(PodRef::of(&facts)));
        }
        let before = pod.spec.as_ref().map(|spec| &spec.facts);
        pod.resizes.follow(before, &facts, self.clock.now, &mut self.counters);
        let was_in_flight =
            pod.spec.as_ref().is_some_and(|spec| spec.sizes.in_flight || spec.facts.applied != facts.applied);
        pod.set_facts(facts, &self.settings.rules);
        if was_in_flight {
            pod.resized = Some(self.clock.now);
        }
    }

    fn mark_deleted(&mut self, is_gone: impl Fn(&str) -> bool) {
        for pod in self.pods.values_mut().filter(|pod| pod.facts().is_some_and(|facts| is_gone(&facts.uid))) {
            (pod.deleted, pod.is_quiet) = (true, false);
            pod.resizes.abandon(&mut self.counters);
        }
    }

    fn observe_kubelet(&mut self, report: KubeletReport) {
        let before = (self.kubelet.policy, self.kubelet.allocatable_cpus.clone());
        if !self.scanned || !self.kubelet.accept(&report, self.looks_static(), &self.clock) {
            return;
        }
        let mut changed = false;
        let by_name: HashMap<_, _> = report.pods.iter().map(|pod| ((&*pod.namespace, &*pod.name), pod)).collect();
        for pod in self.pods.values_mut() {
            // PodResources knows no UIDs: an answer from before the pod's cgroup may be about its namesake.
            let is_current = !pod.deleted && pod.cgroup.as_ref().is_some_and(|own| own.first_seen <= report.asked);
            let Some(facts) = pod.facts().filter(|_| is_current) else { continue };
            // A pod that is not listed keeps what it had, as a restarting kubelet lists none at first.
            let Some(&assignment) = by_name.get(&(&*facts.namespace, &*facts.name)) else { continue };
            if pod.assignment.as_deref() != Some(assignment) {
                pod.assignment = Some(Box::new(assignment.clone()));
                pod.stale = true;
                changed = true;
            }
        }
        if changed {
            self.kubelet.last_assigned = Some(self.clock.now);
        }
        let is_another_kubelet = before != (self.kubelet.policy, self.kubelet.allocatable_cpus.clone());
        if is_another_kubelet || (changed && self.kubelet.is_static()) {
            self.allocator = None;
        }
    }

    /// The static policy gives containers cpusets and never their QoS cgroups, while numapod begins with those.
    fn looks_static(&self) -> bool {
        let mut containers = self.pods.values().filter(|pod| pod.class().is_some()).flat_map(|pod| &pod.containers);
        self.top.best_effort.as_ref().is_some_and(|qos| qos.state.cpus.is_empty())
            && containers.any(|container| !container.cgroup.state.cpus.is_empty())
    }

    fn observe_scan(&mut self, found: &HashSet<Arc<str>>) {
        for (_, pod) in self.pods.iter_mut().filter(|(uid, _)| !found.contains(*uid)) {
            pod.set_cgroups(Vec::new(), self.clock.now);
        }
        // An answer that came before the cgroups were known could not be judged.
        if !std::mem::replace(&mut self.scanned, true) {
            Self::refresh_pod_resources(&mut self.outbox);
        }
    }

    fn observe_top(&mut self, id: CgroupId, state: CgroupState) {
        let Some(slot) = self.top.slot(&id) else { return };
        let is_changed = slot.as_ref().is_none_or(|cgroup| cgroup.state != state);
        observe_slot(slot, id, state, self.clock.now);
        if is_changed {
            self.review_all();
        }
    }

    /// A preemptor that already runs here can only have wanted room for a resize.
    fn count_preemption(&mut self, preemptor: Option<&str>) {
        let is_resizing_here = |uid: &str| self.pods.get(uid).is_some_and(|pod| pod.resizes.was_ever_resized());
        let cause = match preemptor {
            Some(uid) if is_resizing_here(uid) => PreemptionCause::Resize,
            Some(_) => PreemptionCause::Scheduling,
            None => PreemptionCause::Unknown,
        };
        *self.counters.preemptions.entry(cause).or_default() += 1;
    }
}
