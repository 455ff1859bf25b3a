//! Other writers: a vandal whose writes are to be repaired, and a component whose values are to be left alone.

use fastrand::Rng;
use numapod_cgroupv2::{CgroupId, Partition, Setting};
use numapod_topology::{CpuId, CpuSet};

use crate::systemd::Host;

/// It only ever clears a cpuset, since one that is narrowed while the agent is down looks like a placement.
pub(crate) fn vandalism(rng: &mut Rng) -> Setting {
    match rng.u8(..3) {
        0 => Setting::CpuWeight(7),
        1 => Setting::MemoryMax(Some(1 << 40)),
        _ => Setting::Cpus(CpuSet::new()),
    }
}

/// What another component has set, and expects to find again.
#[derive(Default)]
pub(crate) struct Component {
    pub values: Vec<(CgroupId, Setting)>,
    /// Its one partition, with the cgroups above it.
    pub partition: Option<(Vec<CgroupId>, CpuId)>,
}

impl Component {
    /// Sets a weight or a cpuset, as `systemctl set-property` would.
    pub(crate) fn set(&mut self, host: &mut Host, id: &CgroupId, rng: &mut Rng) -> Setting {
        let first = rng.u32(..14);
        // No node pool has a gap of one CPU in the reserved ones, so this is never taken for one.
        let cpus = [first.max(2), first + 2, 1].map(CpuId).into_iter().collect();
        let setting = if rng.bool() { Setting::CpuWeight(7) } else { Setting::Cpus(cpus) };
        host.set_properties(id, [setting.clone()]);
        if matches!(id, CgroupId::Container(..)) {
            host.write_past_systemd(id, Setting::OomGroup(true));
        }
        self.values.retain(|(other, value)| other != id || value.file() != setting.file());
        self.values.push((id.clone(), setting.clone()));
        setting
    }

    /// Isolates a container on one CPU, as CRI-O does. False if the CPU is in a partition already.
    pub(crate) fn isolate(&mut self, host: &mut Host, id: &CgroupId, cpu: CpuId) -> bool {
        let kernel = &mut host.kernel;
        if self.partition.is_some() || kernel.cgroups.values().any(|state| state.cpus_exclusive.contains(cpu)) {
            return false;
        }
        let path = Vec::from_iter(std::iter::successors(Some(id.clone()), |id| kernel.parent(id)));
        for id in &path {
            kernel.cgroups.get_mut(id).expect("it exists").cpus_exclusive.insert(cpu);
        }
        kernel.cgroups.get_mut(id).expect("it exists").partition = Partition::Isolated;
        self.partition = Some((path, cpu));
        true
    }

    /// Forgets what went with a cgroup. True if that ended its partition.
    pub(crate) fn tidy(&mut self, host: &mut Host) -> bool {
        let cgroups = &mut host.kernel.cgroups;
        self.values.retain(|(id, _)| cgroups.contains_key(id));
        let Some((path, cpu)) = self.partition.take_if(|(path, _)| !cgroups.contains_key(&path[0])) else {
            return false;
        };
        for id in path {
            cgroups.entry(id).and_modify(|state| state.cpus_exclusive -= &CpuSet::from_iter([cpu]));
        }
        true
    }

    pub(crate) fn cpuset(&self, id: &CgroupId) -> Option<&CpuSet> {
        self.values.iter().find_map(|(other, setting)| match setting {
            Setting::Cpus(cpus) if other == id => Some(cpus),
            _ => None,
        })
    }

    pub(crate) fn exclusive_cpus(&self, id: &CgroupId) -> CpuSet {
        self.partition.iter().filter(|(path, _)| path.contains(id)).map(|&(_, cpu)| cpu).collect()
    }
}
