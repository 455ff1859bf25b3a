//! A model of the cgroup tree, with the kernel's rules for effective sets.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use numapod_cgroupv2::{CgroupId, CgroupState, QosClass, Setting};
use numapod_topology::{CpuSet, Machine, NodeSet};

#[derive(Clone)]
pub(crate) struct Kernel {
    pub online: CpuSet,
    possible: (CpuSet, NodeSet),
    /// On older kernels a cpuset that has processes cannot be cleared, and the writer fills it instead.
    cannot_clear: bool,
    pub cgroups: BTreeMap<CgroupId, CgroupState>,
}

impl Kernel {
    pub(crate) fn new(machine: &Machine, cannot_clear: bool) -> Self {
        let parents = [CgroupId::Root].into_iter().chain(QosClass::ALL.map(CgroupId::Qos));
        Self {
            online: machine.online().clone(),
            possible: (machine.online().clone(), machine.nodes().iter().map(|node| node.id).collect()),
            cannot_clear,
            cgroups: parents.map(|id| (id, CgroupState::default())).collect(),
        }
    }

    pub(crate) fn parent(&self, id: &CgroupId) -> Option<CgroupId> {
        match id {
            CgroupId::Root => None,
            CgroupId::Qos(_) => Some(CgroupId::Root),
            CgroupId::Pod(_) => Some(self.cgroups[id].class.map_or(CgroupId::Root, CgroupId::Qos)),
            CgroupId::Container(uid, _) => Some(CgroupId::Pod(uid.clone())),
        }
    }

    fn children(&self, id: &CgroupId) -> impl Iterator<Item = &CgroupState> {
        self.cgroups.iter().filter(move |(other, _)| self.parent(other).as_ref() == Some(id)).map(|(_, state)| state)
    }

    pub(crate) fn partitioned(&self) -> CpuSet {
        // Each is listed on the root, so where that lists none there is nothing to look for.
        if self.cgroups[&CgroupId::Root].cpus_exclusive.is_empty() {
            return CpuSet::new();
        }
        let roots = self.cgroups.values().filter(|state| state.partition.is_in_force());
        roots.map(|state| &state.cpus_exclusive).collect()
    }

    pub(crate) fn effective(&self, id: &CgroupId) -> CpuSet {
        let state = &self.cgroups[id];
        if state.partition.is_in_force() && !state.cpus_exclusive.is_disjoint(&self.online) {
            return &state.cpus_exclusive & &self.online;
        }
        let parent =
            self.parent(id).map_or_else(|| &self.online - &self.partitioned(), |parent| self.effective(&parent));
        Some(&state.cpus & &parent).filter(|within| !within.is_empty()).unwrap_or(parent)
    }

    fn effective_mems(&self, id: &CgroupId) -> NodeSet {
        let parent = self.parent(id).map_or_else(|| self.possible.1.clone(), |parent| self.effective_mems(&parent));
        Some(&self.cgroups[id].mems & &parent).filter(|within| !within.is_empty()).unwrap_or(parent)
    }

    /// The most CPU time that its processes can use, in thousandths of a CPU.
    pub(crate) fn ceiling(&self, id: &CgroupId) -> u64 {
        let quota = |id: &CgroupId| self.cgroups[id].cpu_max.quota_us.map_or(u64::MAX, |us| us / 100);
        let alone = |id: &CgroupId| quota(id).min(u64::from(self.effective(id).count()) * 1000);
        if let CgroupId::Container(uid, _) = id {
            return alone(id).min(quota(&CgroupId::Pod(uid.clone())));
        }
        // A container that is added later has no limit, as an ephemeral one never does.
        alone(id)
    }

    pub(crate) fn containers(&self) -> impl Iterator<Item = &CgroupId> {
        self.cgroups.keys().filter(|id| matches!(id, CgroupId::Container(..)))
    }

    pub(crate) fn read(&self, id: &CgroupId) -> CgroupState {
        let populated = match id {
            CgroupId::Pod(uid) => self.containers().any(|container| container.pod_uid() == Some(uid)),
            _ => true,
        };
        let (cpus_effective, mems_effective) = (self.effective(id), self.effective_mems(id));
        CgroupState { populated, cpus_effective, mems_effective, ..self.cgroups[id].clone() }
    }

    pub(crate) fn read_pod(&self, uid: &Arc<str>) -> Vec<(CgroupId, CgroupState)> {
        let ids = self.cgroups.keys().filter(|id| id.pod_uid() == Some(uid));
        ids.map(|id| (id.clone(), self.read(id))).collect()
    }

    /// Fails as the kernel does where exclusive CPUs are a sibling's, or a partition's are not its ancestors'.
    pub(crate) fn write(&mut self, id: &CgroupId, setting: Setting) -> Result<(), String> {
        let setting = match setting {
            Setting::Cpus(cpus) if cpus.is_empty() && self.cannot_clear => Setting::Cpus(self.possible.0.clone()),
            Setting::Mems(mems) if mems.is_empty() && self.cannot_clear => Setting::Mems(self.possible.1.clone()),
            setting => setting,
        };
        let mut siblings =
            self.cgroups.iter().filter(|(other, _)| *other != id && self.parent(other) == self.parent(id));
        match &setting {
            Setting::ExclusiveCpus(cpus) if siblings.any(|(_, state)| !state.cpus_exclusive.is_disjoint(cpus)) => {
                return Err("invalid argument".into());
            }
            Setting::ExclusiveCpus(cpus) if self.children(id).any(|it| !it.cpus_exclusive.is_subset(cpus)) => {
                return Err("a partition below would become invalid".into());
            }
            Setting::Partition(asked) if asked.is_root() => {
                let cpus = &self.cgroups[id].cpus_exclusive;
                let mut ancestors = std::iter::successors(self.parent(id), |id| self.parent(id));
                if cpus.is_empty() || ancestors.any(|ancestor| !cpus.is_subset(&self.cgroups[&ancestor].cpus_exclusive))
                {
                    return Err("invalid partition".into());
                }
            }
            _ => {}
        }
        self.cgroups.get_mut(id).expect("the cgroup exists").set(setting);
        Ok(())
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cgroups.iter().try_for_each(
            |(id, CgroupState { cpus, cpus_exclusive, partition, cpu_max, record, .. })| {
                let (on, record) = (self.effective(id), Setting::Record(record.clone()));
                writeln!(
                    f,
                    "{id}: cpus [{cpus}] exclusive [{cpus_exclusive}] {partition:?}, on [{on}], {cpu_max}, {record}"
                )
            },
        )
    }
}
