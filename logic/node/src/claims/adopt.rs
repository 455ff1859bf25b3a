//! Rebuilds the claims from the cgroups, or from the kubelet's assignments. There is no state file.
//!
//! A record says which of a pod's CPUs are its own. The files say where it runs, and only what both show is adopted.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use numapod_planner::{Demand, Found, check};
use numapod_topology::CpuSet;

use super::demand::{demand, rank};
use super::grace;
use super::state::Claims;
use crate::observed::{Container, Observed, Pod};

pub(super) fn adopt_all(claims: &mut Claims, observed: &Observed) {
    let online = observed.online();
    let mut holders: Vec<_> =
        observed.pods.iter().filter_map(|(uid, pod)| Some((found(pod, online)?, uid, pod))).collect();
    // After a failed or foreign write two pods can show the same CPU. The better evidence wins.
    holders.sort_by_key(|((demand, found), _, pod)| {
        let is_exact = found.cpus.count() == demand.cpus();
        let is_pinned = |container: &Container| {
            container.cgroup.confined_to(online).is_some_and(|cpus| found.exclusive.values().any(|own| own == cpus))
        };
        let is_unconfined = pod.cgroup.as_ref().is_some_and(|own| own.confined_to(online).is_none());
        (!pod.containers.iter().any(is_pinned), pod.spec.is_none(), is_unconfined, Reverse(is_exact), found.cpus.len())
    });
    for (found, uid, pod) in holders {
        enter(claims, uid, pod, found);
    }
    claims.adoption_faults = check(&claims.allocator);
}

/// An orphan's spec has come, as when a static pod's mirror is made again.
pub(super) fn adopt_again(claims: &mut Claims, uid: &Arc<str>, pod: &Pod, online: &CpuSet) {
    claims.allocator.release(uid);
    claims.orphans.remove(uid);
    claims.adopted.remove(uid);
    if let Some(found) = found(pod, online) {
        enter(claims, uid, pod, found);
    }
}

fn enter(claims: &mut Claims, uid: &Arc<str>, pod: &Pod, (demand, found): (Demand, Found)) {
    claims.adopted.insert(uid.clone());
    if pod.spec.is_none() {
        claims.orphans.insert(uid.clone());
    }
    if !found.mems.is_empty() {
        claims.bound.insert(uid.clone(), found.mems.clone());
    }
    claims.allocator.adopt(uid, demand, rank(pod), found);
}

fn found(pod: &Pod, online: &CpuSet) -> Option<(Demand, Found)> {
    let own = pod.cgroup.as_ref().filter(|_| !pod.is_over())?;
    let record = own.record.as_ref()?;
    let given: CpuSet = record.given.iter().collect();
    let mut found = Found { cpus: &(&given & online) & own.confined_to(online).unwrap_or(online), ..Found::default() };
    // An orphan's cgroups are left alone, so its partition keeps these CPUs in any case.
    if pod.spec.is_none() {
        let listed = if record.partition { &own.state.cpus_exclusive } else { &record.exclusive };
        found.cpus |= &(&(listed & &own.state.cpus_exclusive) & online);
    }
    let is_bound = record.mems && !own.state.mems.is_empty();
    let demand = match grace::as_recorded(pod, demand(pod, None, is_bound)) {
        _ if found.cpus.is_empty() => return None,
        Some(demand) => demand,
        None if pod.spec.is_none() && own.state.populated => {
            Demand { budget: Some(found.cpus.count()), ..Demand::default() }
        }
        None => return None,
    };
    if demand.bind_memory && is_bound {
        found.mems = own.state.mems.clone();
    }
    // With neither a name nor a process, it is what remains of an earlier run.
    let mut containers =
        Vec::from_iter(pod.containers.iter().filter(|it| it.name.is_some() || it.cgroup.state.populated));
    containers.sort_by_key(|it| (it.name.is_none(), name_of(it).is_none()));
    let runs = |name| pod.containers.iter().any(|it| name_of(it) == Some(name) && it.cgroup.state.populated);
    for container in containers {
        let given = container.cgroup.record.as_ref().map(|record| record.given.clone()).unwrap_or_default();
        // systemd clears the cpuset of a scope that numapod may not tell it about.
        let cpus =
            &container.cgroup.confined_to(online).cloned().unwrap_or_else(|| given.iter().collect()) & &found.cpus;
        // One that has no name anywhere is known by the size of its set, once the others are known.
        let exclusive = demand.exclusive.iter().find(|(name, count)| match name_of(container) {
            Some(own) => own == name,
            None => *count == cpus.count() && !found.exclusive.contains_key(name) && !runs(name),
        });
        match exclusive {
            _ if cpus.is_empty() => {}
            Some((name, _)) => {
                found.exclusive.insert(name.clone(), cpus);
                found.given.insert(name.clone(), given);
            }
            None if pod.is_long_running(container) => found.pool |= &cpus,
            None => {}
        }
    }
    Some((demand, found))
}

/// The status may not list a container yet that an earlier agent has pinned.
fn name_of(container: &Container) -> Option<&String> {
    container.name.as_ref().or_else(|| container.cgroup.record.as_ref()?.container.as_ref())
}

/// Under the static policy the allocator only keeps the books of what the kubelet placed.
pub(super) fn adopt_assignments(claims: &mut Claims, observed: &Observed) {
    for (uid, pod) in observed.pods.iter().filter(|(_, pod)| !pod.is_over()) {
        if let Some((demand, found)) = assigned(pod) {
            claims.allocator.adopt(uid, demand, rank(pod), found);
        }
    }
}

/// Some releases list the pod pool as each member's own, so a set is exclusive only if it is as large as the
/// container's request.
fn assigned(pod: &Pod) -> Option<(Demand, Found)> {
    let (assignment, spec) = (pod.assignment.as_ref()?, pod.spec.as_ref()?);
    let cpus = Some(assignment.all_cpus()).filter(|cpus| !cpus.is_empty())?;
    let exclusive: BTreeMap<String, CpuSet> = (spec.facts.containers.iter().zip(&spec.size().containers))
        .filter_map(|(container, size)| {
            let cpus = &assignment.container(&container.name)?.cpus;
            let is_exclusive = !cpus.is_empty() && size.cpu_request == Some(u64::from(cpus.count()) * 1000);
            is_exclusive.then(|| (container.name.clone(), cpus.clone()))
        })
        .collect();
    let demand = Demand {
        budget: Some(cpus.count()),
        exclusive: exclusive.iter().map(|(name, cpus)| (name.clone(), cpus.count())).collect(),
        memory_bytes: spec.facts.requests(spec.size()).memory_bytes,
        hugepages: spec.limits.pod.hugepages.clone(),
        memory_nodes: assignment.all_mems(),
        ..Demand::default()
    };
    Some((demand, Found { cpus, exclusive, mems: assignment.all_mems(), ..Found::default() }))
}
