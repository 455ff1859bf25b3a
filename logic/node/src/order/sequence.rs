//! The list of writes as it grows, and the single steps that are added to it. A step that is not needed adds none.

use numapod_cgroupv2::{File, Setting};
use numapod_topology::CpuSet;

use super::target::Target;
use crate::cgroup::is_open;
use crate::event::Write;
use crate::promise::Division;

pub(super) struct Sequence<'a> {
    pub all: &'a CpuSet,
    pub division: &'a Division,
    pub writes: Vec<Write>,
}

impl Sequence<'_> {
    pub(super) fn set(&mut self, target: &mut Target, setting: Setting) {
        if target.cgroup.deviations.is_due(setting.file()) && !target.state.holds(&setting) {
            target.state.set(setting.clone());
            self.writes.push(Write { cgroup: target.cgroup.id.clone(), setting, direct: target.direct });
        }
    }

    pub(super) fn finish(&mut self, target: &mut Target, file: File) {
        if let Some(expected) = target.expected(file) {
            self.set(target, expected.clone());
        }
    }

    pub(super) fn finish_all(&mut self, target: &mut Target, is_next: impl Fn(&Setting) -> bool) {
        for deviation in target.cgroup.deviations.iter().filter(|deviation| is_next(&deviation.expected)) {
            self.set(target, deviation.expected.clone());
        }
    }

    /// What its own file allows.
    pub(super) fn span(&self, target: &Target) -> CpuSet {
        self.or_all(&target.state.cpus)
    }

    pub(super) fn wanted(&self, target: &Target) -> CpuSet {
        self.or_all(target.cgroup.promise.cpus.as_ref().unwrap_or(&target.state.cpus))
    }

    fn or_all(&self, cpus: &CpuSet) -> CpuSet {
        if is_open(cpus, self.all) || cpus.is_disjoint(self.all) { self.all.clone() } else { cpus & self.all }
    }

    /// A step on the way, taken only if it changes where the cgroup can run.
    pub(super) fn confine(&mut self, target: &mut Target, cpus: CpuSet) {
        if !cpus.is_empty() && cpus != self.span(target) {
            self.set(target, Setting::Cpus(if is_open(&cpus, self.all) { CpuSet::new() } else { cpus }));
        }
    }

    /// Adds those of its wanted CPUs that are `among` these.
    pub(super) fn widen(&mut self, target: &mut Target, among: &CpuSet) {
        self.confine(target, &self.span(target) | &(&self.wanted(target) & among));
    }

    pub(super) fn widen_exclusive(&mut self, target: &mut Target) {
        if let Some(Setting::ExclusiveCpus(wanted)) = target.expected(File::ExclusiveCpus) {
            self.set(target, Setting::ExclusiveCpus(&target.state.cpus_exclusive | wanted));
        }
    }

    /// A kill in mid-shrink can leave CPUs here that are another pod's by now, and the kernel lets no two list one.
    pub(super) fn shed_exclusive(&mut self, target: &mut Target, foreign: &CpuSet) {
        let kept = &target.state.cpus_exclusive - foreign;
        if kept.is_empty() && !target.state.cpus_exclusive.is_empty() {
            self.end_partition(target);
        }
        self.set(target, Setting::ExclusiveCpus(kept));
    }

    pub(super) fn end_partition(&mut self, target: &mut Target) {
        self.finish_all(target, |setting| *setting == Setting::Partition(false));
        self.finish_all(target, |setting| matches!(setting, Setting::ExclusiveCpus(cpus) if cpus.is_empty()));
    }
}
