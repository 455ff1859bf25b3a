//! What systemd is known to have for one cgroup's unit. It writes that to the files whenever it applies the unit.

use numapod_cgroupv2::{File, Setting};
use numapod_topology::CpuSet;

use crate::event::Answer;

#[derive(Clone, Debug, Default)]
pub(crate) struct Unit {
    /// For a file that is not listed, systemd may have anything.
    acknowledged: Vec<Setting>,
    /// The one call that is on its way.
    pub in_flight: Option<Vec<Setting>>,
    /// An earlier agent set its properties.
    pub is_inherited: bool,
    pub is_refused: bool,
}

impl Unit {
    pub(crate) fn acknowledged(&self, file: File) -> Option<&Setting> {
        self.acknowledged.iter().find(|setting| setting.file() == file)
    }

    pub(crate) fn acknowledged_cpus(&self) -> Option<&CpuSet> {
        cpus_in(&self.acknowledged)
    }

    pub(crate) fn cpus_in_flight(&self) -> Option<&CpuSet> {
        cpus_in(self.in_flight.as_ref()?)
    }

    pub(crate) fn is_lifting_quota(&self) -> bool {
        self.in_flight.iter().flatten().any(Setting::lifts_quota)
    }

    pub(super) fn forget(&mut self, file: File) {
        self.acknowledged.retain(|setting| setting.file() != file);
    }

    pub(super) fn end_call(&mut self, answer: Answer) {
        self.in_flight.take().into_iter().flatten().for_each(|setting| self.forget(setting.file()));
        match answer {
            Answer::Acknowledged(settings) => self.acknowledged.extend(settings),
            Answer::Refused => self.is_refused = true,
            Answer::Unreachable => {}
        }
        self.acknowledged.shrink_to_fit();
    }
}

fn cpus_in(settings: &[Setting]) -> Option<&CpuSet> {
    settings.iter().find_map(|setting| if let Setting::Cpus(cpus) = setting { Some(cpus) } else { None })
}
