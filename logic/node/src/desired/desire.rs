//! Divides the machine, and gives each pod's cgroups their values by who placed it.

use numapod_cgroupv2::{CgroupId, CpuMax, Partition, PartitionType, QosClass};
use numapod_planner::Claim;
use numapod_topology::CpuSet;

use super::kubelet::{follow_cpu_manager, follow_memory_manager};
use super::placed::{Terms, place};
use super::values::{Desired, PodValues, Quota, Values};
use crate::claims::{Claims, Placer};
use crate::cpusets::within;
use crate::observed::{Observed, Pod, PodEntry, Tree, is_unset, quota_for};
use crate::settings::{self, Isolation, Mode, Repair, Settings};

pub(crate) fn desire(tree: &Tree, claims: &Claims, settings: &Settings) -> Desired {
    let mut desired = divide(tree, claims, settings);
    let terms = Terms {
        quota: match settings.quota {
            _ if settings.mode == Mode::Audit => Quota::Either,
            settings::Quota::Lift => Quota::Lifted,
            settings::Quota::Keep => Quota::Limit,
        },
        partitions: has_partitions(tree.observed, claims, settings),
    };
    let burstable_held = held_by(tree.observed, claims, |pod| pod.class() == Some(QosClass::Burstable));
    for (index, entry) in tree.pods.iter().enumerate() {
        let placement = claims.in_force(entry.uid, entry.pod).and_then(|claim| claim.placement.as_ref());
        let inherits_pool = match entry.pod.class() {
            Some(QosClass::BestEffort) => true,
            Some(QosClass::Burstable) => burstable_held.is_empty(),
            None => false,
        };
        note_limits(&mut desired, tree, entry, placement.is_some() && claims.placer != Placer::Kubelet);
        match (claims.placer, placement) {
            _ if entry.pod.is_over() => abandon(&mut desired, entry),
            (Placer::Kubelet, _) => follow_cpu_manager(&mut desired, tree, entry),
            (_, Some(_)) if claims.orphans.contains(entry.uid) => keep_orphan(&mut desired, tree, index),
            (_, Some(placement)) => place(&mut desired, tree, entry, placement, claims.bound.get(entry.uid), terms),
            (_, None) if inherits_pool => {}
            (_, None) => confine(&mut desired, tree, entry.own(), &CpuSet::new()),
        }
        if let Some(shrinks) = claims.shrinks.get(entry.uid) {
            for (index, container) in entry.containers() {
                desired.edit(index).shrink = container.name.as_ref().and_then(|name| shrinks.get(name)).cloned();
            }
        }
        if tree.observed.kubelet.manages_memory && !entry.pod.is_over() {
            follow_memory_manager(&mut desired, entry);
        }
    }
    for index in tree.parents() {
        match &tree.cgroup(index).id {
            CgroupId::Qos(_) if claims.placer == Placer::Kubelet => {}
            CgroupId::Qos(QosClass::Burstable) => confine(&mut desired, tree, index, &burstable_held),
            CgroupId::Qos(QosClass::BestEffort) => confine(&mut desired, tree, index, &CpuSet::new()),
            // The kubelet writes the root's sets itself.
            _ => {}
        }
    }
    list_partitions_above(&mut desired, tree);
    if settings.mode == Mode::Audit {
        keep_partitions(&mut desired, tree);
    }
    desired
}

fn divide(tree: &Tree, claims: &Claims, settings: &Settings) -> Desired {
    let pod = |entry: &PodEntry| {
        let held = claims.in_force(entry.uid, entry.pod).map(Claim::held).unwrap_or_default();
        let is_excluded = entry.pod.facts().is_none_or(|facts| settings.rules.namespaces.excludes(&facts.namespace));
        let is_own = settings.is_own_pod(entry.uid);
        let is_chosen = !held.is_empty() || is_own || (settings.repair == Repair::All && !is_excluded);
        PodValues { held, is_repaired: is_chosen && settings.mode == Mode::Enforce }
    };
    let pods: Vec<PodValues> = tree.pods.iter().map(pod).collect();
    let held = held_by(tree.observed, claims, |pod| pod.cgroup.is_some());
    let is_divided = claims.placer == Placer::Numapod || !held.is_empty();
    Desired {
        node_pool: if is_divided { claims.allocator.node_pool_beside(&held) } else { tree.online().clone() },
        held,
        pods,
        cgroups: tree.entries.iter().map(|entry| Values::undoing(entry.cgroup).map(Box::new)).collect(),
        none: Values::default(),
    }
}

/// Over the whole node, as the tree may be only a part of it.
fn held_by(observed: &Observed, claims: &Claims, counts: impl Fn(&Pod) -> bool) -> CpuSet {
    let pods = observed.pods.iter().filter(|(_, pod)| counts(pod));
    pods.filter_map(|(uid, pod)| claims.in_force(uid, pod)).fold(CpuSet::new(), |all, claim| &all | &claim.held())
}

pub(crate) fn has_partitions(observed: &Observed, claims: &Claims, settings: &Settings) -> bool {
    claims.placer == Placer::Numapod
        && settings.isolation == Isolation::Partition
        && partition_obstacle(observed, claims).is_none()
}

/// Why `isolation: partition` cannot be had on this node.
pub(crate) fn partition_obstacle(observed: &Observed, claims: &Claims) -> Option<&'static str> {
    if observed.root().is_some_and(|root| root.state.partition == Partition::Unsupported) {
        return Some("the kernel has no remote partitions, which came with Linux 6.7");
    }
    (claims.reserved.len() < 2).then_some("the whole host could be left with one CPU: set reservedCpus to at least two")
}

