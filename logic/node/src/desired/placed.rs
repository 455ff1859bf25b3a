//! The values of a pod that numapod placed.

use numapod_cgroupv2::{CpuMax, PartitionType};
use numapod_planner::Placement;
use numapod_podspec::{Role, layout};
use numapod_topology::{CpuSet, NodeSet};

use super::values::{Desired, Quota};
use crate::observed::{Cgroup, PodEntry, Tree, is_offline, or_unset};

/// What the settings allow on this node.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// For a cgroup whose cpuset keeps it within its limit.
    pub quota: Quota,
    pub partitions: bool,
}

pub(super) fn place(
    desired: &mut Desired,
    tree: &Tree,
    entry: &PodEntry,
    placement: &Placement,
    bound: Option<&NodeSet>,
    terms: Terms,
) {
    let (Some(spec), online) = (&entry.pod.spec, tree.online()) else { return };
    let is_running = |index| entry.pod.is_running(index);
    let layout = layout(&spec.facts, spec.size(), placement, &tree.observed.machine, &desired.node_pool, is_running);
    // A partition cannot hold members of the node pool, so a pod with some has one for each exclusive container.
    // So does one whose sidecars would all stay on one CPU of their pool, for want of load balancing.
    let is_off = spec.intent.is_load_balancing_off;
    let partition = if is_off { PartitionType::Isolated } else { PartitionType::Root };
    let pool_needs_balancing = is_off && !placement.exclusive.is_empty() && placement.pool().len() > 1;
    let is_whole = layout.cpus.is_subset(&placement.cpus) && !pool_needs_balancing;
    let mems = |cgroup: &Cgroup| {
        let before = cgroup.record.as_ref().map_or(&cgroup.state.mems, |record| &record.mems_before);
        bound.unwrap_or(before).clone()
    };
    // A quota is lifted only where the cpuset alone keeps all that runs there within the limit.
    let bounds = |cgroup: &Cgroup, cpus: &CpuSet, limit: Option<CpuMax>| {
        limit.is_some_and(|limit| limit.covers(cpus.count())) && !is_offline(&cgroup.state.cpus, online)
    };
    for (index, container) in entry.containers() {
        let values = desired.edit(index);
        let Some((role, cpus)) = container.index.and_then(|index| layout.containers.get(index)) else {
            // One that is not named yet may be one that an earlier agent pinned.
            let record = container.cgroup.record.as_deref().cloned().unwrap_or_default();
            (values.cpus, values.mems, values.quota, values.given) = (None, None, Quota::Either, record.given);
            if terms.partitions && !is_whole && placement.exclusive.values().any(|cpus| *cpus == record.exclusive) {
                (values.exclusive, values.partition) = (record.exclusive, container.cgroup.own_partition());
            }
            continue;
        };
        values.cpus = Some(or_unset(cpus, online));
        values.mems = (!container.resources.sets_mems).then(|| mems(&container.cgroup));
        if *role == Role::Exclusive {
            values.is_pinned = true;
            values.given =
                container.name.as_ref().and_then(|name| placement.given.get(name)).cloned().unwrap_or_default();
            values.quota = if bounds(&container.cgroup, cpus, values.limit) { terms.quota } else { Quota::Limit };
            if terms.partitions && !is_whole {
                (values.exclusive, values.partition) = (cpus.clone(), partition);
            }
        }
    }
    let held = tree.entries[entry.own()].pod.map(|pod| desired.pods[pod].held.clone());
    let values = desired.edit(entry.own());
    (values.cpus, values.mems) = (Some(or_unset(&layout.cpus, online)), Some(mems(tree.cgroup(entry.own()))));
    values.given = held.into_iter().collect();
    let is_bounded = bounds(tree.cgroup(entry.own()), &layout.cpus, values.limit);
    // From 1.36 the kubelet takes the limit in the pod's status from this quota, and keeps the old one if there is none.
    if !placement.exclusive.is_empty() && is_bounded && spec.facts.status_shows_cpu_limit() {
        values.quota = terms.quota;
    }
    if terms.partitions && is_whole {
        (values.exclusive, values.partition) = (placement.cpus.clone(), partition);
    }
}
