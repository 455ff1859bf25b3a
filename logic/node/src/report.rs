//! Takes a [`Snapshot`].

use std::collections::BTreeMap;

use numapod_planner::{Allocator, Claim, Page, State};
use numapod_podspec::{Capacity, PodState, PodView, Role};
use numapod_topology::{CpuSet, NodeSet};

use crate::node::Node;
use crate::pod::Pod;
use crate::snapshot::{Allocation, PodReport, Snapshot};

impl Node {
    /// The node as of the last [`Node::writes`].
    pub fn snapshot(&self) -> Snapshot {
        let mut pods = Vec::new();
        let mut allocation = None;
        if let Some(allocator) = &self.allocator {
            let (pool, exposed) = (allocator.node_pool(), self.exposed());
            let mut requested_millis = 0u64;
            let (deleted, live): (Vec<_>, Vec<_>) = self.pods.iter().partition(|(_, pod)| pod.deleted);
            for (uid, pod) in live.into_iter().chain(deleted) {
                let Some(report) = self.report(pod, allocator.claim(uid), &pool, &exposed) else { continue };
                requested_millis = requested_millis.saturating_add(node_pool_millis(pod, &report.view));
                pods.push(report);
            }
            pods.sort_by(|a, b| (&a.view.namespace, &a.view.name).cmp(&(&b.view.namespace, &b.view.name)));
            // A force-deleted pod may still run beside its successor. Readers know pods by name, so it gives way.
            pods.dedup_by(|a, b| (&a.view.namespace, &a.view.name) == (&b.view.namespace, &b.view.name));
            allocation = Some(self.allocation(allocator, pool, requested_millis));
        }
        Snapshot {
            mode: self.settings.mode,
            policy: self.kubelet.policy,
            machine: self.machine.clone(),
            capacity: self.capacity(),
            pods,
            findings: if allocation.is_some() { self.findings() } else { Vec::new() },
            warnings: self.warnings(allocation.as_ref().map_or(0, |allocation| allocation.node_pool_requested_millis)),
            allocation,
            released: self.released,
            cgroups_released: self.released,
            counters: self.counters.clone(),
        }
    }

    fn capacity(&self) -> Option<Capacity> {
        let mut capacity = Capacity::new(self.resources.filter(|_| self.pods_listed)?.allocatable);
        capacity.counting = self.resources?.counting;
        self.pods.values().filter(|pod| !pod.deleted).filter_map(Pod::facts).for_each(|facts| capacity.add(facts));
        Some(capacity)
    }

    fn allocation(&self, allocator: &Allocator, node_pool: CpuSet, node_pool_requested_millis: u64) -> Allocation {
        let owed = |state: State| {
            let claims = allocator.claims().map(|(_, claim)| claim).filter(|claim| claim.state == state);
            claims.fold(0u32, |sum, claim| sum.saturating_add(claim.owed_cpus()))
        };
        let bound = self.pods.values().fold(NodeSet::new(), |bound, pod| &bound | &pod.bound);
        let largest_fit = allocator.largest_fit();
        Allocation {
            reserved: allocator.reserved().clone(),
            node_pool,
            node_pool_requested_millis,
            numa: allocator.usage(),
            largest_fit_cpus: largest_fit.cpus,
            largest_fit_bytes: largest_fit.memory_bytes,
            bound_available_bytes: bound
                .iter()
                .filter_map(|node| Some((node, self.free_memory.get(&node)?.bytes)))
                .collect(),
            waiting_cpus: owed(State::Waiting),
            short_cpus: owed(State::Short),
        }
    }

    fn report(&self, pod: &Pod, claim: Option<&Claim>, pool: &CpuSet, exposed: &CpuSet) -> Option<PodReport> {
        let (spec, own) = (pod.spec.as_ref()?, pod.cgroup.as_ref().filter(|_| !pod.is_over())?);
        let is_running = |index| pod.is_running(index);
        let mut view = PodView::new(&spec.facts, spec.size(), &spec.intent, claim, &self.machine, pool, is_running);
        if self.kubelet.is_static() {
            credit_kubelet(&mut view, pool);
        }
        let placement = claim.and_then(|claim| claim.placement.as_ref());
        let mut memory_bytes = BTreeMap::new();
        for charge in
            placement.iter().flat_map(|placement| &placement.memory).filter(|charge| charge.page == Page::Ordinary)
        {
            *memory_bytes.entry(charge.node).or_default() += charge.bytes;
        }
        let mut containers = BTreeMap::new();
        for container in pod.containers.iter().filter(|container| container.cgroup.state.populated) {
            containers.extend(container.name.clone().map(|name| (name, container.cgroup.id.clone())));
        }
        let mut pending_resize = spec.facts.pending_resize().filter(|_| spec.facts.desired != spec.facts.applied);
        if let Some(pending) = &mut pending_resize {
            pending.since = pending.since.or(pod.resizes.started()).or(Some(self.clock.now));
        }
        Some(PodReport {
            cgroup: own.id.clone(),
            containers: containers.into_iter().collect(),
            applied: placement.is_none() || self.is_applied(pod, exposed),
            lost_cpus: false,
            bound_mems: pod.bound.clone(),
            memory_bytes,
            remote_memory_ratio: placement
                .filter(|_| !pod.held.is_empty())
                .and_then(|placement| remote_ratio(pod, &(&placement.mems | &self.machine.nodes_of(&placement.cpus)))),
            pending_resize,
            last_resize: pod.resizes.last_completed,
            view,
        })
    }
}

fn credit_kubelet(view: &mut PodView, pool: &CpuSet) {
    let outcome = if view.state == PodState::Shared { "gave it no exclusive CPUs" } else { "placed it" };
    view.reason = format!("the kubelet's static CPU policy {outcome}");
    view.details.clear();
    for container in view.containers.iter_mut().filter(|container| container.role == Role::NodePool) {
        container.cpus = pool.clone();
    }
}

fn node_pool_millis(pod: &Pod, view: &PodView) -> u64 {
    let Some(spec) = &pod.spec else { return 0 };
    if view.cpus.is_empty() {
        return spec.facts.requests(spec.size()).cpu_millis;
    }
    let members = view.containers.iter().filter(|container| container.role == Role::NodePool);
    let sizes = members.filter_map(|member| spec.size().containers.get(spec.facts.container_index(&member.name)?));
    sizes.filter_map(|size| size.cpu_request).fold(0, u64::saturating_add)
}

fn remote_ratio(pod: &Pod, home: &NodeSet) -> Option<f64> {
    let total: f64 = pod.pages.values().map(|&bytes| bytes as f64).sum();
    let local: f64 = pod.pages.iter().filter(|&(&node, _)| home.contains(node)).map(|(_, &bytes)| bytes as f64).sum();
    (total > 0.0).then(|| (total - local) / total)
}