/// Keeps a cgroup on the node pool and on `own`, and within any cpuset that another component gave it.
fn confine(desired: &mut Desired, tree: &Tree, index: usize, own: &CpuSet) {
    let online = tree.online();
    let foreign = tree.cgroup(index).foreign_cpuset(online);
    let open = &desired.node_pool | &(&foreign_isolated_cpus(tree, index) - &desired.held);
    let is_clear = within(&foreign, online).is_subset(&open);
    if is_clear && (foreign.is_empty() || own.is_empty()) {
        return;
    }
    let cpus = &within(&foreign, &open) | own;
    desired.edit(index).cpus = Some(if is_unset(&cpus, online) { CpuSet::new() } else { cpus });
}

/// The `isolcpus` CPUs that others have pinned this cgroup to, or one below it. They are in no pool, and must stay.
fn foreign_isolated_cpus(tree: &Tree, index: usize) -> CpuSet {
    let isolated = tree.observed.machine.isolated();
    if isolated.is_empty() {
        return CpuSet::new();
    }
    let sets = tree.subtree(index).map(|below| tree.cgroup(below).foreign_cpuset(tree.online()));
    &sets.fold(CpuSet::new(), |all, cpus| &all | &cpus) & isolated
}

/// Its cgroup is about to go, and only a partition on it could still matter.
fn abandon(desired: &mut Desired, entry: &PodEntry) {
    for index in entry.cgroups.clone() {
        *desired.edit(index) = Values { quota: Quota::Either, ..Values::default() };
    }
}

/// Nothing says which of its containers are exclusive, so they stay as they are.
fn keep_orphan(desired: &mut Desired, tree: &Tree, pod: usize) {
    let entry = &tree.pods[pod];
    for index in entry.cgroups.clone() {
        let record = tree.cgroup(index).record.as_deref().cloned().unwrap_or_default();
        // A CPU that was offline when it was adopted is not its own when it returns.
        let (exclusive, given) = (&record.exclusive & &desired.pods[pod].held, record.given);
        let partition = if exclusive.is_empty() { PartitionType::Member } else { tree.cgroup(index).own_partition() };
        // It needs its quota back if it has to leave CPUs that turn out to be another pod's.
        let (quota, limit) = (Quota::Either, desired.of(index).limit);
        *desired.edit(index) = Values { exclusive, partition, given, quota, limit, ..Values::default() };
    }
    // Its part of the node pool shrinks with the pool.
    let cpus = within(&tree.cgroup(entry.own()).state.cpus, &(&desired.node_pool | &desired.pods[pod].held));
    desired.edit(entry.own()).cpus = Some(if is_unset(&cpus, tree.online()) { CpuSet::new() } else { cpus });
}

/// Notes the quota that each cgroup would have without numapod, from the pod's present size.
fn note_limits(desired: &mut Desired, tree: &Tree, entry: &PodEntry, is_placed: bool) {
    let observed = tree.observed;
    for index in entry.cgroups.clone() {
        let (cgroup, container) = (tree.cgroup(index), tree.entries[index].container);
        let lifted = cgroup.record.as_ref().filter(|record| record.quota);
        if !is_placed && lifted.is_none() {
            continue;
        }
        let with_period = |quota_us| CpuMax { quota_us, ..cgroup.state.cpu_max };
        let by_runtime = container.map(|it| &it.resources).filter(|it| it.cpu_shares.is_some()).map(|it| it.cpu_max);
        let by_spec = entry.pod.cpu_limit_millis(container.and_then(|it| it.index));
        let by_spec = by_spec.filter(|_| container.is_none_or(|it| it.index.is_some()));
        let recorded = lifted.and_then(|record| record.quota_before_us);
        let sets_quota =
            recorded.is_some() || cgroup.state.cpu_max.quota_us.is_some() || observed.conversion.sets_quota();
        let by_spec = by_spec.map(|millis| quota_for(&cgroup.state, millis.filter(|_| sets_quota)));
        // The runtime knows of other plugins' changes, but hears of a new size last.
        let is_runtime_current = observed.runtime == Some(true) && !entry.pod.is_resizing();
        let known = if is_runtime_current { by_runtime.or(by_spec) } else { by_spec.or(by_runtime) };
        // A pod that the API server does not list will never have a size to go by.
        let given_up = observed.pods_listed.then_some(with_period(None));
        desired.edit(index).limit = known.or(recorded.map(|us| with_period(Some(us)))).or(given_up);
    }
}

/// A partition's CPUs must be listed as exclusive on every cgroup above it.
fn list_partitions_above(desired: &mut Desired, tree: &Tree) {
    for index in (0..tree.entries.len()).rev() {
        if let Some(parent) = tree.entries[index].parent.filter(|_| !desired.of(index).exclusive.is_empty()) {
            let cpus = desired.of(index).exclusive.clone();
            desired.edit(parent).exclusive |= &cpus;
        }
    }
}

/// An audit takes the partitions that it finds for intended, whatever `isolation` says.
fn keep_partitions(desired: &mut Desired, tree: &Tree) {
    for (index, entry) in tree.entries.iter().enumerate() {
        if let Some(record) = &entry.cgroup.record {
            let values = desired.edit(index);
            (values.exclusive, values.partition) = (record.exclusive.clone(), entry.cgroup.own_partition());
        }
    }
}
