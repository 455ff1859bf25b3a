//! Reads the masks and irqbalance, has them planned, and carries the plan out.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::PathBuf;

use nix::errno::Errno;
use numapod_topology::CpuSet;

use super::ban;
use super::goal::{Goal, Steer};
use super::irqbalance::{self, Irqbalance, Setup};
use super::masks::{self, Found, Limits};
use super::problems::Problems;
use super::retry::Retry;
use super::roots::{Folders, Roots};
use crate::affinity;
use crate::record::{Ban, Record, Target};

/// The kernel tells nobody of a write to a mask. Reading this many in turn keeps a large machine's cost down.
const MASKS_PER_LOOK: usize = 100;
/// How long irqbalance may take to show a ban. It is then told again, unless that was the administrator's own.
const LOOKS_FOR_BAN: u32 = 15;

/// One write. A process that is killed after any of them has lost no original value.
#[derive(Debug)]
pub enum Step {
    Record(Record),
    Ban(PathBuf, CpuSet),
    Mask(Target, CpuSet),
    /// Drops from the record what the writes have made needless.
    Tidy,
}

pub struct Steerer {
    roots: Roots,
    folders: Folders,
    boot: String,
    /// As it is saved.
    record: Record,
    goal: Option<Goal>,
    /// As last read or written.
    found: BTreeMap<Target, Found>,
    /// `None` unless interrupts are steered or on record, and can be listed.
    listed: Option<BTreeSet<u32>>,
    irqbalance: Option<Irqbalance>,
    limits: Limits,
    refused: BTreeSet<u32>,
    staying: BTreeSet<u32>,
    /// The ban that this process has sent, and to which irqbalance.
    sent: Option<(String, CpuSet)>,
    looks_since_sent: u32,
    last_read: Target,
    problems: Problems,
    lost_record: Option<String>,
    retry: Retry,
}

impl Steerer {
    /// Reads the record, and writes nothing. `boot` names this boot, since the masks do not outlive it.
    pub fn new(roots: Roots, boot: String) -> Self {
        // One that cannot be read is set aside, so that no later process takes the node for clear.
        let unreadable = roots.record.with_extension("unreadable");
        let record = Record::load(&roots.record, &boot);
        let error = record.as_ref().err().map(|error| format!(" ({error})"));
        if error.is_some() {
            let _reported_below = std::fs::rename(&roots.record, &unreadable);
        }
        let lost_record = error.or_else(|| unreadable.exists().then(String::new)).map(|error| {
            let path = unreadable.display();
            format!(
                "the masks in {path} cannot be read{error}, and keep their values: reboot, or set them and remove it"
            )
        });
        let record = record.unwrap_or_default();
        Self {
            folders: roots.open(),
            roots,
            boot,
            refused: record.refused.clone(),
            record,
            goal: None,
            found: BTreeMap::new(),
            listed: None,
            irqbalance: None,
            limits: Limits::default(),
            staying: BTreeSet::new(),
            sent: None,
            looks_since_sent: 0,
            last_read: Target::Workqueues,
            problems: Problems::default(),
            lost_record,
            retry: Retry::default(),
        }
    }

    /// Whether it is known that there is nothing to put back.
    pub fn is_clear(&self) -> bool {
        self.record.is_empty() && self.lost_record.is_none()
    }

    /// Each is one line with its fix.
    pub fn problems(&self) -> Vec<String> {
        self.lost_record.iter().chain(self.problems.lines()).cloned().collect()
    }

    /// The interrupts that cannot be moved off exclusive CPUs.
    pub fn staying(&self) -> &BTreeSet<u32> {
        &self.staying
    }

