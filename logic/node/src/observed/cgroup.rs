//! One cgroup: its files as last read, numapod's record of it, and its systemd unit.

use std::collections::BTreeMap;

use jiff::Timestamp;
use numapod_cgroupv2::{CgroupId, CgroupState, File, Hugetlb, PartitionType, Record, Setting};
use numapod_topology::{CpuSet, NodeSet};

use super::unit::Unit;

#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    pub id: CgroupId,
    pub state: CgroupState,
    /// The kernel's copy is believed only at first sight. After that this one counts, so nobody can forge it.
    pub record: Option<Box<Record>>,
    pub is_record_stored: bool,
    pub had_record: bool,
    pub was_populated: bool,
    pub had_oom_group: bool,
    pub unit: Unit,
    /// A `cpuset.cpus` that another writer has replaced with one of its own, and that the record may still list.
    replaced_cpus: Option<Box<CpuSet>>,
    /// The hugetlb limits that were ever set. A runtime may leave them alone, as containerd does by default.
    pub limited_hugetlb: Vec<Hugetlb>,
    pub first_seen: Timestamp,
    pub last_read: Timestamp,
}

/// What has happened to the cgroups' files since the last cycle.
pub(crate) type Activity = BTreeMap<CgroupId, Vec<Happening>>;

#[derive(Clone, Debug)]
pub(crate) enum Happening {
    /// By another writer.
    Changed(File),
    /// By systemd, to a value that numapod gave it, or during one of numapod's calls.
    Applied(File),
    Wrote {
        setting: Box<Setting>,
        before: Box<Setting>,
    },
    Failed(File, String),
}

/// Older kernels cannot clear the cpuset of a cgroup that has processes, so a full set counts as none.
pub(crate) fn is_unset(cpus: &CpuSet, online: &CpuSet) -> bool {
    cpus.is_empty() || online.is_subset(cpus)
}

/// A cgroup whose CPUs have all gone offline runs on its parent's.
pub(crate) fn is_offline(cpus: &CpuSet, online: &CpuSet) -> bool {
    !cpus.is_empty() && cpus.is_disjoint(online)
}

/// The set, or none if it confines nothing.
pub(crate) fn or_unset(cpus: &CpuSet, online: &CpuSet) -> CpuSet {
    if is_unset(cpus, online) { CpuSet::new() } else { cpus.clone() }
}

/// Whether a file that reads `found` holds `value`.
pub(crate) fn holds_cpus(found: &CpuSet, value: &CpuSet, online: &CpuSet) -> bool {
    found == value || (value.is_empty() && is_unset(found, online))
}

pub(crate) fn holds_mems(found: &NodeSet, value: &NodeSet, all: &NodeSet) -> bool {
    found == value || (value.is_empty() && all.is_subset(found))
}

impl Cgroup {
    pub(super) fn new(id: CgroupId, mut state: CgroupState, now: Timestamp) -> Self {
        let (record, mut unit) = (state.record.take(), Unit::default());
        unit.is_inherited = record.as_ref().is_some_and(|record| record.unit);
        Self {
            id,
            is_record_stored: true,
            had_record: record.is_some(),
            was_populated: state.populated,
            had_oom_group: state.oom_group,
            record,
            unit,
            replaced_cpus: None,
            limited_hugetlb: limited_hugetlb(&state, &[]),
            state,
            first_seen: now,
            last_read: now,
        }
    }

    /// Takes in a fresh reading. `written` is the file that numapod itself has just changed.
    pub(super) fn read(&mut self, mut state: CgroupState, written: Option<File>, now: Timestamp, log: &mut Activity) {
        self.last_read = now;
        self.is_record_stored = state.record.take() == self.record;
        if state == self.state {
            return;
        }
        let hugetlb = state.hugetlb_max.iter().map(|&(hugetlb, _)| File::HugetlbMax(hugetlb));
        for file in File::FIXED.into_iter().chain(hugetlb) {
            if Some(file) == written || state.get(file) == self.state.get(file) {
                continue;
            }
            let is_own =
                self.unit.in_flight.is_some() || self.unit.acknowledged(file).is_some_and(|it| state.holds(it));
            if !is_own {
                // The other writer may have gone through systemd.
                self.unit.forget(file);
            }
            let happening = if is_own { Happening::Applied(file) } else { Happening::Changed(file) };
            log.entry(self.id.clone()).or_default().push(happening);
        }
        self.was_populated |= state.populated;
        self.had_oom_group |= state.oom_group;
        self.limited_hugetlb = limited_hugetlb(&state, &self.limited_hugetlb);
        self.state = state;
    }

    pub(super) fn set_record(&mut self, record: Option<Box<Record>>, is_stored: bool) {
        self.had_record |= record.is_some();
        (self.record, self.is_record_stored) = (record, is_stored);
    }

