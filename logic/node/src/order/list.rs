//! The list of writes as it grows, and the tree as it will be after them.

use std::collections::{BTreeMap, BTreeSet};

use numapod_cgroupv2::{CpuMax, File, Record, Setting};

use crate::cpusets::Cpusets;
use crate::desired::Desired;
use crate::diff::{Change, Diff};
use crate::effect::{Action, Write};
use crate::observed::{Tree, holds_cpus, or_unset};

pub(super) struct List<'a> {
    pub tree: &'a Tree<'a>,
    pub desired: &'a Desired,
    pub diff: &'a Diff,
    pub cpusets: Cpusets<'a>,
    /// The tree with every change made.
    pub target: Cpusets<'a>,
    pub writes: Vec<Write>,
    /// The last value written to each file.
    written: BTreeMap<(usize, File), Setting>,
    records: BTreeMap<usize, Option<Record>>,
    calls: BTreeSet<usize>,
}

impl<'a> List<'a> {
    pub(super) fn new(tree: &'a Tree<'a>, desired: &'a Desired, diff: &'a Diff) -> Self {
        let cpusets = Cpusets::new(tree);
        let mut target = cpusets.clone();
        for change in diff.changes.iter().filter(|change| change.is_ours && is_cpuset(change)) {
            target.set(change.index, change.setting.clone());
        }
        let (written, records, calls) = Default::default();
        Self { tree, desired, diff, cpusets, target, writes: Vec::new(), written, records, calls }
    }

    pub(super) fn is_done(&self, change: &Change) -> bool {
        match (&change.setting, self.written.get(&(change.index, change.setting.file()))) {
            (Setting::Record(_), _) => self.records.contains_key(&change.index),
            (Setting::Cpus(cpus), Some(Setting::Cpus(written))) => holds_cpus(written, cpus, self.tree.online()),
            (setting, written) => written == Some(setting),
        }
    }

    pub(super) fn quota(&self, index: usize) -> CpuMax {
        match self.written.get(&(index, File::CpuMax)) {
            Some(Setting::CpuMax(max)) => *max,
            _ => self.tree.cgroup(index).state.cpu_max,
        }
    }

    pub(super) fn is_called(&self, index: usize) -> bool {
        self.tree.cgroup(index).unit.in_flight.is_some() || self.calls.contains(&index)
    }

    /// Whether systemd lacks a value of the files. It gets only those of the record, and none on another pod's CPUs.
    pub(super) fn needs_call(&self, index: usize) -> bool {
        let (tree, cgroup) = (self.tree, self.tree.cgroup(index));
        let is_off_others = || {
            let mut others = &self.desired.held - &self.target.allowed(index);
            tree.entries[index].pod.iter().for_each(|&pod| others -= &self.desired.pods[pod].held);
            cgroup.has_own_cpuset(tree.online()) && self.cpusets.allowed(index).is_disjoint(&others)
        };
        tree.awaits_systemd(index)
            && self.diff.may_call
            && !self.diff.of(index..index + 1).iter().any(|it| it.setting.file() == File::Cpus && it.error.is_some())
            && cgroup.is_record_stored
            && tree.pod_of(index).is_none_or(|entry| !entry.pod.is_over())
            && cgroup.records(|it| it.unit && (it.cpus.is_empty() || is_off_others()))
    }

    pub(super) fn planned_calls(&self) -> usize {
        self.calls.len()
    }

    /// Writes a file that is no part of a placement.
    pub(super) fn repair(&mut self, index: usize, setting: Setting) {
        self.push_file(index, None, setting);
    }

    /// Writes a file of a placement, after the record that says so.
    pub(super) fn write(&mut self, index: usize, setting: Setting) {
        let record = self.record_for(index, &setting);
        self.push_file(index, record, setting);
    }

    /// Has systemd set a cpuset, along with whatever else it has not acknowledged.
    pub(super) fn call_with(&mut self, index: usize, cpus: Setting) {
        let (record, mut settings) = (self.record_for(index, &cpus), self.tree.unacknowledged(index));
        settings.retain(|setting| setting.file() != File::Cpus);
        settings.insert(0, cpus);
        self.push_call(index, record, settings);
    }