    /// Brings the host to the goal. Call it when that changes, and every few seconds: it is cheap when nothing has.
    pub fn look(&mut self, goal: &Goal) {
        let irqbalance = self.ask_irqbalance(goal);
        if let Some(Irqbalance::Running(setup)) = &irqbalance {
            self.note_ban_taken_up(setup, goal);
        }
        self.looks_since_sent = self.looks_since_sent.saturating_add(1);
        let is_retry = self.retry.look();
        let is_news = self.goal.as_ref() != Some(goal) || irqbalance != self.irqbalance;
        let is_ban_due = self.awaited_ban().is_some() && self.looks_since_sent.is_multiple_of(LOOKS_FOR_BAN);
        if is_news || is_retry || is_ban_due || self.have_masks_changed(goal) {
            for step in self.plan_with(irqbalance, goal) {
                if !self.carry_out(step) {
                    break;
                }
            }
        }
    }

    /// The steps of one pass, for a test to stop after any of them.
    #[cfg(feature = "scripted")]
    pub fn plan(&mut self, goal: &Goal) -> Vec<Step> {
        self.plan_with(self.ask_irqbalance(goal), goal)
    }

    /// That is no news, so it needs no reading of every mask.
    fn note_ban_taken_up(&mut self, setup: &Setup, goal: &Goal) {
        let is_shown =
            self.awaited_ban().is_some_and(|ban| ban.instance == setup.instance && ban.wanted == setup.banned_cpus);
        if is_shown && self.is_ban_sent() && self.goal.as_ref() == Some(goal) {
            let ban = ban::plan(setup, self.record.ban.as_ref(), true, goal).record;
            if self.save(Record { ban, ..self.record.clone() })
                && let Some(Irqbalance::Running(last)) = &mut self.irqbalance
            {
                last.banned_cpus.clone_from(&setup.banned_cpus);
            }
        }
    }

    fn awaited_ban(&self) -> Option<&Ban> {
        self.record.ban.as_ref().filter(|ban| !ban.earlier.is_empty())
    }

    fn is_ban_sent(&self) -> bool {
        let recorded = self.record.ban.as_ref().zip(self.sent.as_ref());
        recorded.is_some_and(|(ban, (instance, cpus))| ban.instance == *instance && ban.wanted == *cpus)
    }

    fn concerns(&self, kind: Steer, goal: &Goal) -> bool {
        goal.steer.contains(&kind)
            || self.record.masks.keys().any(|target| Steer::of(*target) == kind)
            || (kind == Steer::Interrupts && self.record.ban.is_some())
    }

    fn ask_irqbalance(&self, goal: &Goal) -> Option<Irqbalance> {
        let is_needed = goal.steer.contains(&Steer::Interrupts) || self.record.ban.is_some();
        is_needed.then(|| irqbalance::ask(&self.roots.irqbalance))
    }

    /// To list thousands is costly, so that is done when their count changes, and at the end of each round of the masks.
    fn have_interrupts_changed(&self) -> bool {
        let Some(listed) = &self.listed else { return false };
        let mut unread = self.found.range((Excluded(self.last_read), Unbounded)).filter(|(_, found)| found.can_move);
        let is_due =
            unread.nth(MASKS_PER_LOOK).is_none() || affinity::folder_count(&self.roots.proc_irq) != Some(listed.len());
        is_due && affinity::numbers(&self.roots.proc_irq).ok().as_ref() != Some(listed)
    }

    fn have_masks_changed(&mut self, goal: &Goal) -> bool {
        if self.have_interrupts_changed() {
            return true;
        }
        let next = self.found.range((Excluded(self.last_read), Unbounded)).chain(self.found.range(..=self.last_read));
        for (&target, found) in next.filter(|(_, found)| found.can_move).take(MASKS_PER_LOOK) {
            self.last_read = target;
            let Ok(now) = self.folders.read(target) else { return true };
            // irqbalance's own moves within the node pool need no answer.
            let matters = || self.record.masks.contains_key(&target) || goal.clears(Steer::of(target), &now);
            if now != found.cpus && matters() {
                return true;
            }
        }
        false
    }

