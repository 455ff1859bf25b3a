//! How sure the agent is of one difference, and so whether it is written, reported, or first looked into.

use jiff::SignedDuration;
use numapod_cgroupv2::{File, Setting};

use super::change::{Basis, Inputs, Unmet};
use crate::history::Difference;
use crate::observed::{Happening, Pod, is_unset};

/// A new value that is still not in force after this long is a finding.
pub(super) const APPLY_GRACE: SignedDuration = SignedDuration::from_secs(5);
/// The static policy's reconcile period of 10 s, with room for a slow pass.
pub(super) const KUBELET_GRACE: SignedDuration = SignedDuration::from_secs(30);
/// A read of the pod that takes longer than this leaves its limits unverified.
const CONFIRM_GRACE: SignedDuration = SignedDuration::from_secs(3);
/// In mid-resize a limit may be that of a size which was replaced before any status showed it.
const RESIZE_GRACE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It is to be written. `is_shown` tells whether it is also a finding.
    Certain {
        is_shown: bool,
    },
    /// The kubelet or the runtime is likely to put it right.
    Passing,
    NeedsPodResources,
    /// It takes a fresh read of the pod to rule out a resize, which a repair would undo.
    NeedsSpec {
        is_overdue: bool,
    },
    /// Nothing can settle it now, for this reason.
    Unverified(&'static str),
}

/// A difference as it looks in this cycle alone.
pub(super) fn difference(inputs: Inputs, index: usize, unmet: &Unmet, happenings: &[Happening]) -> Difference {
    let Inputs { tree, clock, .. } = inputs;
    let (cgroup, file) = (tree.cgroup(index), unmet.setting.file());
    let pod = tree.pod_of(index).map(|entry| entry.pod);
    let is_reset = tree.observed.systemd.is_some()
        && match &unmet.setting {
            Setting::OomGroup(is_on) => *is_on,
            // A unit that numapod cannot call has none of its values, or those from before the bus was lost.
            _ if tree.can_call(index) => false,
            Setting::Cpus(_) => is_unset(&cgroup.state.cpus, tree.online()) || cgroup.has_own_cpuset(tree.online()),
            // Bound memory only grows, so an older value is a subset.
            Setting::Mems(mems) => cgroup.state.mems.is_subset(mems),
            Setting::CpuMax(_) => cgroup.records(|record| record.quota),
            _ => false,
        };
    // A change that numapod has written over since is not what is found there now.
    let is_write = |it: &Happening| matches!(it, Happening::Wrote { setting, .. } if setting.file() == file);
    let mut since_write = happenings.iter().rev().take_while(|it| !is_write(it));
    let is_changed = since_write.any(|it| matches!(it, Happening::Changed(other) if *other == file))
        && !tree.may_have_earlier_call(index);
    let is_updates_doing = is_reset && pod.is_some_and(|pod| pod.is_being_updated(clock));
    let is_drift = match (unmet.basis, file) {
        // A quota that numapod put back itself may be of a size that has been replaced since.
        (Basis::Size, File::CpuMax) if cgroup.records(|record| record.quota) => is_changed,
        (Basis::Size, _) => true,
        (Basis::Runtime, _) => !pod.is_some_and(|pod| pod.is_being_updated(clock)),
        // The kubelet puts its quota back at each resize, and the agent's own weight is not the kubelet's.
        (_, File::CpuMax | File::CpuWeight) => false,
        // systemd applies a new pod's unit once more for the kubelet, and may do so before it has numapod's values.
        _ if tree.observed.systemd.is_some() && pod.is_some_and(|pod| !pod.has_started()) => false,
        _ => is_changed && !is_updates_doing,
    };
    let (desired, found) = (unmet.setting.clone(), cgroup.state.get(file));
    Difference { desired, found, since: clock.now, found_since: clock.now, is_drift, is_reset, failure: None }
}

pub(super) fn verdict(inputs: Inputs, index: usize, unmet: &Unmet, difference: &Difference) -> Verdict {
    let Inputs { tree, clock, .. } = inputs;
    let kubelet = &tree.observed.kubelet;
    let certain = || Verdict::Certain { is_shown: difference.is_drift || clock.passed(difference.since, APPLY_GRACE) };
    match (unmet.basis, tree.pod_of(index).map(|entry| entry.pod)) {
        (Basis::Kubelet | Basis::KubeletPool, _) if !kubelet.was_asked_since(difference.since) => {
            Verdict::NeedsPodResources
        }
        (Basis::KubeletPool, _) => {
            let is_undisturbed = difference.is_drift && clock.is_stale(kubelet.last_assigned, KUBELET_GRACE);
            if is_undisturbed || clock.passed(difference.since, KUBELET_GRACE) { certain() } else { Verdict::Passing }
        }
        (Basis::Runtime, _) => Verdict::Certain { is_shown: difference.is_drift },
        (Basis::Size, Some(pod)) => of_size(inputs, pod, difference).unwrap_or_else(certain),
        _ => certain(),
    }
}

/// False again after a while, as the read of the pod may keep failing.
pub(super) fn is_certain_soon(inputs: Inputs, index: usize, difference: &Difference, verdict: Verdict) -> bool {
    let is_soon = |pod: &Pod| {
        !pod.is_resizing() && !inputs.clock.passed(pod.settled_since().max(difference.found_since), RESIZE_GRACE)
    };
    matches!(verdict, Verdict::Passing | Verdict::NeedsSpec { .. })
        && inputs.tree.pod_of(index).is_some_and(|entry| is_soon(entry.pod))
}

/// `None` once it is certain.
fn of_size(Inputs { tree, clock, .. }: Inputs, pod: &Pod, difference: &Difference) -> Option<Verdict> {
    // A static pod is never resized.
    if pod.facts().is_some_and(|facts| facts.is_static) {
        return None;
    }
    if !pod.is_size_settled(clock) {
        let is_stuck = clock.passed(difference.found_since, RESIZE_GRACE);
        return Some(if is_stuck { Verdict::Unverified("the pod is in mid-resize") } else { Verdict::Passing });
    }
    if pod.spec_confirmed >= Some(difference.found_since) {
        return None;
    }
    Some(match tree.observed.api {
        Some(true) => Verdict::NeedsSpec {
            is_overdue: clock.passed(pod.settled_since().max(difference.found_since), CONFIRM_GRACE),
        },
        _ => Verdict::Unverified("the API server cannot be reached, so a resize cannot be ruled out"),
    })
}