    /// Has systemd set what the files hold already.
    pub(super) fn call(&mut self, index: usize) {
        let (cgroup, mut settings) = (self.tree.cgroup(index), self.tree.unacknowledged(index));
        // Else the cpuset would count as another writer's, and be put back as it was before the call.
        if cgroup.records(|record| !record.cpus.is_empty()) && settings.iter().all(|it| it.file() != File::Cpus) {
            settings.insert(0, Setting::Cpus(cgroup.cpus_as_written(self.tree.online())));
        }
        self.push_call(index, None, settings);
    }

    fn push_file(&mut self, index: usize, record: Option<Box<Record>>, setting: Setting) {
        match &setting {
            Setting::Record(record) => drop(self.records.insert(index, record.as_deref().cloned())),
            Setting::Cpus(_) | Setting::ExclusiveCpus(_) | Setting::Partition(_) => {
                drop(self.cpusets.set(index, setting.clone()))
            }
            _ => {}
        }
        self.written.insert((index, setting.file()), setting.clone());
        let cgroup = self.tree.cgroup(index).id.clone();
        self.writes.push(Write { cgroup, record, action: Action::File(setting) });
    }

    fn push_call(&mut self, index: usize, record: Option<Box<Record>>, settings: Vec<Setting>) {
        self.calls.insert(index);
        let cgroup = self.tree.cgroup(index).id.clone();
        self.writes.push(Write { cgroup, record, action: Action::Call(settings) });
    }

    /// The record with this change in it, unless the cgroup has just that already.
    fn record_for(&mut self, index: usize, setting: &Setting) -> Option<Box<Record>> {
        let (cgroup, online) = (self.tree.cgroup(index), self.tree.online());
        let stored = self.records.get(&index).map(Option::as_ref);
        let latest = stored.or_else(|| self.diff.record(index)).unwrap_or(cgroup.record.as_deref());
        let mut record = latest.cloned().unwrap_or_else(|| cgroup.blank_record());
        match setting {
            Setting::Cpus(cpus) => {
                if record.cpus.is_empty() {
                    record.cpus_before = or_unset(&cgroup.state.cpus, online);
                    record.add_cpus(record.cpus_before.clone());
                }
                let present = record.cpus.iter().find(|it| holds_cpus(self.cpusets.cpus(index), it, online)).cloned();
                // No older value can come back. A full list could otherwise lose the one that systemd has.
                let is_idle = cgroup.unit.in_flight.is_none() && !self.calls.contains(&index);
                if let Some(acknowledged) = cgroup.unit.acknowledged_cpus().filter(|_| is_idle) {
                    record.cpus.retain(|it| holds_cpus(acknowledged, it, online) || Some(it) == present.as_ref());
                }
                record.add_cpus(cpus.clone());
                // A full list makes room, but the file must still count as numapod's if this write is never made.
                present.into_iter().for_each(|cpus| record.add_cpus(cpus));
            }
            Setting::Mems(_) => record.mems = true,
            Setting::CpuMax(CpuMax { quota_us: None, .. }) => {
                (record.quota, record.quota_before_us) =
                    (true, self.desired.of(index).limit.and_then(|it| it.quota_us));
            }
            Setting::CpuMax(max) if record.quota => record.quota_before_us = max.quota_us,
            Setting::ExclusiveCpus(cpus) => record.exclusive |= &(cpus - self.cpusets.exclusive(index)),
            Setting::Partition(asked) => record.partition |= asked.is_root(),
            _ => {}
        }
        record.unit |= self.tree.can_call(index) && (!record.cpus.is_empty() || record.mems || record.quota);
        let on_cgroup = stored.unwrap_or(cgroup.record.as_deref().filter(|_| cgroup.is_record_stored));
        let is_new = on_cgroup != Some(&record);
        self.records.insert(index, Some(record.clone()));
        is_new.then(|| Box::new(record))
    }
}

/// Whether it has a say in which CPUs a cgroup runs on.
pub(super) fn is_cpuset(change: &Change) -> bool {
    matches!(change.setting.file(), File::Cpus | File::ExclusiveCpus | File::Partition)
}
