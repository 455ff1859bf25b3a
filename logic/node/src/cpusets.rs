//! The one model of effective cpusets: where each cgroup's processes can run, by the kernel's rules.

use std::collections::BTreeMap;

use numapod_cgroupv2::{PartitionType, Setting};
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

/// One way to look at the tree.
#[derive(Clone, Copy)]
pub(crate) struct View {
    /// The kernel may invalidate a partition at any time.
    pub has_partitions: bool,
    pub counting: Counting,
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

/// Where a cgroup's CPUs come from.
enum Start {
    At(CpuSet),
    Within(usize),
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
            Setting::Partition(asked) => {
                let was_root = std::mem::replace(&mut files.is_partition, asked.is_root());
                Setting::Partition(if was_root { PartitionType::Root } else { PartitionType::Member })
            }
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
        self.runs_on(index, true)
    }

    /// Where they could run if no partition were valid.
    pub(crate) fn without_partitions(&self, index: usize) -> CpuSet {
        self.runs_on(index, false)
    }

    /// Everywhere that they can run, with or without partitions, whichever of the counted values lands.
    pub(crate) fn reach(&self, index: usize, counting: Counting) -> CpuSet {
        let mut reach = self.seen(index, View { has_partitions: false, counting });
        if self.has_partitions() {
            reach |= &self.seen(index, View { has_partitions: true, counting });
        }
        reach
    }

    /// Everywhere that the call on its way can put it, even if systemd first brings back an older cpuset above it.
    pub(crate) fn reach_of_call(&self, index: usize) -> Option<CpuSet> {
        let cpus = self.tree.cgroup(index).cpus_after_call()?;
        let mut reach = CpuSet::new();
        for has_partitions in [false, true] {
            match self.start(index, has_partitions) {
                Start::At(own) => reach |= &own,
                Start::Within(parent) => {
                    let parents = self.outcomes(parent, View { has_partitions, counting: Counting::Reload });
                    parents.iter().for_each(|parent| reach |= &within(cpus, parent));
                }
            }
        }
        Some(reach)
    }

    /// Everywhere that they can run in one view.
    pub(crate) fn seen(&self, index: usize, view: View) -> CpuSet {
        if self.is_unsure(index, view.counting) {
            self.outcomes(index, view).iter().collect()
        } else {
            self.runs_on(index, view.has_partitions)
        }
    }

    /// Whether these CPUs would bound it, whichever of the counted values lands above it. With none of them in its
    /// parent it gets all the parent's.
    pub(crate) fn is_bounded_by(&self, index: usize, cpus: &CpuSet, view: View) -> bool {
        match self.start(index, view.has_partitions) {
            Start::At(_) => true,
            Start::Within(parent) => self.outcomes(parent, view).iter().all(|above| !above.is_disjoint(cpus)),
        }
    }

    /// Whether systemd may yet change its cpuset, or one above it.
    fn is_unsure(&self, index: usize, counting: Counting) -> bool {
        let mut path = std::iter::once(index).chain(self.tree.ancestors(index));
        counting > Counting::FilesOnly && path.any(|index| !self.other_values(index, counting).is_empty())
    }

    fn runs_on(&self, index: usize, has_partitions: bool) -> CpuSet {
        match self.start(index, has_partitions) {
            Start::At(cpus) => cpus,
            Start::Within(parent) => within(self.cpus(index), &self.runs_on(parent, has_partitions)),
        }
    }

    fn outcomes(&self, index: usize, view: View) -> Vec<CpuSet> {
        let parents = match self.start(index, view.has_partitions) {
            Start::At(cpus) => return vec![cpus],
            Start::Within(parent) => self.outcomes(parent, view),
        };
        let mut values = self.other_values(index, view.counting);
        values.push(self.cpus(index));
        values.iter().flat_map(|cpus| parents.iter().map(|parent| within(cpus, parent))).collect()
    }

    fn start(&self, index: usize, has_partitions: bool) -> Start {
        let (online, has_partitions) = (self.tree.online(), has_partitions && self.has_partitions());
        let partition = has_partitions.then(|| self.partition(index)).flatten();
        match (partition.filter(|cpus| !cpus.is_disjoint(online)), self.tree.entries[index].parent) {
            (Some(cpus), _) => Start::At(cpus & online),
            (None, Some(parent)) => Start::Within(parent),
            (None, None) if has_partitions => Start::At(online - &self.partitioned),
            (None, None) => Start::At(online.clone()),
        }
    }

    fn other_values(&self, index: usize, counting: Counting) -> Vec<&CpuSet> {
        let (cgroup, mut values) = (self.tree.cgroup(index), Vec::new());
        // The record does not tell of a first change that is only planned.
        if counting == Counting::Reload
            && self.cpus(index) != &cgroup.state.cpus
            && !cgroup.records(|it| !it.cpus.is_empty())
        {
            return Vec::from_iter(self.tree.can_call(index).then_some(&cgroup.state.cpus));
        }
        let Some(record) = cgroup.record.as_ref().filter(|_| counting > Counting::FilesOnly) else { return values };
        values.extend(cgroup.cpus_after_call());
        if !record.cpus.is_empty() && self.tree.can_call(index) {
            let is_unknown = counting == Counting::Reload && cgroup.unit.acknowledged_cpus().is_none();
            if is_unknown || self.tree.may_have_earlier_call(index) {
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
