//! The one model of effective cpusets: where each cgroup's processes can run, by the kernel's rules.

use std::collections::BTreeMap;

use numapod_cgroupv2::Setting;
use numapod_topology::CpuSet;

use crate::observed::Tree;

/// A cgroup runs on the part of its own set that its parent has. If there is none, it runs on all that its parent has.
pub(crate) fn within(cpus: &CpuSet, parent: &CpuSet) -> CpuSet {
    if cpus.is_disjoint(parent) { parent.clone() } else { cpus & parent }
}

/// Which of the values that systemd may yet write to a file count beside the one that is there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Counting {
    FilesOnly,
    /// Those in calls that are on their way.
    CallsInFlight,
    /// Those too that a reload would bring back.
    Reload,
}

/// The observed tree, with some files given other values.
#[derive(Clone)]
pub(crate) struct Cpusets<'a> {
    tree: &'a Tree<'a>,
    changed: BTreeMap<usize, Files>,
    partitioned: CpuSet,
}

#[derive(Clone)]
struct Files {
    cpus: CpuSet,
    exclusive: CpuSet,
    is_partition: bool,
}

impl<'a> Cpusets<'a> {
    pub(crate) fn new(tree: &'a Tree<'a>) -> Self {
        let mut cpusets = Self { tree, changed: BTreeMap::new(), partitioned: CpuSet::new() };
        cpusets.sum_partitions();
        cpusets
    }

    fn sum_partitions(&mut self) {
        self.partitioned = (0..self.tree.entries.len()).filter_map(|index| self.partition(index)).collect();
    }

    /// Gives the file a value, and returns the one that it had. Other files than those of cpusets are passed over.
    pub(crate) fn set(&mut self, index: usize, setting: Setting) -> Setting {
        let state = &self.tree.cgroup(index).state;
        let files = self.changed.entry(index).or_insert_with(|| Files {
            cpus: state.cpus.clone(),
            exclusive: state.cpus_exclusive.clone(),
            is_partition: state.partition.is_in_force(),
        });
        let was_partition = files.is_partition;
        let before = match setting {
            Setting::Cpus(cpus) => Setting::Cpus(std::mem::replace(&mut files.cpus, cpus)),
            Setting::ExclusiveCpus(cpus) => Setting::ExclusiveCpus(std::mem::replace(&mut files.exclusive, cpus)),
            Setting::Partition(is_root) => Setting::Partition(std::mem::replace(&mut files.is_partition, is_root)),
            other => other,
        };
        if was_partition || files.is_partition {
            self.sum_partitions();
        }
        before
    }

    pub(crate) fn cpus(&self, index: usize) -> &CpuSet {
        self.changed.get(&index).map_or(&self.tree.cgroup(index).state.cpus, |files| &files.cpus)
    }

    pub(crate) fn exclusive(&self, index: usize) -> &CpuSet {
        self.changed.get(&index).map_or(&self.tree.cgroup(index).state.cpus_exclusive, |files| &files.exclusive)
    }

    /// Its CPUs, if it is a partition.
    pub(crate) fn partition(&self, index: usize) -> Option<&CpuSet> {
        let observed = || self.tree.cgroup(index).state.partition.is_in_force();
        let is_partition = self.changed.get(&index).map_or_else(observed, |files| files.is_partition);
        is_partition.then(|| Some(self.exclusive(index)).filter(|cpus| !cpus.is_empty()).unwrap_or(self.cpus(index)))
    }

    pub(crate) fn has_partitions(&self) -> bool {
        !self.partitioned.is_empty()
    }

    /// What its own file allows.
    pub(crate) fn allowed(&self, index: usize) -> CpuSet {
        within(self.cpus(index), self.tree.online())
    }

    /// Where its processes can run.
    pub(crate) fn effective(&self, index: usize) -> CpuSet {
        let online = self.tree.online();
        match (self.partition(index).filter(|cpus| !cpus.is_disjoint(online)), self.tree.entries[index].parent) {
            (Some(cpus), _) => cpus & online,
            (None, Some(parent)) => within(self.cpus(index), &self.effective(parent)),
            (None, None) => online - &self.partitioned,
        }
    }

    /// Where they could run if no partition were valid, as the kernel may decide at any time.
    pub(crate) fn without_partitions(&self, index: usize) -> CpuSet {
        match self.tree.entries[index].parent {
            Some(parent) => within(self.cpus(index), &self.without_partitions(parent)),
            None => self.tree.online().clone(),
        }
    }

    /// Everywhere that they can run, with or without partitions, whichever of the counted values lands.
    pub(crate) fn reach(&self, index: usize, counting: Counting) -> CpuSet {
        let is_unsure = |index| !self.other_values(index, counting).is_empty();
        let mut reach = if is_unsure(index) || self.tree.ancestors(index).any(is_unsure) {
            self.outcomes(index, counting).iter().collect()
        } else {
            self.without_partitions(index)
        };
        if self.has_partitions() {
            reach |= &self.effective(index);
        }
        reach
    }

    fn outcomes(&self, index: usize, counting: Counting) -> Vec<CpuSet> {
        let Some(parent) = self.tree.entries[index].parent else { return vec![self.tree.online().clone()] };
        let (mut values, parents) = (self.other_values(index, counting), self.outcomes(parent, counting));
        values.push(self.cpus(index));
        values.iter().flat_map(|cpus| parents.iter().map(|parent| within(cpus, parent))).collect()
    }

    fn other_values(&self, index: usize, counting: Counting) -> Vec<&CpuSet> {
        let (cgroup, mut values) = (self.tree.cgroup(index), Vec::new());
        let Some(record) = cgroup.record.as_ref().filter(|_| counting > Counting::FilesOnly) else { return values };
        values.extend(cgroup.unit.cpus_in_flight());
        if !record.cpus.is_empty() && self.tree.can_call(index) {
            if cgroup.unit.is_inherited {
                values.extend(&record.cpus);
            }
            if counting == Counting::Reload {
                values.push(cgroup.unit.acknowledged_cpus().unwrap_or(self.tree.online()));
            }
        }
        values.retain(|&cpus| cpus != self.cpus(index));
        values
    }
}
