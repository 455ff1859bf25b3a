//! Puts into words what is wrong with a cgroup, or could not be judged.
//!
//! `CONTRIBUTING.md` has the steps for adding a kind of finding.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, File, Partition, Setting};
use numapod_topology::CpuSet;

use super::change::Inputs;
use super::retry::backoff;
use super::verdict::{APPLY_GRACE, KUBELET_GRACE, Verdict};
use crate::claims::Placer;
use crate::cpusets::Cpusets;
use crate::desired::Quota;
use crate::history::{CgroupHistory, Difference};
use crate::observed::{Container, PodEntry, Tree};
use crate::settings::Mode;
use crate::snapshot::{Finding, FindingKind};

/// A setting as its file shows it, with a word for an empty set.
pub(crate) fn shown(setting: &Setting) -> String {
    Some(setting.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "unset".into())
}

/// `values` are the file, what was expected, what was found, and the detail.
pub(crate) fn finding(tree: &Tree, index: usize, kind: FindingKind, values: [String; 4], since: Timestamp) -> Finding {
    let id = &tree.cgroup(index).id;
    let (namespace, pod) = match tree.pod_of(index).and_then(|entry| entry.pod.facts()) {
        Some(facts) => (facts.namespace.clone(), facts.name.clone()),
        None => (String::new(), id.to_string()),
    };
    let container = match (id, tree.entries[index].container.and_then(|container| container.name.clone())) {
        (_, Some(name)) => name,
        (CgroupId::Container(_, id), None) => id.chars().take(12).collect(),
        _ => String::new(),
    };
    let [file, expected, found, detail] = values;
    Finding { kind, namespace, pod, container, file, expected, found, detail, since }
}

pub(super) fn of_difference(
    tree: &Tree,
    index: usize,
    history: &CgroupHistory,
    difference: &Difference,
    verdict: Verdict,
) -> Option<Finding> {
    let (file, state) = (difference.desired.file(), &tree.cgroup(index).state);
    let (kind, detail) = match (&state.partition, &difference.failure, verdict) {
        (Partition::Invalid(reason), ..) if file == File::Partition => {
            let values = [file.to_string(), "root".into(), "root invalid".into(), reason.clone()];
            return Some(finding(tree, index, FindingKind::InvalidPartition, values, difference.since));
        }
        (_, Some(failure), _) => (FindingKind::WriteFailed, failure.error.clone()),
        (_, _, Verdict::Certain { is_shown: true }) if file != File::Record => match backoff(history, file) {
            Some(wait) => {
                (FindingKind::Contested, format!("another writer keeps changing it; repairs wait {} s", wait.as_secs()))
            }
            None => (FindingKind::Drift, String::new()),
        },
        (_, _, Verdict::NeedsSpec { is_overdue: true }) => (
            FindingKind::Unverified,
            "the API server has not confirmed the pod's size, so a resize cannot be ruled out".into(),
        ),
        (_, _, Verdict::Unverified(reason)) => (FindingKind::Unverified, reason.into()),
        _ => return None,
    };
    let values = [file.to_string(), shown(&difference.desired), shown(&difference.found), detail];
    Some(finding(tree, index, kind, values, difference.since))
}

