//! One cgroup: what the kernel last showed, what it was promised, and how the two differ.

use jiff::Timestamp;
use numapod_cgroupv2::{CgroupId, CgroupState, File, QosClass};
use numapod_topology::CpuSet;

use crate::deviation::Deviations;
use crate::promise::Promise;

#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    pub id: CgroupId,
    pub state: CgroupState,
    pub first_seen: Timestamp,
    pub last_read: Timestamp,
    /// Files that someone else changed since the last review.
    pub touched: Vec<File>,
    pub promise: Promise,
    pub deviations: Deviations,
}

impl Cgroup {
    pub(crate) fn new(id: CgroupId, state: CgroupState, now: Timestamp) -> Self {
        Self {
            id,
            state,
            first_seen: now,
            last_read: now,
            touched: Vec::new(),
            promise: Promise::default(),
            deviations: Deviations::default(),
        }
    }

    /// Takes in a fresh reading. `written` is the file that numapod itself has just changed.
    pub(crate) fn observe(&mut self, state: CgroupState, written: Option<File>, now: Timestamp) {
        self.last_read = now;
        if state == self.state {
            return;
        }
        let plain = [File::Cpus, File::Mems, File::CpuMax, File::CpuWeight, File::MemoryMax, File::ExclusiveCpus];
        let hugetlb = state.hugetlb_max.iter().map(|&(page, _)| File::HugetlbMax(page));
        for file in plain.into_iter().chain([File::Partition]).chain(hugetlb) {
            if Some(file) != written && state.get(file) != self.state.get(file) && !self.touched.contains(&file) {
                self.touched.push(file);
            }
        }
        self.state = state;
    }

    /// Its own `cpuset.cpus`, unless that confines nothing.
    pub(crate) fn confined_to(&self, all: &CpuSet) -> Option<&CpuSet> {
        (!is_open(&self.state.cpus, all)).then_some(&self.state.cpus)
    }

    /// Where its processes can run, by the kernel's rule: a set that misses the parent's gets the parent's.
    pub(crate) fn reach(&self, parent: &CpuSet) -> CpuSet {
        let within = &self.state.cpus & parent;
        if within.is_empty() { parent.clone() } else { within }
    }
}

/// Older kernels cannot clear the cpuset of a cgroup that has processes, so a full set counts as none.
pub(crate) fn is_open(cpus: &CpuSet, all: &CpuSet) -> bool {
    cpus.is_empty() || all.is_subset(cpus)
}

pub(crate) fn observe_slot(slot: &mut Option<Cgroup>, id: CgroupId, state: CgroupState, now: Timestamp) {
    match slot {
        Some(cgroup) => cgroup.observe(state, None, now),
        None => *slot = Some(Cgroup::new(id, state, now)),
    }
}

/// The cgroups above the pods.
#[derive(Clone, Debug, Default)]
pub(crate) struct Top {
    pub root: Option<Cgroup>,
    pub burstable: Option<Cgroup>,
    pub best_effort: Option<Cgroup>,
}

impl Top {
    pub(crate) fn slot(&mut self, id: &CgroupId) -> Option<&mut Option<Cgroup>> {
        match id {
            CgroupId::Root => Some(&mut self.root),
            CgroupId::Qos(QosClass::Burstable) => Some(&mut self.burstable),
            CgroupId::Qos(QosClass::BestEffort) => Some(&mut self.best_effort),
            CgroupId::Pod(_) | CgroupId::Container(..) => None,
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Cgroup> {
        [&self.root, &self.burstable, &self.best_effort].into_iter().flatten()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Cgroup> {
        [&mut self.root, &mut self.burstable, &mut self.best_effort].into_iter().flatten()
    }

    /// Where a pod of this class can run when it has no cpuset of its own.
    pub(crate) fn reach(&self, class: Option<QosClass>, all: &CpuSet) -> CpuSet {
        let parent = match class {
            Some(QosClass::Burstable) => self.burstable.as_ref(),
            Some(QosClass::BestEffort) => self.best_effort.as_ref(),
            None => None,
        };
        parent.map_or_else(|| all.clone(), |parent| parent.reach(all))
    }
}
