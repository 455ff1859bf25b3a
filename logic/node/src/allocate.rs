//! Keeps the allocator's claims in step with the pods.
//!
//! A CPU goes back to the node only when its pod is over, or the kernel shows the pod off it. So whatever the
//! allocator calls free is safe to give to anybody, at once.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::SignedDuration;
use numapod_planner::{Allocator, Claim, Demand, Rank, reserved_cpus};
use numapod_topology::{CpuSet, NodeSet};

use crate::node::Node;
use crate::pod::{Origin, Pod};
use crate::settings::Mode;

/// How long a pod's placement waits for PodResources to say where its devices and memory are.
const ASSIGNMENT_WAIT: SignedDuration = SignedDuration::from_secs(10);

impl Node {
    /// False while too little is known to place anything.
    pub(crate) fn allocate(&mut self) -> bool {
        self.release_ended();
        let Some(reserved) = self.fit_machine() else { return false };
        let is_outdated = |allocator: &Allocator| {
            !Arc::ptr_eq(allocator.machine(), &self.machine)
                || (!self.kubelet.is_static() && allocator.reserved() != &reserved)
        };
        if self.allocator.as_ref().is_none_or(is_outdated) {
            self.review_all();
        }
        let mut allocator = match self.allocator.take() {
            Some(allocator) if !self.kubelet.is_static() || Arc::ptr_eq(allocator.machine(), &self.machine) => {
                allocator
            }
            _ if self.kubelet.is_static() => self.mirror_kubelet(),
            _ => self.adopt_all(reserved.clone()),
        };
        self.ask_for_assignments();
        if !self.kubelet.is_static() {
            if !Arc::ptr_eq(allocator.machine(), &self.machine) || allocator.reserved() != &reserved {
                allocator.reconfigure(self.machine.clone(), reserved);
            }
            self.follow_demands(&mut allocator);
        }
        self.allocator = Some(allocator);
        true
    }

    /// Brings the usable machine up to date, and gives its reserved CPUs once everything is known.
    fn fit_machine(&mut self) -> Option<CpuSet> {
        let resources = self.resources.filter(|_| self.pods_listed && self.scanned && self.kubelet.policy.is_some())?;
        // The kubelet confines all pods to the CPUs that were online when it started.
        let usable = self.top.root.as_ref()?.reach(self.detected.online());
        // The static policy hands out isolated CPUs like any others.
        let isolated = if self.kubelet.is_static() { CpuSet::new() } else { self.detected.isolated() & &usable };
        if std::mem::take(&mut self.is_redetected)
            || (&usable, &isolated) != (self.machine.online(), self.machine.isolated())
        {
            self.machine = Arc::new(self.detected.without(&(self.detected.online() - &usable)).with_isolated(isolated));
        }
        let named = self.settings.reserved_cpus.as_ref().map(|cpus| cpus & &usable).filter(|cpus| !cpus.is_empty());
        let kept_back = resources.capacity.cpu_millis.saturating_sub(resources.allocatable.cpu_millis).div_ceil(1000);
        // Chosen once: a choice made anew when a reserved CPU goes offline would fall on some pod's CPU.
        let count = u32::try_from(kept_back).unwrap_or(1).max(1);
        if self.default_reserved.count() != count || self.default_reserved.is_disjoint(&usable) {
            self.default_reserved = reserved_cpus(&self.machine, None, count, None);
        }
        Some(named.unwrap_or_else(|| &self.default_reserved & &usable))
    }

    fn release_ended(&mut self) {
        self.pods.retain(|uid, pod| {
            if pod.is_over() {
                self.allocator.iter_mut().for_each(|allocator| allocator.release(uid));
                pod.bound = NodeSet::new();
                pod.assignment = None;
            }
            pod.cgroup.is_some() || (pod.spec.is_some() && !pod.deleted)
        });
    }

    fn ask_for_assignments(&mut self) {
        let is_unasked = |pod: &Pod| {
            let matters = self.kubelet.is_static() || self.awaits_assignment(pod);
            let is_new =
                pod.cgroup.as_ref().is_some_and(|own| !self.clock.is_stale(Some(own.first_seen), ASSIGNMENT_WAIT));
            matters && is_new && pod.spec.is_some() && pod.assignment.is_none() && !pod.is_ending()
        };
        if self.pods.values().any(is_unasked) {
            Self::refresh_pod_resources(&mut self.outbox);
        }
    }

    fn awaits_assignment(&self, pod: &Pod) -> bool {
        let depends = |spec: &crate::pod::Spec| spec.facts.wants_devices || self.kubelet.manages_memory;
        pod.assignment.is_none() && pod.spec.as_ref().is_some_and(|spec| spec.intent.demand.is_some() && depends(spec))
    }

