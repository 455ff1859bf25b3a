//! The files of one cgroup that differ from the promise: since when, whose doing it is, and when to try again.

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CpuMax, File, Setting};

use crate::clock::{Clock, backoff};

const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(200);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(30);
/// This many repairs of one file, each within [`TRUCE`] of the one before, are a fight.
const FIGHT_REPAIRS: u32 = 5;
const TRUCE: SignedDuration = SignedDuration::from_secs(60);
const FIRST_HOLD: SignedDuration = SignedDuration::from_secs(10);
const LONGEST_HOLD: SignedDuration = SignedDuration::from_secs(300);

#[derive(Clone, Debug)]
pub(crate) struct Deviation {
    pub expected: Setting,
    pub since: Timestamp,
    /// Someone broke a promise that was kept. Otherwise the promise is new, and its write is no repair.
    pub is_drift: bool,
    /// It is numapod's to write, and whether that may be done now.
    pub is_ours: bool,
    pub is_due: bool,
    /// It has stood long enough to be a finding.
    pub is_shown: bool,
    pub failure: Option<Failure>,
    written: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: String,
    at: Timestamp,
    count: u32,
}

#[derive(Clone, Debug)]
struct Fight {
    repaired_to: Setting,
    repairs: u32,
    last: Timestamp,
}

impl Fight {
    fn hold(&self) -> SignedDuration {
        self.repairs
            .checked_sub(FIGHT_REPAIRS)
            .map_or(SignedDuration::ZERO, |past| backoff(FIRST_HOLD, past, LONGEST_HOLD))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Deviations {
    open: Vec<Deviation>,
    fights: Vec<Fight>,
    /// Effective sets that differ from their own cgroup's, and since when.
    pub ineffective: Vec<(Setting, Timestamp)>,
}

impl Deviations {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Deviation> {
        self.open.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty() && self.ineffective.is_empty()
    }

    pub(crate) fn get(&self, file: File) -> Option<&Deviation> {
        self.open.iter().find(|deviation| deviation.expected.file() == file)
    }

    fn get_mut(&mut self, file: File) -> Option<&mut Deviation> {
        self.open.iter_mut().find(|deviation| deviation.expected.file() == file)
    }

    pub(crate) fn is_due(&self, file: File) -> bool {
        self.get(file).is_some_and(|deviation| deviation.is_due)
    }

    pub(crate) fn awaits_retry(&self, file: File) -> bool {
        self.get(file).is_some_and(|deviation| deviation.failure.is_some() && !deviation.is_due)
    }

    /// Replaces the list with `unmet`, each with whether it is drift, and keeps the history of those that stay.
    pub(crate) fn update(&mut self, unmet: &mut Vec<(Setting, bool)>, touched: &[File], clock: &Clock) {
        self.fights.retain(|fight| !clock.is_stale(Some(fight.last), TRUCE + fight.hold()));
        let mut before = std::mem::take(&mut self.open);
        for (expected, is_drift) in unmet.drain(..) {
            let file = expected.file();
            let earlier =
                before.iter().position(|earlier| earlier.expected.file() == file).map(|at| before.swap_remove(at));
            let earlier = earlier.filter(|earlier| !(earlier.written && touched.contains(&file)));
            self.open.push(match earlier {
                Some(mut same) if same.expected == expected => {
                    // A quota that looked foreign is the kubelet's once the resize that brought it is known.
                    same.is_drift &= is_drift || !matches!(expected, Setting::CpuMax(CpuMax { quota_us: None, .. }));
                    if std::mem::take(&mut same.written) {
                        same.fail("it does not read back".into(), clock.now);
                    }
                    same
                }
                other => Deviation {
                    expected,
                    since: clock.now,
                    is_drift: is_drift
                        || other.is_some_and(|other| other.is_drift && !other.written && file != File::CpuMax),
                    is_ours: false,
                    is_due: false,
                    is_shown: false,
                    failure: None,
                    written: false,
                },
            });
        }
    }

    /// Lets `judge` set each deviation's flags, then holds back those that failed or are being fought over.
    pub(crate) fn judge(&mut self, clock: &mut Clock, mut judge: impl FnMut(&mut Deviation, &mut Clock)) {
        for deviation in &mut self.open {
            judge(deviation, clock);
            if let Some(failure) = &deviation.failure {
                deviation.is_due &= clock.passed(failure.at, backoff(FIRST_RETRY, failure.count - 1, LONGEST_RETRY));
            }
            if let Some(fight) = self.fights.iter().find(|fight| fight.repaired_to == deviation.expected) {
                deviation.is_due &= clock.passed(fight.last, fight.hold());
            }
        }
    }

    pub(crate) fn write_failed(&mut self, file: File, error: String, now: Timestamp) {
        if let Some(deviation) = self.get_mut(file) {
            deviation.fail(error, now);
        }
    }

    /// Notes a write that read back, and tells whether it completed a repair.
    pub(crate) fn wrote(&mut self, setting: &Setting, now: Timestamp) -> bool {
        let Some(deviation) = self.get_mut(setting.file()).filter(|deviation| &deviation.expected == setting) else {
            return false;
        };
        deviation.written = true;
        // The kubelet's own quota coming back is no repair, but it can be a fight.
        let is_repair = deviation.is_drift;
        if !is_repair && !matches!(setting, Setting::CpuMax(CpuMax { quota_us: None, .. })) {
            return false;
        }
        let earlier = self.fights.iter().position(|fight| fight.repaired_to.file() == setting.file());
        let repairs = earlier.map_or(0, |at| self.fights.swap_remove(at).repairs).saturating_add(1);
        self.fights.push(Fight { repaired_to: setting.clone(), repairs, last: now });
        is_repair
    }

    pub(crate) fn end_fight(&mut self, file: File) {
        self.fights.retain(|fight| fight.repaired_to.file() != file);
    }

    /// How long repairs of this file now wait, if it is being fought over.
    pub(crate) fn hold(&self, file: File) -> Option<SignedDuration> {
        let fight = self.fights.iter().find(|fight| fight.repaired_to.file() == file)?;
        Some(fight.hold()).filter(|hold| !hold.is_zero())
    }
}

impl Deviation {
    fn fail(&mut self, error: String, now: Timestamp) {
        let count = self.failure.as_ref().map_or(0, |failure| failure.count).saturating_add(1);
        self.failure = Some(Failure { error, at: now, count });
    }
}
