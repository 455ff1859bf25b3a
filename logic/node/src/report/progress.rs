//! How far each placement is in force, going by the kernel's files and systemd's answers, never by what was written.

use std::collections::BTreeMap;
use std::sync::Arc;

use numapod_cgroupv2::File;
use numapod_topology::CpuSet;

use crate::claims::{Claims, Placer};
use crate::clock::Clock;
use crate::cpusets::{Counting, Cpusets};
use crate::desired::Desired;
use crate::diff::Diff;
use crate::effect::Write;
use crate::observed::{PodEntry, Tree};
use crate::snapshot::Finding;

/// What is kept of a cycle, for those who ask before the next one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    /// Of each pod that has CPUs to itself, and of any other that is about to start and has yet to leave theirs.
    pub progress: BTreeMap<Arc<str>, Progress>,
    pub findings: Vec<Finding>,
    pub is_checking: bool,
    /// No cgroup of a running pod has a record, or a change that is numapod's to make.
    pub is_untouched: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The kernel shows it on its CPUs and alone there, and a reload would not change that.
    Acknowledged,
    /// The kernel shows it, and systemd has yet to answer for it or its neighbours.
    Applied,
    /// Writes or calls to systemd are on their way.
    UnderWay,
    Pending,
    Failed(String),
}

impl Progress {
    pub(crate) fn is_applied(&self) -> bool {
        matches!(self, Self::Acknowledged | Self::Applied)
    }
}

pub(crate) fn outcome(
    tree: &Tree,
    claims: &Claims,
    desired: &Desired,
    diff: &Diff,
    writes: &[Write],
    clock: &Clock,
) -> Outcome {
    let is_busy = !writes.is_empty()
        || tree.awaits_earlier_calls()
        || tree.entries.iter().any(|entry| entry.cgroup.unit.in_flight.is_some());
    let progress =
        progress(tree, claims, desired, diff, if is_busy { Progress::UnderWay } else { Progress::Pending }, clock);
    let is_live = |index: usize| tree.pod_of(index).is_none_or(|entry| !entry.pod.is_over());
    let is_untouched = diff.changes.iter().all(|change| !change.is_ours)
        && (0..tree.entries.len()).all(|index| tree.cgroup(index).record.is_none() || !is_live(index));
    Outcome { progress, findings: diff.findings.clone(), is_checking: diff.is_checking, is_untouched }
}

/// `unfinished` is given for a pod whose files are not right yet.
pub(crate) fn progress(
    tree: &Tree,
    claims: &Claims,
    desired: &Desired,
    diff: &Diff,
    unfinished: Progress,
    clock: &Clock,
) -> BTreeMap<Arc<str>, Progress> {
    let cpusets = Cpusets::new(tree);
    let reachable = |counting| {
        let pods = tree.pods.iter().zip(&desired.pods).filter(|(entry, _)| !entry.pod.is_over());
        let pods = pods.filter(|_| claims.placer != Placer::Kubelet && !desired.held.is_empty());
        pods.fold(CpuSet::new(), |all, (entry, own)| &all | &(&cpusets.reach(entry.own(), counting) - &own.held))
    };
    let (now, at_reload) = (reachable(Counting::FilesOnly), reachable(Counting::Reload));
    let progress_of = |entry: &PodEntry, held: &CpuSet| {
        let changes =
            diff.of(entry.cgroups.clone()).iter().filter(|it| matches!(it.setting.file(), File::Cpus | File::Mems));
        let is_on_own = |index: usize| {
            let own = desired.of(index).cpus.as_ref().filter(|_| desired.of(index).is_pinned || index == entry.own());
            let is_in_force = |cpus: &CpuSet| index == entry.own() || *cpus == cpusets.effective(index);
            own.is_none_or(|cpus| (cpus & held).is_subset(&cpusets.without_partitions(index)) && is_in_force(cpus))
        };
        // A call that was made before the container existed can leave it with all of its pod's CPUs, or off its own.
        let may_be_crossed = entry.containers().filter(|(_, it)| it.is_starting()).any(|(index, _)| {
            let gained = &cpusets.reach(index, Counting::CallsInFlight) - &cpusets.reach(index, Counting::FilesOnly);
            !gained.is_disjoint(held) || (desired.of(index).is_pinned && !gained.is_empty())
        });
        // The reading that shows it overridden may be older than the writes for a container that is starting.
        let is_being_pinned = unfinished == Progress::UnderWay && entry.pod.has_starting_container();
        if let Some(error) =
            changes.clone().find_map(|change| change.error.clone()).or_else(|| entry.pod.missing_cgroup(clock))
        {
            Progress::Failed(error)
        } else if diff.overridden.iter().any(|index| entry.cgroups.contains(index)) {
            if is_being_pinned {
                return Progress::UnderWay;
            }
            Progress::Failed("a cgroup above the pod, or a partition, overrides its cpuset".into())
        } else if changes.count() > 0
            || may_be_crossed
            || !held.is_disjoint(&now)
            || !entry.cgroups.clone().all(is_on_own)
        {
            unfinished.clone()
        } else if entry.pod.missing_since.is_some() {
            Progress::Pending
        } else if held.is_disjoint(&at_reload)
            && !entry.cgroups.clone().chain(tree.ancestors(entry.own())).any(|it| tree.awaits_systemd(it))
        {
            Progress::Acknowledged
        } else {
            Progress::Applied
        }
    };
    let would_intrude = |entry: &PodEntry, held: &CpuSet| {
        let mut starting = entry.containers().filter(|(_, it)| it.is_starting());
        starting.any(|(index, _)| !(&cpusets.reach(index, Counting::CallsInFlight) - held).is_disjoint(&desired.held))
    };
    let of_pod = |entry: &PodEntry, held: &CpuSet| {
        if unfinished == Progress::UnderWay && would_intrude(entry, held) {
            return Some(Progress::UnderWay);
        }
        (!held.is_empty()).then(|| progress_of(entry, held))
    };
    let pods = tree.pods.iter().zip(&desired.pods);
    pods.filter_map(|(entry, own)| Some((entry.uid.clone(), of_pod(entry, &own.held)?))).collect()
}
