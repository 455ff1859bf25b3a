//! Tries one write on the model of effective cpusets.
//!
//! It is safe if, for everything that it moves:
//! - no CPU is lost that it has and will have in the end;
//! - no CPU is gained that is another pod's, or that of an exclusive container beside it;
//! - an exclusive container is put only on CPUs that all others have left;
//! - a container is not left outside its pod's cpuset because partitions have all of that;
//! - a cgroup whose quota numapod lifted gets no more CPUs than its limit.
//!
//! That must hold with the partitions and without, as the kernel may invalidate one at any time, and whichever of the
//! calls on their way lands next.

use numapod_cgroupv2::{CpuMax, File, Setting};
use numapod_topology::CpuSet;

use super::list::List;
use crate::cpusets::{Counting, Cpusets, View, within};
use crate::observed::{PodEntry, is_unset};

/// What a safe write does.
#[derive(Default)]
pub(super) struct Outcome {
    /// Something can run where it could not before.
    pub widens: bool,
    /// The CPUs that others must have left by then, by the cgroup that they are for.
    pub pins: Vec<(usize, CpuSet)>,
    /// The quotas that must be back first, by cgroup.
    pub quotas: Vec<(usize, CpuMax)>,
    /// It is harmless only as long as a partition keeps something on others' CPUs anyway.
    pub counts_on_partition: bool,
}

/// A cgroup in one view, before the write.
struct Before {
    index: usize,
    view: View,
    runs_on: CpuSet,
    /// What it has only for want of any CPU of its own in its parent is not worth keeping.
    chosen: CpuSet,
    listed: CpuSet,
    /// Where it really runs, if this view leaves out the partitions.
    in_partitions: CpuSet,
    is_outside_pod: bool,
}

/// `None` if the write is not safe.
pub(super) fn try_write(list: &mut List, index: usize, setting: &Setting) -> Option<Outcome> {
    let (tree, moved) = (list.tree, moved(list, index, setting));
    let mut outcome = try_from(list, before(list, moved.iter().copied(), setting), index, setting)?;
    // A call may have landed since the files were read. What the write then takes away, the answer soon brings back.
    for called in moved.iter().copied().chain(tree.ancestors(index).filter(|above| !moved.contains(above))) {
        let Some(landed) = tree.cgroup(called).cpus_after_call() else { continue };
        let undo = list.cpusets.set(called, Setting::Cpus(landed.clone()));
        let is_below = |&it: &usize| it == called || tree.ancestors(it).any(|above| above == called);
        let before = before(list, moved.iter().copied().filter(is_below), setting);
        let before = before.into_iter().map(|it| Before { chosen: CpuSet::new(), ..it }).collect();
        let after_call = try_from(list, before, index, setting);
        list.cpusets.set(called, undo);
        outcome.quotas.extend(after_call?.quotas);
    }
    Some(outcome)
}

fn try_from(list: &mut List, before: Vec<Before>, index: usize, setting: &Setting) -> Option<Outcome> {
    let was_on_own = is_only_on_own(list, index);
    let bounded = list.tree.subtree(index).skip(1).map(|below| (below, bounding_calls(list, below)));
    let bounded = Vec::from_iter(bounded.filter(|&(_, count)| count > 0));
    let undo = list.cpusets.set(index, setting.clone());
    let mut outcome = Outcome::default();
    // It may have listed its CPUs all along, as part of the node pool.
    if !was_on_own && is_only_on_own(list, index) {
        outcome.pins.push((index, listed(list, index)));
    }
    let is_safe = bounded.into_iter().all(|(below, count)| bounding_calls(list, below) >= count)
        && before.iter().all(|before| is_safe(list, index, before, &mut outcome));
    list.cpusets.set(index, undo);
    is_safe.then_some(outcome)
}

