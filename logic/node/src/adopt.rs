//! Rebuilds the claims from what the kernel, or the kubelet, shows. There is no state file.
//!
//! The order of writes keeps one thing true wherever the agent is killed: a pod's cpuset holds nothing outside the
//! BestEffort cgroup's but CPUs of its own. So what is outside is its pod set.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use numapod_cgroupv2::Partition;
use numapod_planner::{Allocator, Demand, Found, check};
use numapod_topology::{CpuSet, NodeSet};

use crate::allocate::{demand, rank};
use crate::node::Node;
use crate::pod::{Origin, Pod};
use crate::settings::Mode;

impl Node {
    pub(crate) fn adopt_all(&mut self, reserved: CpuSet) -> Allocator {
        let mut allocator = Allocator::new(self.machine.clone(), reserved);
        if !self.free_memory.is_empty() {
            allocator.set_free_memory(self.free_memory.clone());
        }
        for pod in self.pods.values_mut() {
            pod.stale = true;
            pod.origin = Origin::Planned;
        }
        if self.settings.mode == Mode::Release {
            return allocator;
        }
        let all = self.machine.online();
        let shared = self.top.best_effort.as_ref().and_then(|cgroup| cgroup.confined_to(all));
        let mut holders: Vec<_> =
            self.pods.iter_mut().filter_map(|(uid, pod)| Some((holding(pod, shared, all)?, uid, pod))).collect();
        // After a failed or foreign write two pods can show the same CPU. The better evidence wins.
        holders.sort_by_key(|((demand, found), _, pod)| {
            let is_exact = found.cpus.len() == demand.cpus() as usize;
            let exact_slices = demand
                .exclusive
                .iter()
                .filter(|(name, cpus)| found.exclusive.get(name).is_some_and(|slice| slice.len() == *cpus as usize));
            let is_inferred = pod.cgroup.as_ref().is_some_and(|own| own.confined_to(all).is_none());
            (Reverse(exact_slices.count().min(1)), pod.spec.is_none(), is_inferred, Reverse(is_exact), found.cpus.len())
        });
        for ((demand, found), uid, pod) in holders {
            adopt(&mut allocator, uid, pod, demand, found);
        }
        self.adoption_faults = check(&allocator);
        allocator
    }

    /// An orphan's spec has come, as when a static pod's mirror is made again.
    pub(crate) fn adopt_orphan(&mut self, uid: &str, allocator: &mut Allocator) {
        let (shared, all) = (allocator.node_pool(), self.machine.online());
        allocator.release(uid);
        let Some(pod) = self.pods.get_mut(uid) else { return };
        pod.origin = Origin::Planned;
        if let Some((demand, found)) = holding(pod, Some(&shared), all) {
            adopt(allocator, uid, pod, demand, found);
        }
    }

    /// Under the static policy the allocator only keeps the books of what the kubelet placed.
    pub(crate) fn mirror_kubelet(&mut self) -> Allocator {
        let reserved = self.machine.online() - &self.kubelet.allocatable_cpus;
        let mut allocator = Allocator::new(self.machine.clone(), reserved);
        for (uid, pod) in &mut self.pods {
            (pod.origin, pod.bound) = (Origin::Planned, NodeSet::new());
            if let Some((demand, found)) = assigned(pod).filter(|_| !pod.is_over()) {
                allocator.adopt(uid, demand, rank(pod), found);
            }
        }
        allocator
    }
}

fn adopt(allocator: &mut Allocator, uid: &str, pod: &mut Pod, demand: Demand, found: Found) {
    pod.origin = if pod.spec.is_some() { Origin::Adopted } else { Origin::Orphan };
    pod.bound = found.mems.clone();
    allocator.adopt(uid, demand, rank(pod), found);
}

