//! A model of systemd: units, calls that land late, reloads, and the files that it resets when it applies a unit.

use std::collections::BTreeMap;

use numapod_cgroupv2::{CgroupId, CgroupState, File, Setting};
use numapod_topology::CpuSet;

use crate::kernel::Kernel;

/// What systemd writes from a unit's properties. It has none for the group kill, which it turns off.
const RESET: [File; 6] = [File::Cpus, File::Mems, File::CpuMax, File::CpuWeight, File::MemoryMax, File::OomGroup];

/// The kernel's cgroups, and under the systemd driver their units.
#[derive(Clone)]
pub(crate) struct Host {
    pub kernel: Kernel,
    pub has_systemd: bool,
    /// Each unit's properties, as the files that they stand for.
    pub units: BTreeMap<CgroupId, CgroupState>,
    /// In the order in which they were made.
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub cgroup: CgroupId,
    pub settings: Vec<Setting>,
    pub stage: Stage,
    /// The agent that made it was killed, so nobody puts back what it resets, or hears its answer.
    pub is_orphaned: bool,
    pub then: Containers,
    /// Since it was made, a container of its pod has started, or something else has changed a cpuset there.
    pub is_overtaken: bool,
    /// The CPUs that a vandal has let each container onto since it was made.
    pub vandalized: Vec<(CgroupId, CpuSet)>,
}

/// The exclusive CPUs that were meant for each container at one moment.
pub(crate) type Containers = BTreeMap<CgroupId, CpuSet>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Queued,
    /// Nothing can stop it from landing.
    Sent,
    Landed,
}

impl Host {
    pub(crate) fn new(kernel: Kernel, has_systemd: bool) -> Self {
        Self { kernel, has_systemd, units: BTreeMap::new(), calls: Vec::new() }
    }

    /// As `systemctl set-property` does, or plain writes under the cgroupfs driver.
    pub(crate) fn set_properties(&mut self, id: &CgroupId, settings: impl IntoIterator<Item = Setting>) {
        for setting in settings {
            if self.has_systemd {
                self.units.entry(id.clone()).or_default().set(setting);
            } else {
                self.write_past_systemd(id, setting);
            }
        }
        self.apply(id);
    }

    pub(crate) fn write_past_systemd(&mut self, id: &CgroupId, setting: Setting) {
        self.kernel.write(id, setting).expect("only partitions can be refused");
    }

    pub(crate) fn apply(&mut self, id: &CgroupId) {
        if self.has_systemd {
            let unit = self.units.get(id).cloned().unwrap_or_default();
            let Some(state) = self.kernel.cgroups.get(id) else { return };
            let resets: Vec<_> = RESET.into_iter().map(|file| unit.get(file)).filter(|it| !state.holds(it)).collect();
            resets.into_iter().for_each(|setting| self.write_past_systemd(id, setting));
        }
    }

    pub(crate) fn reload(&mut self) {
        Vec::from_iter(self.kernel.cgroups.keys().cloned()).iter().for_each(|id| self.apply(id));
    }

    pub(crate) fn remove(&mut self, id: &CgroupId) {
        self.kernel.cgroups.remove(id);
        self.units.remove(id);
    }

    /// As `numapod_systemd::set_unit` does before it sends the call.
    pub(crate) fn send(&mut self, at: usize) {
        let (call, cgroups) = (&mut self.calls[at], &self.kernel.cgroups);
        let stands = |it: &Setting, state: &CgroupState| state.cpu_max.quota_us.is_none() || state.holds(it);
        call.settings
            .retain(|it| it.file() != File::CpuMax || cgroups.get(&call.cgroup).is_some_and(|state| stands(it, state)));
        let unit = self.units.get(&call.cgroup).cloned().unwrap_or_default();
        call.stage = if call.settings.iter().all(|setting| unit.holds(setting)) { Stage::Landed } else { Stage::Sent };
    }

    /// systemd takes the call, and the agent puts back the other files.
    pub(crate) fn land(&mut self, at: usize) {
        self.calls[at].stage = Stage::Landed;
        let Call { cgroup, settings, is_orphaned, .. } = self.calls[at].clone();
        let Some(before) = self.kernel.cgroups.get(&cgroup).cloned() else { return };
        self.set_properties(&cgroup, settings.clone());
        let is_other = |file: &File| settings.iter().all(|setting| setting.file() != *file) && !is_orphaned;
        for setting in RESET.into_iter().filter(is_other).map(|file| before.get(file)) {
            if !setting.to_string().is_empty() {
                self.write_past_systemd(&cgroup, setting);
            }
        }
    }
}
