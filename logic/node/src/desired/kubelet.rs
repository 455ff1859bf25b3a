//! The values that the kubelet's own managers chose, as PodResources lists them.

use numapod_topology::CpuSet;

use super::values::{Desired, Quota, Source};
use crate::cpusets::within;
use crate::event::{Assignment, ContainerAssignment};
use crate::observed::{Container, PodEntry, Tree};

fn listed<'a>(entry: &PodEntry<'a>, container: &Container) -> Option<(&'a Assignment, &'a ContainerAssignment)> {
    let assignment = entry.pod.assignment.as_deref()?;
    Some((assignment, assignment.container(container.name.as_ref()?)?))
}

/// The static policy sets cpusets on containers alone, and leaves pause containers on every CPU.
pub(super) fn follow_cpu_manager(desired: &mut Desired, tree: &Tree, entry: &PodEntry) {
    // The kubelet lifts quotas too, and a pod that it has not listed yet may be one of those.
    if entry.pod.assignment.as_ref().is_none_or(|assignment| !assignment.all_cpus().is_empty()) {
        desired.edit(entry.own()).quota = Quota::Either;
    }
    for (index, container) in entry.containers() {
        let Some((assignment, listed)) = listed(entry, container).filter(|_| !entry.pod.is_ending()) else {
            desired.edit(index).quota = Quota::Either;
            continue;
        };
        let (cpus, source) = match assignment.pool() {
            _ if !listed.cpus.is_empty() => (listed.cpus.clone(), Source::Kubelet),
            pool if !pool.is_empty() => (pool, Source::Kubelet),
            _ => (off_exclusive_cpus(&container.cgroup.state.cpus, desired, tree), Source::KubeletPool),
        };
        let values = desired.edit(index);
        (values.cpus, values.cpus_source, values.is_pinned) = (Some(cpus), source, !listed.cpus.is_empty());
        if values.is_pinned {
            values.quota = Quota::Either;
        }
    }
}

/// PodResources hides what init containers hold, so all that is certain of the shared pool is what it excludes.
fn off_exclusive_cpus(cpus: &CpuSet, desired: &Desired, tree: &Tree) -> CpuSet {
    let allowed = within(cpus, tree.online());
    if allowed.is_disjoint(&desired.held) { cpus.clone() } else { within(&allowed, &desired.node_pool) }
}

/// Where the kubelet's Memory Manager is on, the `cpuset.mems` of containers is its own.
pub(super) fn follow_memory_manager(desired: &mut Desired, entry: &PodEntry) {
    for (index, container) in entry.containers() {
        let mems = match listed(entry, container) {
            Some((_, listed)) if !listed.mems.is_empty() => Some(&listed.mems),
            Some((assignment, _)) if !assignment.mems.is_empty() => Some(&assignment.mems),
            Some(_) => continue,
            None => None,
        };
        let values = desired.edit(index);
        (values.mems, values.mems_source) = (mems.cloned(), Source::Kubelet);
    }
}
