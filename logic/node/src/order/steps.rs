//! The next write toward a change of a cpuset or a partition: the value itself, or one on the way to it.

use numapod_cgroupv2::{File, PartitionType, Setting};
use numapod_topology::CpuSet;

use super::check::{Outcome, is_clear, is_valid_list, may_become_partition, try_write};
use super::list::List;
use crate::cpusets::{Counting, within};
use crate::diff::Change;
use crate::observed::{holds_cpus, or_unset};

/// Which steps may be taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    /// Only those that take a cgroup off CPUs.
    Narrowing,
    Files,
    Calls,
    /// Those too that only a reload, or the end of a partition, would make unsafe. systemd is not given a cpuset on
    /// another pod's CPUs, so a step that waits for it to have one waits for good.
    SafeNow,
    /// A neighbour that cannot be moved holds up a placement for a few seconds, and no longer.
    Overdue,
}

/// True if it added a write.
pub(super) fn step(list: &mut List, change: &Change, pass: Pass) -> bool {
    let index = change.index;
    if may_be_crossed(list, index) {
        return false;
    }
    for setting in candidates(list, change) {
        let Some(mut outcome) = try_write(list, index, &setting) else { continue };
        match &setting {
            Setting::Cpus(cpus) => outcome.widens |= !within_own(list, index, cpus),
            // The kernel refuses a partition on CPUs that a sibling has nothing else than.
            Setting::ExclusiveCpus(cpus) if list.tree.entries[index].pod.is_some() => {
                outcome.pins.push((index, cpus - list.cpusets.exclusive(index)));
            }
            _ => {}
        }
        let needs_call = outcome.widens && goes_through_systemd(list, change, &setting);
        let is_stuck = matches!(pass, Pass::SafeNow | Pass::Overdue);
        let looks_ahead = needs_call && !is_stuck;
        let counting = if looks_ahead { Counting::Reload } else { Counting::CallsInFlight };
        // A partition that ends leaves its CPUs in the same moment.
        let undo =
            (setting == Setting::Partition(PartitionType::Member)).then(|| list.cpusets.set(index, setting.clone()));
        let are_clear = outcome.pins.iter().all(|(of, cpus)| is_clear(list, *of, cpus, counting));
        undo.into_iter().for_each(|setting| drop(list.cpusets.set(index, setting)));
        // The partition may have ended by the time that a call lands.
        let is_safe_later = !(looks_ahead && outcome.counts_on_partition);
        if pass != Pass::Overdue && !(are_clear && is_safe_later) {
            continue;
        }
        return match pass {
            Pass::Narrowing if outcome.widens => false,
            _ if !outcome.quotas.is_empty() => pass != Pass::Calls && restore_quotas(list, outcome),
            _ if needs_call && (is_stuck || (pass == Pass::Calls && is_pod_acknowledged(list, index))) => {
                !list.is_called(index) && {
                    list.call_with(index, setting);
                    true
                }
            }
            _ if needs_call || pass == Pass::Calls => false,
            _ => {
                list.write(index, setting);
                true
            }
        };
    }
    false
}

/// Whether an earlier agent's call may yet change a container of its pod, which could then be left without a CPU in
/// common with the pod. systemd soon settles that. A program that is about to start on CPUs that its pod
/// already has is pinned without waiting.
fn may_be_crossed(list: &List, index: usize) -> bool {
    let tree = list.tree;
    tree.pod_of(index).is_some_and(|entry| entry.containers().any(|(other, _)| tree.may_have_earlier_call(other)))
        && !tree.entries[index].container.is_some_and(|it| it.is_starting())
}

