//! Who can run on whose CPUs, going by the kernel's files and not by what was written to them.

use numapod_cgroupv2::File;
use numapod_topology::CpuSet;

use crate::node::Node;
use crate::pod::{Container, Pod};

impl Node {
    /// Each running container of `pod` that can run on other pods' CPUs, with those CPUs.
    pub(crate) fn intrusions<'a>(&self, pod: &'a Pod) -> Vec<(&'a Container, CpuSet)> {
        let reach = self.foreign_reach(pod);
        let Some((reach, foreign)) = reach.filter(|(reach, foreign)| !reach.is_disjoint(foreign)) else {
            return Vec::new();
        };
        // The static policy leaves pause containers on every CPU.
        let counts = |container: &&Container| {
            container.cgroup.state.populated && (!self.kubelet.is_static() || container.cgroup.promise.cpus.is_some())
        };
        let intrusion = |container: &'a Container| {
            let cpus = &(&container.cgroup.reach(&reach) & &container.cgroup.state.cpus_effective) & &foreign;
            (!cpus.is_empty()).then_some((container, cpus))
        };
        pod.containers.iter().filter(counts).filter_map(intrusion).collect()
    }

    /// Where the pod's cgroup can run, and what other pods hold.
    fn foreign_reach(&self, pod: &Pod) -> Option<(CpuSet, CpuSet)> {
        let own = pod.cgroup.as_ref().filter(|_| !self.division.held.is_empty() && !pod.is_over())?;
        Some((own.reach(&self.top.reach(pod.class(), self.machine.online())), &self.division.held - &pod.held))
    }

    pub(crate) fn watch_intruders(&mut self) {
        let intruding: Vec<bool> =
            self.pods.values().map(|pod| !pod.is_quiet && !self.intrusions(pod).is_empty()).collect();
        let grace = self.intruder_grace();
        for (pod, is_intruding) in self.pods.values_mut().zip(intruding) {
            pod.intruding_since = is_intruding.then(|| pod.intruding_since.unwrap_or(self.clock.now));
            pod.is_intruder = pod.intruding_since.is_some_and(|since| self.clock.passed(since, grace));
        }
    }

    fn intruder_grace(&self) -> jiff::SignedDuration {
        // Longer than the repair's own wait, so that what is mended in time is not reported twice.
        let repair = if self.kubelet.is_static() { crate::review::KUBELET_GRACE } else { jiff::SignedDuration::ZERO };
        repair + crate::review::APPLY_GRACE
    }

    /// The held CPUs that a pod other than their holder can reach.
    pub(crate) fn exposed(&self) -> CpuSet {
        let reaches =
            self.pods.values().filter(|_| !self.kubelet.is_static()).filter_map(|pod| self.foreign_reach(pod));
        reaches.fold(CpuSet::new(), |exposed, (reach, foreign)| &exposed | &(&reach & &foreign))
    }

    /// Whether the kernel shows the pod on its CPUs and memory nodes, and alone there.
    pub(crate) fn is_applied(&self, pod: &Pod, exposed: &CpuSet) -> bool {
        let parent = self.top.reach(pod.class(), self.machine.online());
        let is_kept = |file| pod.cgroups().all(|cgroup| cgroup.deviations.get(file).is_none());
        let is_planned_only = pod.held.is_empty();
        !is_planned_only
            && pod.held.is_disjoint(exposed)
            && pod.held.is_subset(&parent)
            && is_kept(File::Cpus)
            && is_kept(File::Mems)
    }
}
