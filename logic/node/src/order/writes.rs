//! Makes the list: first the files, and with none left the calls.

use std::sync::Arc;

use numapod_cgroupv2::{File, PartitionType, Setting};

use super::check::try_write;
use super::limits::write_limits;
use super::list::{List, is_cpuset};
use super::steps::{Pass, step};
use crate::cpusets::{Counting, View};
use crate::desired::Desired;
use crate::diff::{Change, Diff};
use crate::effect::Write;
use crate::observed::Tree;

/// A CPU cannot be given away while a call lists it, so calls wait here, where they can still be changed.
const MAX_CALLS_IN_FLIGHT: usize = 8;

pub(crate) fn order(tree: &Tree, desired: &Desired, diff: &Diff) -> Vec<Write> {
    let mut list = List::new(tree, desired, diff);
    write_files(&mut list, &Vec::from_iter(by_pod(tree, diff)));
    for change in diff.changes.iter().filter(|it| it.is_due && it.setting.file() == File::Record) {
        if !list.is_done(change) {
            list.repair(change.index, change.setting.clone());
        }
    }
    if list.writes.is_empty() && !tree.awaits_earlier_calls() {
        make_calls(&mut list);
    }
    list.writes
}

/// Only the files of the pods that the runtime is holding, and those that take others off their CPUs.
pub(crate) fn order_awaited(tree: &Tree, desired: &Desired, diff: &Diff, awaited: &[Arc<str>]) -> Vec<Write> {
    let mut list = List::new(tree, desired, diff);
    let is_awaited = |changes: &&[Change]| tree.pod_of(changes[0].index).is_some_and(|it| awaited.contains(it.uid));
    let (own, mut others): (Vec<_>, Vec<_>) = by_pod(tree, diff).partition(is_awaited);
    write_files(&mut list, &own);
    let has_to_wait = own.iter().flat_map(|it| *it).any(|it| it.is_due && is_cpuset(it) && !list.is_done(it));
    if !has_to_wait && !awaited.iter().any(|uid| is_placed(tree, desired, uid)) {
        others = vec![diff.of(tree.parents())];
    }
    while take_steps(&mut list, &others, Pass::Narrowing) {
        write_files(&mut list, &own);
    }
    list.writes
}

/// The changes above the pods come first, as one group.
fn by_pod<'a>(tree: &Tree, diff: &'a Diff) -> impl Iterator<Item = &'a [Change]> {
    diff.changes.chunk_by(|a, b| tree.entries[a.index].pod == tree.entries[b.index].pod)
}

fn is_placed(tree: &Tree, desired: &Desired, uid: &Arc<str>) -> bool {
    tree.pods.binary_search_by_key(&uid, |entry| entry.uid).is_ok_and(|pod| !desired.pods[pod].held.is_empty())
}

fn write_files(list: &mut List, pods: &[&[Change]]) {
    // A pod's record names its CPUs before any of its containers is put on them.
    for change in pods.iter().flat_map(|changes| *changes).filter(|change| change.is_due) {
        let entry = &list.tree.entries[change.index];
        let Setting::Record(Some(record)) = &change.setting else { continue };
        let is_new = !record.given.is_empty() && !entry.cgroup.records(|it| it.given == record.given);
        if entry.container.is_none() && is_new && !list.is_done(change) {
            list.repair(change.index, change.setting.clone());
        }
    }
    while take_steps(list, pods, Pass::Files) {}
    pods.iter().for_each(|changes| write_limits(list, changes));
}

/// One step for each change that has a safe one. True if there was any.
fn take_steps(list: &mut List, pods: &[&[Change]], pass: Pass) -> bool {
    let mut has_moved = false;
    for change in pods.iter().flat_map(|changes| *changes).filter(|change| change.is_due && is_cpuset(change)) {
        if list.is_done(change) {
            continue;
        } else if change.is_placement {
            has_moved |= step(list, change, pass);
        } else {
            // The kubelet's sets are on containers alone, so they depend on no other write.
            list.repair(change.index, change.setting.clone());
        }
    }
    has_moved
}