    fn plan_with(&mut self, irqbalance: Option<Irqbalance>, goal: &Goal) -> Vec<Step> {
        self.retry.begin_pass();
        (self.problems, self.irqbalance, self.goal) = (Problems::default(), irqbalance, Some(goal.clone()));
        self.read_masks(goal);
        let mut record = Record { refused: self.refused.clone(), ..Record::default() };
        let ban = self.plan_ban(goal, &mut record);
        let plan = masks::plan(&self.found, &self.record, &self.limits, goal);
        (record.masks, self.staying) = (plan.record, plan.staying);
        // A mask that could not be read stays on record, unless its interrupt has gone.
        let is_gone = |target: &Target| match (target, &self.listed) {
            (Target::Interrupt(number), Some(listed)) => !listed.contains(number),
            _ => false,
        };
        let unread =
            self.record.masks.iter().filter(|(target, _)| !self.found.contains_key(target) && !is_gone(target));
        record.masks.extend(unread.map(|(target, changed)| (*target, changed.clone())));
        record.known = self.listed.as_ref().unwrap_or(&self.record.known).clone();

        let masks = plan.writes.into_iter().map(|(target, cpus)| Step::Mask(target, cpus));
        // The ban goes first, or irqbalance could undo the moves.
        [Step::Record(record)].into_iter().chain(ban).chain(masks).chain([Step::Tidy]).collect()
    }