    /// Where numapod only narrows a cpuset, a value that is not its own is what another writer wants there.
    pub(super) fn note_foreign_cpuset(&mut self, online: &CpuSet, awaits_earlier_calls: bool) {
        let is_foreign = !self.has_own_cpuset(online) && !matches!(self.id, CgroupId::Container(..));
        let narrowed = self.record.as_mut().filter(|record| !record.cpus.is_empty() && record.given.is_empty());
        if let Some(record) = narrowed.filter(|_| is_foreign) {
            let before = or_unset(&self.state.cpus, online);
            if before != record.cpus_before {
                self.replaced_cpus = Some(Box::new(std::mem::replace(&mut record.cpus_before, before)));
                self.is_record_stored = false;
            }
        }
        if !(awaits_earlier_calls && self.unit.is_inherited) {
            self.forget_replaced_cpus(online);
        }
    }

    /// The other writer may go back to its older value, which must not pass for numapod's once no call can bring it.
    fn forget_replaced_cpus(&mut self, online: &CpuSet) {
        let Some(older) = &self.replaced_cpus else { return };
        let values = [Some(&self.state.cpus), self.cpus_after_call(), self.unit.acknowledged_cpus()];
        if values.into_iter().flatten().any(|cpus| holds_cpus(cpus, older, online)) {
            return;
        }
        let Some((older, record)) = self.replaced_cpus.take().zip(self.record.as_mut()) else { return };
        if record.cpus.len() > 1 && record.cpus.contains(&older) && record.cpus_before != *older {
            record.cpus.retain(|cpus| *cpus != *older);
            self.is_record_stored = false;
        }
    }

    /// Its own `cpuset.cpus`, unless that confines nothing.
    pub(crate) fn confined_to(&self, online: &CpuSet) -> Option<&CpuSet> {
        (!is_unset(&self.state.cpus, online)).then_some(&self.state.cpus)
    }

    pub(crate) fn own_partition(&self) -> PartitionType {
        match self.state.partition.asked_for() {
            _ if !self.records(|record| record.partition) => PartitionType::Member,
            PartitionType::Isolated => PartitionType::Isolated,
            _ => PartitionType::Root,
        }
    }

    pub(crate) fn records(&self, is_so: impl FnOnce(&Record) -> bool) -> bool {
        self.record.as_deref().is_some_and(is_so)
    }

    /// Whether `cpuset.cpus` holds a value that numapod wrote.
    pub(crate) fn has_own_cpuset(&self, online: &CpuSet) -> bool {
        self.records(|record| record.cpus.iter().any(|value| holds_cpus(&self.state.cpus, value, online)))
    }

    /// `cpuset.cpus` as it was written, which on an older kernel is not always how it reads.
    pub(crate) fn cpus_as_written(&self, online: &CpuSet) -> CpuSet {
        let is_listed = self.records(|record| record.cpus.contains(&self.state.cpus));
        if is_listed { self.state.cpus.clone() } else { or_unset(&self.state.cpus, online) }
    }

    /// What the call on its way puts in `cpuset.cpus`. One from before numapod first wrote that file resets it.
    pub(crate) fn cpus_after_call(&self) -> Option<&CpuSet> {
        let written = self.record.as_ref().filter(|record| self.unit.in_flight.is_some() && !record.cpus.is_empty());
        self.unit.cpus_in_flight().or(written.map(|record| &record.cpus_before))
    }

    /// The record of a cgroup that numapod is about to change for the first time.
    pub(crate) fn blank_record(&self) -> Record {
        Record { mems_before: self.state.mems.clone(), ..Record::default() }
    }

    /// What `cpuset.cpus` would hold without numapod; empty for none.
    pub(crate) fn foreign_cpuset(&self, online: &CpuSet) -> CpuSet {
        let changed = self.record.as_ref().filter(|record| !record.cpus.is_empty());
        or_unset(changed.map_or(&self.state.cpus, |record| &record.cpus_before), online)
    }

    /// The CPUs that another component has set aside here for a partition.
    pub(crate) fn foreign_exclusive_cpus(&self) -> CpuSet {
        match &self.record {
            Some(record) if record.partition || !record.exclusive.is_empty() => {
                &self.state.cpus_exclusive - &record.exclusive
            }
            // Under a parent that is a partition, `cpuset.cpus` alone makes one.
            _ if self.state.cpus_exclusive.is_empty() && self.state.partition.is_in_force() => self.state.cpus.clone(),
            _ => self.state.cpus_exclusive.clone(),
        }
    }
}

fn limited_hugetlb(state: &CgroupState, earlier: &[Hugetlb]) -> Vec<Hugetlb> {
    let limited = state.hugetlb_max.iter().filter(|(hugetlb, limit)| limit.is_some() || earlier.contains(hugetlb));
    limited.map(|&(hugetlb, _)| hugetlb).collect()
}