/// Every cgroup that the write can move.
fn moved(list: &List, index: usize, setting: &Setting) -> Vec<usize> {
    // The CPUs that a partition gives up go to whoever lists them, and one that it leaves with none gets its parent's.
    let is_partition =
        setting.makes_partition() || (!matches!(setting, Setting::Cpus(_)) && list.cpusets.partition(index).is_some());
    if is_partition { (0..list.tree.entries.len()).collect() } else { list.tree.subtree(index).collect() }
}

/// Each of these cgroups, in each view that differs for it.
fn before(list: &List, moved: impl IntoIterator<Item = usize>, setting: &Setting) -> Vec<Before> {
    let (tree, cpusets, is_cpus) = (list.tree, &list.cpusets, matches!(setting, Setting::Cpus(_)));
    let partitions: &[bool] = if is_cpus && cpusets.has_partitions() { &[true, false] } else { &[true] };
    let may_have_call = |index| tree.cgroup(index).unit.in_flight.is_some() || tree.may_have_earlier_call(index);
    let mut before = Vec::new();
    for index in moved.into_iter().filter(|&it| tree.pod_of(it).is_some_and(|entry| !entry.pod.is_over())) {
        let is_outside_pod = is_outside_pod(list, cpusets, index);
        let is_called = std::iter::once(index).chain(tree.ancestors(index)).any(may_have_call);
        for counting in [Counting::FilesOnly].into_iter().chain(is_called.then_some(Counting::CallsInFlight)) {
            for view in partitions.iter().map(|&has_partitions| View { has_partitions, counting }) {
                let runs_on = cpusets.seen(index, view);
                let (chosen, listed) = (&runs_on & &cpusets.allowed(index), listed(list, index));
                let in_partitions = if view.has_partitions { CpuSet::new() } else { cpusets.effective(index) };
                before.push(Before { index, view, runs_on, chosen, listed, in_partitions, is_outside_pod });
            }
        }
    }
    before
}

fn is_safe(list: &List, written: usize, before: &Before, outcome: &mut Outcome) -> bool {
    let Before { index, view, .. } = *before;
    if !before.is_outside_pod
        && is_outside_pod(list, &list.cpusets, index)
        && !is_outside_pod(list, &list.target, index)
    {
        return false;
    }
    let has = list.cpusets.seen(index, view);
    let target = list.target.seen(index, View { counting: Counting::FilesOnly, ..view });
    let gained = &has - &before.runs_on;
    // With no CPU of its own it also gets those of any partition that ends, which raises no event.
    let is_set_loose = !before.chosen.is_empty() && has.is_disjoint(&list.cpusets.allowed(index));
    if (is_set_loose || !gained.is_empty()) && is_lifted(list, written, index) {
        // Until its limit is known, only its cpuset bounds it.
        let Some(limit) = list.desired.of(index).limit else { return false };
        let is_needed = limit.quota_us.is_some() && (is_set_loose || !limit.covers(has.count()));
        outcome.quotas.extend(is_needed.then_some((index, limit)));
    }
    if view.counting == Counting::FilesOnly {
        outcome.widens |= !gained.is_empty();
    }
    let is_allowed = |cpus: &CpuSet| cpus.is_subset(&target) || may_gain(list, index, &(cpus - &target));
    // It does no new harm to keep, if its partition ends, the CPUs that it runs on now.
    outcome.counts_on_partition |= !is_allowed(&(&gained & &before.in_partitions));
    let gained = &gained - &before.in_partitions;
    let is_listed = listed(list, index);
    let pinned = &(&is_listed - &before.listed) | &(&is_listed & &gained);
    if !pinned.is_empty() {
        outcome.pins.push((index, pinned));
    }
    if view.counting == Counting::FilesOnly && !(&before.chosen & &target).is_subset(&has) {
        return false;
    }
    is_allowed(&gained)
}