    fn read_masks(&mut self, goal: &Goal) {
        let (mut targets, before) = (Vec::new(), std::mem::take(&mut self.found));
        (self.folders, self.listed) = (self.roots.open(), None);
        if self.concerns(Steer::Interrupts, goal) {
            targets.push(Target::DefaultAffinity);
            // An empty folder in the place of the mount must not pass for a machine with no interrupts.
            let default = self.folders.read(Target::DefaultAffinity);
            match default.and_then(|_| affinity::numbers(&self.roots.proc_irq)) {
                Ok(listed) => {
                    self.refused.retain(|number| listed.contains(number));
                    self.limits.crowded.retain(|number| listed.contains(number));
                    targets.extend(listed.iter().copied().map(Target::Interrupt));
                    self.listed = Some(listed);
                }
                Err(error) => self.fail("read", Target::DefaultAffinity, &error),
            }
        }
        targets.extend(self.concerns(Steer::Workqueues, goal).then_some(Target::Workqueues));
        for target in targets {
            match self.folders.read(target) {
                // The kernel takes no empty mask, so one could never be put back.
                Ok(cpus) if cpus.is_empty() => {}
                Ok(cpus) => {
                    let found = self.describe(target, cpus, before.get(&target));
                    self.found.insert(target, found);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound && matches!(target, Target::Interrupt(_)) => {}
                Err(error) => self.fail("read", target, &error),
            }
        }
    }

    fn describe(&mut self, target: Target, cpus: CpuSet, last: Option<&Found>) -> Found {
        let (Target::Interrupt(number), Ok(folder)) = (target, &self.folders.proc_irq) else {
            return Found { cpus, node: None, can_move: true };
        };
        match last {
            Some(last) if last.cpus == cpus => return last.clone(),
            // A number can pass to another device, which shows as a mask that numapod did not write.
            Some(_) => drop(self.refused.remove(&number)),
            None => {}
        }
        let can_move = !self.refused.contains(&number) && !folder.is_read_only(number);
        Found { cpus, node: folder.device_node(number), can_move }
    }

    fn plan_ban(&mut self, goal: &Goal, record: &mut Record) -> Option<Step> {
        let setup = match self.irqbalance.as_ref()? {
            Irqbalance::Running(setup) => setup,
            Irqbalance::Absent => return None,
            Irqbalance::FolderRemoved => {
                self.problems.folder_removed(&self.roots.irqbalance);
                return None;
            }
            Irqbalance::Unreachable(cause) => {
                self.problems.irqbalance_unreachable(&self.roots.irqbalance, cause, goal);
                record.ban.clone_from(&self.record.ban);
                return None;
            }
        };
        let plan = ban::plan(setup, self.record.ban.as_ref(), self.is_ban_sent(), goal);
        if plan.is_impossible {
            self.problems.ban_impossible(&plan.original);
        }
        (self.limits.banned_cpus, self.limits.banned_interrupts) = (plan.original, setup.banned_interrupts.clone());
        let ban = plan.record?;
        let is_same =
            |old: &Ban| (&old.instance, &old.original, &old.wanted) == (&ban.instance, &ban.original, &ban.wanted);
        let is_sent = self.is_ban_sent() && self.awaited_ban().is_some_and(is_same);
        let is_late = is_sent && self.looks_since_sent >= LOOKS_FOR_BAN;
        if is_late && ban.wanted == ban.original {
            return None;
        }
        let is_due = !ban.earlier.is_empty() && (!is_sent || is_late);
        let step = is_due.then(|| Step::Ban(setup.socket.clone(), ban.wanted.clone()));
        record.ban = Some(ban);
        step
    }

    /// Returns whether the steps that follow may be taken.
    pub fn carry_out(&mut self, step: Step) -> bool {
        match step {
            Step::Record(record) => return self.save(record),
            Step::Ban(socket, cpus) => match irqbalance::ban(&socket, &cpus) {
                Ok(()) => {
                    self.sent = self.record.ban.as_ref().map(|ban| (ban.instance.clone(), cpus));
                    self.looks_since_sent = 0;
                }
                Err(error) => {
                    self.problems.ban_not_sent(&error);
                    self.retry.fail();
                    self.sent = None;
                }
            },
            Step::Mask(target, cpus) => self.write(target, cpus),
            Step::Tidy => {
                let mut record = Record { refused: self.refused.clone(), ..self.record.clone() };
                record.masks.retain(|target, changed| {
                    let Some(found) = self.found.get(target) else { return true };
                    changed.ours.retain(|ours| found.can_move && *ours == found.cpus);
                    !changed.ours.is_empty()
                });
                return self.save(record);
            }
        }
        true
    }

    fn save(&mut self, record: Record) -> bool {
        // An empty record has no file, so saving it also clears away one of another boot.
        if (record != self.record || record.is_empty())
            && let Err(error) = record.save(&self.roots.record, &self.boot)
        {
            self.problems.record_not_saved(&self.roots.record, &error);
            self.retry.fail();
            return false;
        }
        self.record = record;
        true
    }

    fn write(&mut self, target: Target, cpus: CpuSet) {
        let Some(found) = self.found.get_mut(&target) else { return };
        let Err(error) = self.folders.write(target, &cpus) else { return found.cpus = cpus };
        let is_original = self.record.masks.get(&target).is_some_and(|changed| changed.original == cpus);
        match (target, error.raw_os_error().map(Errno::from_raw)) {
            (Target::Interrupt(_), Some(Errno::ENOENT)) => {}
            // The kernel manages it: EIO before Linux 6.12. One that has moved before is refused for another reason.
            (Target::Interrupt(number), Some(Errno::EIO | Errno::EPERM))
                if self.record.masks.get(&target).is_some_and(|changed| changed.original == found.cpus) =>
            {
                found.can_move = false;
                self.refused.insert(number);
                self.staying.insert(number);
            }
            // All the CPUs of the original mask have gone offline, so the kernel would have moved it too.
            (_, Some(Errno::EINVAL)) if is_original => found.can_move = false,
            (Target::Interrupt(number), Some(Errno::ENOSPC)) if self.limits.crowded.insert(number) => {
                self.retry.fail();
            }
            _ => self.fail("write", target, &error),
        }
    }

    fn fail(&mut self, action: &str, target: Target, error: &io::Error) {
        let (path, none) = (self.roots.path(target), Goal::default());
        self.problems.mask(action, Steer::of(target), &path, error, self.goal.as_ref().unwrap_or(&none));
        self.retry.fail();
    }
}