/// Those that are about no single difference.
pub(super) fn of_pod(inputs: Inputs, pod: usize, findings: &mut Vec<Finding>) {
    let Inputs { tree, desired, settings, placer, clock } = inputs;
    let entry = &tree.pods[pod];
    let (own, held) = (tree.cgroup(entry.own()), &desired.pods[pod].held);
    let class = entry.pod.facts().and_then(|facts| facts.runtime_class.as_ref());
    let is_sandboxed = class.is_some_and(|class| settings.rules.is_sandboxed(class));
    if let Some(detail) = entry.pod.missing_cgroup(clock).filter(|_| !is_sandboxed) {
        let values = ["cgroup".into(), "one for each container".into(), "none".into(), detail];
        findings.push(finding(
            tree,
            entry.own(),
            FindingKind::Unverified,
            values,
            entry.pod.missing_since.unwrap_or(clock.now),
        ));
    }
    if settings.mode == Mode::Audit && placer == Placer::Nobody && !held.is_empty() {
        let detail = "an earlier mode: enforce placed it; mode: release undoes that".into();
        let values = [File::Cpus.to_string(), "unset".into(), shown(&own.state.get(File::Cpus)), detail];
        findings.push(finding(tree, entry.own(), FindingKind::LeftBehind, values, own.first_seen));
    }
    for index in entry.cgroups.clone().filter(|_| !entry.pod.is_over()) {
        let (cgroup, values) = (tree.cgroup(index), desired.of(index));
        let mut report = |kind, file: File, expected: &str, found: &str, detail: &str| {
            let values = [file.to_string(), expected.into(), found.into(), detail.into()];
            findings.push(finding(tree, index, kind, values, cgroup.first_seen));
        };
        if cgroup.records(|record| record.started_unpinned) {
            let detail = "its placement is required, but the runtime did not wait for numapod, as happens without NRI; \
                restart the container if its program pins threads as it starts";
            report(FindingKind::StartedUnpinned, File::Cpus, "set before the start", "set after it", detail);
        }
        let is_unknown = |it: &Container| it.is_found() && tree.observed.conversion.oom_group(it).is_none();
        if tree.observed.systemd.is_some() && !held.is_empty() && tree.entries[index].container.is_some_and(is_unknown)
        {
            let detail = "systemd may have turned the group kill off, and nothing tells whether it was asked for";
            report(FindingKind::Unverified, File::OomGroup, "what the runtime was asked for", "0", detail);
        }
        if cgroup.records(|record| record.quota) && values.quota == Quota::Limit && values.limit.is_none() {
            let detail = "numapod may have lifted this quota, and needs the API server to learn the pod's limit";
            report(FindingKind::Unverified, File::CpuMax, "the pod's limit", &cgroup.state.cpu_max.to_string(), detail);
        }
    }
}

/// Finds the running containers that can run on other pods' CPUs, and gives since when each pod has had one.
pub(super) fn intruders(
    inputs: Inputs,
    last: &BTreeMap<Arc<str>, Timestamp>,
    findings: &mut Vec<Finding>,
) -> BTreeMap<Arc<str>, Timestamp> {
    let Inputs { tree, desired, placer, clock, .. } = inputs;
    // Longer than the repair's own wait, so that what is mended in time is not reported twice.
    let grace = APPLY_GRACE + if placer == Placer::Kubelet { KUBELET_GRACE } else { SignedDuration::ZERO };
    let (cpusets, mut intruding) = (Cpusets::new(tree), BTreeMap::new());
    for (entry, own) in
        tree.pods.iter().zip(&desired.pods).filter(|(it, _)| !desired.held.is_empty() && !it.pod.is_over())
    {
        let foreign = &desired.held - &own.held;
        if cpusets.effective(entry.own()).is_disjoint(&foreign) {
            continue;
        }
        // The static policy leaves pause containers on every CPU.
        let counts = |index: usize| placer != Placer::Kubelet || desired.of(index).cpus.is_some();
        for (index, _) in entry.containers().filter(|&(index, it)| it.cgroup.state.populated && counts(index)) {
            let effective = cpusets.effective(index);
            let cpus = &effective & &foreign;
            if cpus.is_empty() {
                continue;
            }
            let since = *intruding.entry(entry.uid.clone()).or_insert(*last.get(entry.uid).unwrap_or(&clock.now));
            if clock.passed(since, grace) {
                let detail = format!("it can run on the CPUs of {}", holders(inputs, &cpus, entry));
                let values = ["cpuset.cpus.effective".into(), format!("none of {cpus}"), effective.to_string(), detail];
                findings.push(finding(tree, index, FindingKind::Intruder, values, since));
            }
        }
    }
    intruding
}

fn holders(Inputs { tree, desired, .. }: Inputs, cpus: &CpuSet, intruder: &PodEntry) -> String {
    let pods = tree.pods.iter().zip(&desired.pods);
    let mut holders = pods
        .filter(|(it, own)| it.uid != intruder.uid && !own.held.is_disjoint(cpus))
        .filter_map(|(it, _)| it.pod.facts());
    match (holders.next(), holders.next()) {
        (Some(first), None) => format!("{}/{}", first.namespace, first.name),
        (Some(first), Some(_)) => format!("{}/{} and others", first.namespace, first.name),
        (None, _) => "a pod whose spec is unknown".into(),
    }
}