/// Whether partitions have all its pod's CPUs, and it is none of them. It then gets each CPU that any partition gives up,
/// so two such pods would each keep the other's partition from shrinking.
fn is_outside_pod(list: &List, cpusets: &Cpusets, index: usize) -> bool {
    let view = View { has_partitions: true, counting: Counting::FilesOnly };
    let pod = list.tree.entries[index].parent.filter(|_| cpusets.has_partitions() && runs_program(list, index));
    pod.is_some_and(|pod| {
        cpusets.partition(index).is_none() && !cpusets.is_bounded_by(pod, &cpusets.allowed(pod), view)
    })
}

/// Those of an exclusive container's own CPUs that its file lists.
fn listed(list: &List, index: usize) -> CpuSet {
    let (values, cpus) = (list.desired.of(index), list.cpusets.cpus(index));
    let is_pinned = values.is_pinned && !is_unset(cpus, list.tree.online());
    values.cpus.as_ref().filter(|_| is_pinned).map(|own| own & cpus).unwrap_or_default()
}

fn is_only_on_own(list: &List, index: usize) -> bool {
    list.cpusets.allowed(index) == listed(list, index)
}

/// On its way, a cgroup may pass through the node pool and its own pod's CPUs.
fn may_gain(list: &List, index: usize, cpus: &CpuSet) -> bool {
    let Some(pod) = list.tree.entries[index].pod else { return true };
    let mut open = &list.desired.node_pool | &list.desired.pods[pod].held;
    if must_keep_off_siblings(list, index) {
        let siblings = list.tree.pods[pod].cgroups.clone().map(|other| list.desired.of(other));
        siblings.filter(|values| values.is_pinned).flat_map(|values| &values.cpus).for_each(|cpus| open -= cpus);
    }
    cpus.is_subset(&open)
}

/// Exclusive containers of one pod are pinned one after the other.
fn must_keep_off_siblings(list: &List, index: usize) -> bool {
    runs_program(list, index) && !list.desired.of(index).is_pinned
}

/// The pause container does nothing.
fn runs_program(list: &List, index: usize) -> bool {
    list.tree.entries[index].container.is_some_and(|it| it.index.is_some() && it.cgroup.state.populated)
}

fn is_lifted(list: &List, written: usize, index: usize) -> bool {
    let cgroup = list.tree.cgroup(index);
    cgroup.records(|record| record.quota)
        && (list.quota(index).quota_us.is_none()
            || cgroup.unit.is_lifting_quota()
            || (is_too_high(list, index) && !may_hold_up_start(list, written)))
}

/// A late call or watch can put an older size's quota over the kubelet's, which is mended a moment after the resize.
/// A widening waits for that, unless anything in its pod has CPUs to leave.
fn is_too_high(list: &List, index: usize) -> bool {
    let (quota, cgroup) = (list.quota(index), list.tree.cgroup(index));
    let is_own = cgroup.unit.acknowledged(File::CpuMax) == Some(&Setting::CpuMax(quota))
        || cgroup.records(|record| record.quota_before_us == quota.quota_us);
    let limit = list.desired.of(index).limit.and_then(|limit| limit.quota_us);
    let mut changes = list.diff.of(index..index + 1).iter().filter(|it| it.setting.file() == File::CpuMax);
    let keeps_its_cpus = |other: usize| {
        within(&list.tree.cgroup(other).state.cpus, list.tree.online()).is_subset(&list.target.allowed(other))
    };
    is_own
        && limit.is_some_and(|limit| quota.quota_us > Some(limit))
        && changes.any(|it| it.is_due || it.is_due_soon)
        && list.tree.pod_of(index).is_some_and(|entry| entry.cgroups.clone().all(keeps_its_cpus))
}

/// Whether a container that is about to start may need a write to this cgroup. With partitions, it may need any.
fn may_hold_up_start(list: &List, written: usize) -> bool {
    if list.cpusets.has_partitions() || list.target.has_partitions() {
        return list.tree.pods.iter().any(|entry| entry.pod.has_starting_container());
    }
    list.tree.subtree(written).any(|index| list.tree.is_in_starting_pod(index))
}

