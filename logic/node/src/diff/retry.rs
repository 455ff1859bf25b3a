//! The history of one cgroup's differences: since when, whose doing, and when to try again.

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, File};

use super::change::Basis;
use crate::clock::Clock;
use crate::history::{CgroupHistory, Contest, Difference, Failure, Repair};
use crate::observed::Happening;

const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(200);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(30);
/// A file is contested after this many repairs, each within [`CONTEST_GAP`] of the one before.
const CONTEST_REPAIRS: u32 = 5;
const CONTEST_GAP: SignedDuration = SignedDuration::from_secs(60);
/// Reloads come in bursts and contest nothing, so a reset counts only if it comes faster than they can.
const RESET_GAP: SignedDuration = SignedDuration::from_millis(200);
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_secs(10);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_secs(300);

/// `first`, doubled `doublings` times, and no more than `limit`.
fn doubled(first: SignedDuration, doublings: u32, limit: SignedDuration) -> SignedDuration {
    first.saturating_mul(1 << doublings.min(16)).min(limit)
}

fn backoff_of(contest: &Contest) -> Option<SignedDuration> {
    contest.repairs.checked_sub(CONTEST_REPAIRS).map(|past| doubled(FIRST_BACKOFF, past, LONGEST_BACKOFF))
}

/// How long repairs of this file now wait, if it is contested.
pub(super) fn backoff(history: &CgroupHistory, file: File) -> Option<SignedDuration> {
    history.contests.iter().find(|contest| contest.repaired_to.file() == file).and_then(backoff_of)
}

/// Whether neither a failure nor a contest holds its write back.
pub(super) fn may_try(history: &CgroupHistory, difference: &Difference, clock: &Clock) -> bool {
    let has_waited =
        |failure: &Failure| clock.passed(failure.at, doubled(FIRST_RETRY, failure.count - 1, LONGEST_RETRY));
    let contest = history.contests.iter().find(|contest| contest.repaired_to == difference.desired);
    difference.failure.as_ref().is_none_or(has_waited)
        && contest.is_none_or(|contest| backoff_of(contest).is_none_or(|wait| clock.passed(contest.last, wait)))
}

pub(super) fn fail(difference: &mut Difference, error: &str, now: Timestamp) {
    let count = difference.failure.as_ref().map_or(0, |failure| failure.count).saturating_add(1);
    difference.failure = Some(Failure { error: error.into(), at: now, count });
}

/// Takes in the writes since the last cycle, and gives those that were repairs.
pub(super) fn note_writes(
    history: &mut CgroupHistory,
    id: &CgroupId,
    happenings: &[Happening],
    clock: &Clock,
) -> Vec<Repair> {
    history.contests.retain(|it| !clock.is_stale(Some(it.last), CONTEST_GAP + backoff_of(it).unwrap_or_default()));
    let mut repairs = Vec::new();
    for happening in happenings {
        let Happening::Wrote { setting, before } = happening else { continue };
        let (setting, before) = (&**setting, &**before);
        let Some(difference) = history.differences.iter().find(|it| it.desired == *setting) else { continue };
        // The kubelet's own quota coming back is no repair, but it can be a contest.
        if !difference.is_drift && !setting.lifts_quota() {
            continue;
        }
        let earlier = history.contests.extract_if(.., |it| it.repaired_to.file() == setting.file()).next();
        let earlier = earlier.filter(|it| !difference.is_reset || !clock.is_stale(Some(it.last), RESET_GAP));
        let count = earlier.map_or(0, |contest| contest.repairs).saturating_add(1);
        let contest = Contest { repaired_to: setting.clone(), repairs: count, last: clock.now };
        if difference.is_drift {
            let (before, after) = (before.clone(), setting.clone());
            repairs.push(Repair { cgroup: id.clone(), before, after, backoff: backoff_of(&contest) });
        }
        history.contests.push(contest);
    }
    repairs
}

/// Carries over what is known of `new` from the last cycle's differences.
pub(super) fn carry_over(
    last: &[Difference],
    new: Difference,
    basis: Basis,
    happenings: &[Happening],
    now: Timestamp,
) -> Difference {
    let file = new.desired.file();
    let Some(last) = last.iter().find(|last| last.desired.file() == file) else { return new };
    let is_write = |it: &Happening| matches!(it, Happening::Wrote { setting, .. } if **setting == last.desired);
    let is_change =
        |it: &Happening| matches!(it, Happening::Changed(other) | Happening::Applied(other) if *other == file);
    let written = happenings.iter().rposition(is_write);
    if written.is_some_and(|at| happenings[at..].iter().any(is_change)) {
        return new;
    }
    if last.desired != new.desired {
        let is_drift = new.is_drift || (last.is_drift && written.is_none() && file != File::CpuMax);
        // A record changes with every step, and must not be tried without a pause for that.
        return Difference { is_drift, failure: last.failure.clone().filter(|_| file == File::Record), ..new };
    }
    // A quota that looked foreign is the kubelet's once the resize that brought it is known.
    let is_explained = basis == Basis::Runtime || (file == File::CpuMax && basis == Basis::Placement);
    let mut same = Difference {
        since: last.since,
        found_since: if last.found == new.found && !happenings.iter().any(is_change) { last.found_since } else { now },
        is_drift: new.is_drift || (last.is_drift && !is_explained),
        is_reset: new.is_reset || last.is_reset,
        failure: last.failure.clone(),
        ..new
    };
    if written.is_some() {
        fail(&mut same, "it does not read back", now);
    }
    same
}