/// What a pod's cgroups show it to hold. `shared` is the node pool, unless the BestEffort cgroup does not show one.
fn holding(pod: &Pod, shared: Option<&CpuSet>, all: &CpuSet) -> Option<(Demand, Found)> {
    let own = pod.cgroup.as_ref().filter(|_| !pod.is_over())?;
    let wanted = demand(pod, None);
    let beyond_pool = |cpus: Option<&CpuSet>| match (cpus, shared, &wanted) {
        (Some(cpus), Some(shared), _) => &(cpus & all) - shared,
        // With no pool to tell by, a set is the pod's own only if it is no larger than the pod.
        (Some(cpus), None, Some(wanted)) if cpus.len() <= wanted.cpus() as usize => cpus.clone(),
        _ => CpuSet::new(),
    };
    // The set of the only placed pod is every CPU, and so unset, when some of it runs on the whole node pool.
    let is_only_pod = pod.containers.iter().any(|container| container.cgroup.confined_to(all).is_some())
        && shared.zip(wanted.as_ref()).is_some_and(|(shared, wanted)| (all - shared).count() == wanted.cpus());
    let pod_set = beyond_pool(own.confined_to(all).or(is_only_pod.then_some(all)));
    // A container's file may still name CPUs that its pod has left, and that it therefore cannot reach.
    let bounds = if pod_set.is_empty() { all.clone() } else { pod_set.clone() };
    let mut found = Found { cpus: pod_set, ..Found::default() };
    for container in &pod.containers {
        let cpus = &beyond_pool(container.cgroup.confined_to(all)) & &bounds;
        let Some(name) = container.name.as_ref().filter(|_| !cpus.is_empty()) else { continue };
        if wanted.as_ref().is_some_and(|wanted| wanted.exclusive.iter().any(|(exclusive, _)| exclusive == name)) {
            found.exclusive.insert(name.clone(), cpus.clone());
        } else if container
            .index
            .is_some_and(|index| pod.facts().is_some_and(|facts| facts.containers[index].kind.is_long_running()))
        {
            found.pool |= &cpus;
        }
        found.cpus |= &cpus;
    }
    // A container that the status does not list yet is known by the size of its set.
    for container in pod.containers.iter().filter(|container| container.name.is_none()) {
        let cpus = &beyond_pool(container.cgroup.confined_to(all)) & &bounds;
        let mut slices = wanted.iter().flat_map(|wanted| &wanted.exclusive);
        if let Some((name, _)) =
            slices.find(|(name, count)| *count == cpus.count() && !found.exclusive.contains_key(name))
        {
            found.exclusive.insert(name.clone(), cpus);
        }
    }
    // An orphan's cgroups are left alone, so its partition keeps these CPUs in any case.
    if pod.spec.is_none() && own.state.partition == Partition::Root {
        found.cpus |= &(&own.state.cpus_exclusive & all);
    }
    let demand = match wanted {
        _ if found.cpus.is_empty() => return None,
        Some(demand) => demand,
        None if pod.spec.is_none() && own.state.populated => {
            Demand { budget: u32::try_from(found.cpus.len()).ok(), ..Demand::default() }
        }
        None => return None,
    };
    if demand.bind_memory {
        found.mems = own.state.mems.clone();
    }
    Some((demand, found))
}

/// The kubelet's assignment as a claim. Some releases list the pod pool as each member's own, so a set is a slice only
/// if it is as large as the container's request.
fn assigned(pod: &Pod) -> Option<(Demand, Found)> {
    let (assignment, spec) = (pod.assignment.as_ref()?, pod.spec.as_ref()?);
    let cpus = Some(assignment.all_cpus()).filter(|cpus| !cpus.is_empty())?;
    let count = |cpus: &CpuSet| u32::try_from(cpus.len()).unwrap_or(u32::MAX);
    let slices: BTreeMap<String, CpuSet> = (spec.facts.containers.iter().zip(&spec.size().containers))
        .filter_map(|(container, size)| {
            let cpus = &assignment.container(&container.name)?.cpus;
            let is_slice = !cpus.is_empty() && size.cpu_request == Some(u64::from(count(cpus)) * 1000);
            is_slice.then(|| (container.name.clone(), cpus.clone()))
        })
        .collect();
    let demand = Demand {
        budget: Some(count(&cpus)),
        exclusive: slices.iter().map(|(name, cpus)| (name.clone(), count(cpus))).collect(),
        memory_bytes: spec.facts.requests(spec.size()).memory_bytes,
        hugepages: spec.limits().pod.hugepages.clone(),
        memory_nodes: assignment.all_mems(),
        ..Demand::default()
    };
    Some((demand, Found { cpus, exclusive: slices, mems: assignment.all_mems(), ..Found::default() }))
}