/// Of the cpusets that may come in a call which lifts its quota, how many would bound it. A killed agent's call may bring
/// any that the record lists.
fn bounding_calls(list: &List, index: usize) -> usize {
    let (cgroup, view) = (list.tree.cgroup(index), View { has_partitions: false, counting: Counting::FilesOnly });
    let own = cgroup.unit.cpus_in_flight().filter(|_| cgroup.unit.is_lifting_quota());
    let earlier = cgroup.record.iter().filter(|record| record.quota && list.tree.may_have_earlier_call(index));
    let cpusets = own.into_iter().chain(earlier.flat_map(|record| &record.cpus));
    cpusets.filter(|cpus| list.cpusets.is_bounded_by(index, cpus, view)).count()
}

/// Whether all who have no place on these CPUs of a pod have left them, for good.
pub(super) fn is_clear(list: &List, index: usize, cpus: &CpuSet, counting: Counting) -> bool {
    let is_call_off = |other: usize| list.cpusets.reach_of_call(other).is_none_or(|reach| reach.is_disjoint(cpus));
    let is_off = |other: usize| list.cpusets.reach(other, counting).is_disjoint(cpus) && is_call_off(other);
    let is_partition_off = |other: usize| list.cpusets.partition(other).is_none_or(|own| own.is_disjoint(cpus));
    let own = list.tree.entries[index].pod;
    let is_pod_off = |(pod, entry): (usize, &PodEntry)| {
        if Some(pod) != own {
            let has_left = || is_off(entry.own()) && entry.containers().all(|(other, _)| is_call_off(other));
            // A partition keeps its CPUs even when nothing runs in it.
            return (entry.pod.is_over() || has_left()) && entry.cgroups.clone().all(is_partition_off);
        }
        // An init container may have its place on them.
        let must_leave = |&other: &usize| {
            must_keep_off_siblings(list, other) && list.target.without_partitions(other).is_disjoint(cpus)
        };
        entry.cgroups.clone().filter(must_leave).all(is_off)
    };
    // A QoS cgroup may have pods that are not known yet.
    let must_leave = |&qos: &usize| list.target.without_partitions(qos).is_disjoint(cpus);
    cpus.is_empty()
        || (list.tree.parents().filter(must_leave).all(is_off) && list.tree.pods.iter().enumerate().all(is_pod_off))
}

/// Whether the kernel takes this list of exclusive CPUs, and every partition stays valid.
pub(super) fn is_valid_list(list: &List, index: usize, cpus: &CpuSet) -> bool {
    let (tree, cpusets) = (list.tree, &list.cpusets);
    let (added, removed) = (cpus - cpusets.exclusive(index), cpusets.exclusive(index) - cpus);
    let parent = tree.entries[index].parent;
    let children = |of: usize| tree.subtree(of).filter(move |&other| tree.entries[other].parent == Some(of));
    let fits_above = |parent: usize| {
        added.is_subset(cpusets.exclusive(parent))
            && children(parent).all(|it| cpusets.exclusive(it).is_disjoint(&added))
    };
    (added.is_empty() || parent.is_none_or(fits_above))
        && children(index).all(|child| cpusets.exclusive(child).is_disjoint(&removed))
        && !(cpus.is_empty() && cpusets.partition(index).is_some())
}

/// Whether it has all its CPUs listed, and no partition above or below it.
pub(super) fn may_become_partition(list: &List, index: usize) -> bool {
    let (tree, cpusets, cpus) = (list.tree, &list.cpusets, list.cpusets.exclusive(index));
    let mut relatives = tree.ancestors(index).filter(|&it| tree.entries[it].pod.is_some()).chain(tree.subtree(index));
    cpus == list.target.exclusive(index)
        && cpusets.cpus(index) == list.target.cpus(index)
        && tree.ancestors(index).all(|above| cpus.is_subset(cpusets.exclusive(above)))
        && relatives.all(|other| cpusets.partition(other).is_none())
}