/// A reload could give its parent an older cpuset, with no CPU of its own, just before a call lifts its quota.
fn awaits_parent(list: &List, index: usize) -> bool {
    let view = View { has_partitions: false, counting: Counting::Reload };
    list.quota(index).quota_us.is_none()
        && !list.cpusets.is_bounded_by(index, &list.cpusets.allowed(index), view)
        && list.tree.ancestors(index).any(|above| list.is_called(above) || list.needs_call(above))
}

/// While a container's call holds up its pod's new cpuset, the pod is not called with the old one. That could land after
/// the container has moved, and leave the two without a CPU in common.
fn awaits_container(list: &List, index: usize) -> bool {
    let is_changing = list.diff.of(index..index + 1).iter().any(|it| it.is_due && it.setting.file() == File::Cpus);
    let pod = list.tree.pod_of(index).filter(|entry| is_changing && entry.own() == index);
    pod.is_some_and(|entry| entry.containers().any(|(container, _)| list.is_called(container)))
}

fn make_calls(list: &mut List) {
    let (tree, desired, diff) = (list.tree, list.desired, list.diff);
    let in_flight = tree.entries.iter().filter(|entry| entry.cgroup.unit.in_flight.is_some()).count();
    let has_room = |list: &List| in_flight + list.planned_calls() < MAX_CALLS_IN_FLIGHT;
    let widening = || diff.changes.iter().filter(|it| it.is_due && it.is_placement && is_cpuset(it));
    // Placed pods and the QoS cgroups come first, as most depends on them.
    let is_urgent = |index: usize| tree.entries[index].pod.is_none_or(|pod| !desired.pods[pod].held.is_empty());
    for urgent in [true, false] {
        for change in widening().filter(|change| is_urgent(change.index) == urgent) {
            if has_room(list) {
                step(list, change, Pass::Calls);
            }
        }
        for index in (0..tree.entries.len()).filter(|&index| is_urgent(index) == urgent) {
            let is_needed = has_room(list) && !list.is_called(index) && list.needs_call(index);
            if is_needed && !awaits_parent(list, index) && !awaits_container(list, index) {
                list.call(index);
            }
        }
    }
    if in_flight == 0 && list.writes.is_empty() {
        break_deadlock(list, &Vec::from_iter(widening()));
    }
}

/// No step is safe and no call is on its way, so these changes would wait for good.
fn break_deadlock(list: &mut List, changes: &[&Change]) {
    let is_awaited = changes.iter().any(|change| list.tree.is_in_starting_pod(change.index));
    let is_overdue = changes.iter().any(|change| change.is_overdue);
    // Partitions can be in each other's way. To end one is safe unless an overdue step has set another cgroup loose.
    let end = Setting::Partition(PartitionType::Member);
    let partitions =
        changes.iter().filter(|it| it.setting.file() != File::Cpus && list.cpusets.partition(it.index).is_some());
    let mut partitions = Vec::from_iter(partitions.map(|change| change.index).filter(|_| is_awaited || is_overdue));
    // One whose pod has given up its CPUs keeps nobody off a running program.
    let is_in_use = |index: usize| {
        let held = list.tree.entries[index].pod.map(|pod| &list.desired.pods[pod].held);
        held.is_some_and(|held| !held.is_disjoint(list.cpusets.exclusive(index)))
    };
    partitions.sort_by_key(|&index| is_in_use(index));
    if let Some(&index) = partitions.iter().find(|&&index| try_write(list, index, &end).is_some()) {
        return list.write(index, end);
    }
    // Any change may be the one in the way of the overdue one.
    if !is_overdue || changes.iter().any(|change| step(list, change, Pass::SafeNow)) {
        return;
    }
    match partitions.first() {
        Some(&index) => list.write(index, end),
        None => drop(changes.iter().filter(|change| change.is_overdue).any(|change| step(list, change, Pass::Overdue))),
    }
}
