//! Goes through every cgroup, and gathers the changes, the findings and the next history.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, File};

use super::change::{Basis, Change, Diff, Inputs, Unmet};
use super::cpusets::{compare_cpusets, overridden};
use super::findings::{finding, intruders, of_difference, of_pod, shown};
use super::limits::compare_limits;
use super::record::compare_record;
use super::retry::{carry_over, fail, may_try, note_writes};
use super::verdict::{APPLY_GRACE, Verdict, difference, is_certain_soon, verdict};
use crate::claims::Placer;
use crate::clock::Clock;
use crate::desired::{Desired, Quota};
use crate::effect::{Effect, PodRef, Probe};
use crate::history::{CgroupHistory, History};
use crate::observed::{Activity, Happening, Tree};
use crate::settings::{Mode, Settings};
use crate::snapshot::FindingKind;

/// How often a pod's spec is asked for while an answer is missing.
const CONFIRM_AGAIN: SignedDuration = SignedDuration::from_secs(2);
/// A parent's change raises no event on its children, so an effective set counts as wrong only if a reading this much
/// later still shows it.
const READ_AGAIN: SignedDuration = SignedDuration::from_secs(5);

pub(crate) fn diff(
    tree: &Tree,
    desired: &Desired,
    placer: Placer,
    activity: &Activity,
    mut history: History,
    settings: &Settings,
    clock: &Clock,
) -> (Diff, History) {
    let inputs = Inputs { tree, desired, placer, settings, clock };
    let (mut diff, mut last) =
        (Diff { may_call: settings.mode != Mode::Audit, ..Diff::default() }, std::mem::take(&mut history.cgroups));
    let (mut unmet, mut doubts) = (Vec::new(), BTreeMap::new());
    for (index, entry) in tree.whole() {
        compare_cpusets(inputs, index, &mut unmet);
        if let Some(pod) = tree.pod_of(index) {
            compare_limits(inputs, pod, index, &mut unmet);
        }
        compare_record(inputs, index, &mut unmet);

        let id = &entry.cgroup.id;
        let mut own = last.remove(id).unwrap_or_default();
        if !unmet.is_empty() || !own.differences.is_empty() || !own.contests.is_empty() {
            let happenings = activity.get(id).map_or(&[][..], Vec::as_slice);
            history.repairs.extend(note_writes(&mut own, id, happenings, clock));
            follow_differences(inputs, index, &unmet, activity, &mut own);
            let doubted_since = judge(inputs, index, &unmet, &own, &mut diff);
            if let Some((pod, since)) = entry.pod.zip(doubted_since) {
                doubts.entry(pod).and_modify(|latest: &mut Timestamp| *latest = since.max(*latest)).or_insert(since);
            }
            unmet.clear();
        }
        follow_effective_sets(inputs, index, &mut own, &mut diff);
        if !own.differences.is_empty() || !own.contests.is_empty() || !own.overridden.is_empty() {
            history.cgroups.insert(id.clone(), own);
        }
    }
    ask_for_specs(inputs, doubts, &mut history, &mut diff);
    (0..tree.pods.len()).for_each(|pod| of_pod(inputs, pod, &mut diff.findings));
    history.intruding = intruders(inputs, &history.intruding, &mut diff.findings);
    (diff, history)
}

fn follow_differences(inputs: Inputs, index: usize, unmet: &[Unmet], activity: &Activity, own: &mut CgroupHistory) {
    let Inputs { tree, clock, .. } = inputs;
    let happenings = |id: &CgroupId| activity.get(id).map_or(&[][..], Vec::as_slice);
    let id = &tree.cgroup(index).id;
    let next = |unmet: &Unmet| {
        carry_over(
            &own.differences,
            difference(inputs, index, unmet, happenings(id)),
            unmet.basis,
            happenings(id),
            clock.now,
        )
    };
    own.differences = unmet.iter().map(next).collect();
    if tree.pod_of(index).is_some_and(|entry| !entry.pod.is_size_settled(clock)) {
        own.contests.retain(|contest| contest.repaired_to.file() != File::CpuMax);
    }
    // A step on the way to a value, such as a quota or a record, may be in another file or cgroup of the pod.
    for other in tree.pod_of(index).map_or(index..index + 1, |entry| entry.cgroups.clone()) {
        for happening in happenings(&tree.cgroup(other).id) {
            let Happening::Failed(file, error) = happening else { continue };
            let is_direct = other == index && own.differences.iter().any(|it| it.desired.file() == *file);
            let is_step = *file == File::CpuMax || (other == index && matches!(file, File::Record | File::Partition));
            for difference in &mut own.differences {
                let is_waiting = matches!(difference.desired.file(), File::Cpus | File::ExclusiveCpus);
                if (is_direct && difference.desired.file() == *file) || (is_step && is_waiting) {
                    fail(difference, error, clock.now);
                }
            }
        }
    }
}