/// In the order in which they are tried. Each is nearer to the desired value than the present one.
fn candidates(list: &List, change: &Change) -> Vec<Setting> {
    let (index, online) = (change.index, list.tree.online());
    match &change.setting {
        Setting::Cpus(cpus) => {
            let (has, wants) = (list.cpusets.allowed(index), list.target.allowed(index));
            let off_others = &has - &(&list.desired.held - &wants);
            // Without the CPUs that its pod's file lacks, it gains none when that file widens.
            let in_use = [list.cpusets.without_partitions(index), list.cpusets.effective(index)];
            let in_use = in_use.map(|runs_on| &has & &(&wants | &runs_on));
            let on_the_way = [off_others.clone(), &has | &wants, &has | &(&wants & &list.desired.node_pool)];
            // A call on its way may need a CPU that its pod is giving up.
            let own = list.tree.entries[index].pod.map(|pod| &off_others | &(&has & &list.desired.pods[pod].held));
            // One that partitions have pushed outside its cpuset may have to list where it runs, until they end.
            let runs_on = list.cpusets.effective(index);
            let is_outside = list.cpusets.has_partitions()
                && runs_on.is_disjoint(&has)
                && list.tree.entries[index].container.is_none();
            let outside = is_outside.then(|| &(&has | &wants) | &(&runs_on & &list.desired.node_pool));
            let on_the_way = on_the_way
                .into_iter()
                .chain(in_use)
                .chain(own)
                .chain(outside)
                .filter(|step| !step.is_empty() && *step != has && *step != wants);
            let mut steps: Vec<CpuSet> = on_the_way.map(|step| or_unset(&step, online)).collect();
            // Leaving others' CPUs is quick through the file, so it does not wait for a call that gains some too.
            let leaves_first = !wants.is_subset(&has) && steps.first().is_some_and(|it| within_own(list, index, it));
            steps.insert(usize::from(leaves_first), cpus.clone());
            steps.into_iter().map(Setting::Cpus).collect()
        }
        Setting::ExclusiveCpus(wants) => {
            let has = list.cpusets.exclusive(index);
            let steps = [wants.clone(), has & wants, has | wants].into_iter();
            let mut steps: Vec<_> =
                steps.filter(|it| it != has && is_valid_list(list, index, it)).map(Setting::ExclusiveCpus).collect();
            // A partition cannot be emptied, so one that keeps none of its CPUs ends for a moment.
            if has.is_disjoint(wants) && list.cpusets.partition(index).is_some() {
                steps.push(Setting::Partition(PartitionType::Member));
            }
            steps
        }
        setting if setting.makes_partition() && list.cpusets.partition(index).is_none() => {
            Vec::from_iter(may_become_partition(list, index).then(|| setting.clone()))
        }
        setting => vec![setting.clone()],
    }
}

fn within_own(list: &List, index: usize, cpus: &CpuSet) -> bool {
    within(cpus, list.tree.online()).is_subset(&list.cpusets.allowed(index))
}

fn goes_through_systemd(list: &List, change: &Change, setting: &Setting) -> bool {
    let (Setting::Cpus(cpus), index) = (setting, change.index) else { return false };
    let acknowledged = list.tree.cgroup(index).unit.acknowledged_cpus();
    // A program that is about to start cannot wait for systemd, and a repair only brings back what was there.
    list.tree.can_call(index)
        && !list.tree.is_in_starting_pod(index)
        && !change.is_drift
        && !must_leave_now(list, index)
        && !acknowledged.is_some_and(|value| holds_cpus(value, cpus, list.tree.online()) && !list.is_called(index))
}

/// A pod that has only others' CPUs cannot leave them by narrowing. It does not wait for an earlier agent's calls, as
/// one of those may bring the CPUs' holder.
fn must_leave_now(list: &List, index: usize) -> bool {
    let entry = &list.tree.entries[index];
    entry.container.is_none()
        && entry.pod.is_some_and(|pod| list.desired.pods[pod].held.is_empty())
        && list.cpusets.allowed(index).is_subset(&list.desired.held)
        && list.tree.awaits_earlier_calls()
}

/// A reload brings back all that systemd has at once, so it must have the earlier steps before it gets this one.
fn is_pod_acknowledged(list: &List, index: usize) -> bool {
    let below = list.tree.subtree(index).filter(|&other| other != index && list.tree.entries[index].pod.is_some());
    below.chain(list.tree.ancestors(index)).all(|other| !list.is_called(other) && !list.needs_call(other))
}

fn restore_quotas(list: &mut List, outcome: Outcome) -> bool {
    let may_write = |list: &List, index: usize| {
        let changes = list.diff.of(index..index + 1).iter();
        !list.is_called(index) && changes.filter(|it| it.setting.file() == File::CpuMax).all(|it| it.is_due)
    };
    let Some(&(index, quota)) = outcome.quotas.first().filter(|(index, _)| may_write(list, *index)) else {
        return false;
    };
    list.write(index, Setting::CpuMax(quota));
    true
}