    /// Placed pods come first, so that room goes to resizes, then to those who waited, and last to newcomers.
    fn follow_demands(&mut self, allocator: &mut Allocator) {
        let mut arrivals = Vec::new();
        let stale: Vec<Arc<str>> = self.pods.iter().filter(|(_, pod)| pod.stale).map(|(uid, _)| uid.clone()).collect();
        for uid in stale {
            let awaits = self.pods.get(&uid).is_some_and(|pod| self.awaits_assignment(pod));
            if self.pods.get(&uid).is_some_and(|pod| pod.origin == Origin::Orphan && pod.spec.is_some()) {
                self.adopt_orphan(&uid, allocator);
            }
            let Some(pod) = self.pods.get_mut(&uid) else { continue };
            let claim = allocator.claim(&uid);
            let first_seen = pod.cgroup.as_ref().map(|own| own.first_seen);
            if claim.is_none() && awaits && first_seen.is_some_and(|seen| !self.clock.passed(seen, ASSIGNMENT_WAIT)) {
                continue;
            }
            (pod.stale, pod.is_quiet) = (false, false);
            match demand(pod, claim) {
                _ if pod.origin == Origin::Orphan => {}
                Some(demand) if claim.is_some() => drop(allocator.request(&uid, demand, rank(pod))),
                Some(demand) if !pod.is_ending() && !pod.is_over() => arrivals.push((rank(pod), uid, demand)),
                // A resize to no exclusive CPUs gives them up only once it has settled, like any other.
                None if !pod.held.is_empty() && pod.is_resizing() && !pod.is_over() => pod.stale = true,
                _ => {
                    allocator.release(&uid);
                    pod.origin = Origin::Planned;
                }
            }
        }
        self.settle(allocator);
        for uid in allocator.retry() {
            self.pods.get_mut(uid.as_str()).into_iter().for_each(|pod| pod.is_quiet = false);
        }
        arrivals.sort_by_key(|(rank, ..)| (Reverse(rank.priority), rank.since));
        for (rank, uid, demand) in arrivals {
            allocator.request(&uid, demand, rank);
        }
        for (uid, pod) in self.pods.iter_mut().filter(|(_, pod)| !pod.is_quiet) {
            bind(pod, allocator.claim(uid), self.settings.mode);
        }
    }

    fn settle(&self, allocator: &mut Allocator) {
        let all = self.machine.online();
        let is_settled = |(uid, pod): &(&Arc<str>, &Pod)| {
            let Some(claim) = allocator.claim(uid).filter(|claim| !claim.draining.is_empty()) else { return false };
            let is_off = pod.cgroup.as_ref().is_some_and(|own| {
                own.reach(all).is_disjoint(&claim.draining) && own.state.cpus_exclusive.is_disjoint(&claim.draining)
            });
            !pod.is_resizing() && (is_off || !self.places() || pod.origin == Origin::Orphan)
        };
        let settled: Vec<&Arc<str>> =
            self.pods.iter().filter(|(_, pod)| !pod.is_quiet).filter(is_settled).map(|(uid, _)| uid).collect();
        for uid in settled {
            allocator.settle(uid);
        }
    }
}

/// What the spec asks for, and where the pod's devices and pages already are.
pub(crate) fn demand(pod: &Pod, claim: Option<&Claim>) -> Option<Demand> {
    let mut demand = pod.spec.as_ref()?.intent.demand.clone()?;
    if let Some(assignment) = &pod.assignment {
        demand.device_nodes = assignment.device_nodes.clone();
        demand.memory_nodes = assignment.all_mems();
    }
    let fullest = || pod.pages.iter().filter(|&(_, &bytes)| bytes > 0).max_by_key(|&(_, &bytes)| bytes);
    demand.near = match claim.filter(|claim| claim.placement.is_some()) {
        Some(claim) => claim.demand.near.clone(),
        None => fullest().map(|(&node, _)| node).into_iter().collect(),
    };
    Some(demand)
}

/// Age counts from the pod's creation, so that the order of waiting outlives the agent.
pub(crate) fn rank(pod: &Pod) -> Rank {
    let created = pod.facts().and_then(|facts| facts.created).and_then(|at| u64::try_from(at.as_second()).ok());
    Rank { priority: pod.facts().map_or(0, |facts| facts.priority), since: created.unwrap_or(u64::MAX) }
}

/// Narrowing `cpuset.mems` migrates pages, so only a pod that has not run is bound, and then its nodes only grow.
fn bind(pod: &mut Pod, claim: Option<&Claim>, mode: Mode) {
    let wanted = claim.filter(|claim| claim.demand.bind_memory && claim.demand.memory_nodes.is_empty());
    match wanted.and_then(|claim| claim.placement.as_ref()) {
        Some(placement) if !pod.bound.is_empty() || (mode == Mode::Enforce && !pod.has_started()) => {
            pod.bound |= &placement.mems;
        }
        _ => pod.bound = NodeSet::new(),
    }
}