/// Gives the latest moment at which a limit was found that needs a fresh read of the pod.
fn judge(inputs: Inputs, index: usize, unmet: &[Unmet], own: &CgroupHistory, diff: &mut Diff) -> Option<Timestamp> {
    let Inputs { tree, clock, .. } = inputs;
    let mut doubted_since = None;
    for (unmet, difference) in unmet.iter().zip(&own.differences) {
        let (verdict, file) = (verdict(inputs, index, unmet, difference), unmet.setting.file());
        // A cpuset that changed may also mean that the kubelet came back with another policy.
        let is_suspect =
            difference.is_drift && file == File::Cpus && !tree.observed.kubelet.was_asked_since(difference.since);
        if (verdict == Verdict::NeedsPodResources || is_suspect) && !diff.effects.contains(&Effect::RefreshPodResources)
        {
            diff.effects.push(Effect::RefreshPodResources);
        }
        if let Verdict::NeedsSpec { is_overdue } = verdict {
            doubted_since = doubted_since.max(Some(difference.found_since));
            diff.is_checking |= !is_overdue;
        }
        diff.findings.extend(of_difference(tree, index, own, difference, verdict));
        let is_lifting = file == File::CpuMax && inputs.desired.of(index).quota == Quota::Lifted;
        diff.changes.push(Change {
            index,
            setting: unmet.setting.clone(),
            is_ours: unmet.is_ours,
            is_due: unmet.is_ours && matches!(verdict, Verdict::Certain { .. }) && may_try(own, difference, clock),
            is_due_soon: unmet.is_ours && is_certain_soon(inputs, index, difference, verdict),
            is_placement: (unmet.basis == Basis::Placement && file != File::CpuWeight) || is_lifting,
            is_drift: difference.is_drift,
            is_overdue: unmet.is_ours && clock.passed(difference.since, APPLY_GRACE),
            error: difference.failure.as_ref().map(|failure| failure.error.clone()),
        });
    }
    doubted_since
}

fn follow_effective_sets(inputs: Inputs, index: usize, own: &mut CgroupHistory, diff: &mut Diff) {
    let Inputs { tree, clock, .. } = inputs;
    let (cgroup, last) = (tree.cgroup(index), std::mem::take(&mut own.overridden));
    for (file, found) in overridden(inputs, index) {
        let since = last.iter().find(|(same, _)| *same == file).map_or(clock.now, |&(_, since)| since);
        own.overridden.push((file, since));
        let is_confirmed = cgroup.last_read.duration_since(since) >= READ_AGAIN;
        if is_confirmed {
            let detail = "a cgroup above it, or a partition, overrides its set".into();
            let values = [format!("{file}.effective"), shown(&cgroup.state.get(file)), found, detail];
            diff.findings.push(finding(tree, index, FindingKind::Drift, values, since));
            diff.overridden.push(index);
        }
        // Nor does any event tell when it is right again.
        if clock.passed(if is_confirmed { cgroup.last_read } else { since }, READ_AGAIN) {
            diff.effects.extend(cgroup.id.pod_uid().map(|uid| Effect::Probe(Probe::PodCgroups(uid.clone()))));
        }
    }
}

fn ask_for_specs(inputs: Inputs, doubts: BTreeMap<usize, Timestamp>, history: &mut History, diff: &mut Diff) {
    let last = std::mem::take(&mut history.spec_asked);
    for (pod, since) in doubts {
        let (entry, now) = (&inputs.tree.pods[pod], inputs.clock.now);
        let pending =
            last.get(entry.uid).filter(|&&asked| asked >= since && !inputs.clock.passed(asked, CONFIRM_AGAIN));
        if let Some(facts) = entry.pod.facts().filter(|_| pending.is_none()) {
            diff.effects.push(Effect::ConfirmSpec { pod: PodRef::of(facts), key: entry.uid.clone(), asked: now });
            inputs.clock.passed(now, CONFIRM_AGAIN);
        }
        history.spec_asked.insert(entry.uid.clone(), *pending.unwrap_or(&now));
    }
}
