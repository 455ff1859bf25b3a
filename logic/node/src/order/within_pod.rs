//! The order of the writes within one pod.

use numapod_cgroupv2::{CgroupState, File, Partition, Setting};
use numapod_topology::CpuSet;

use super::sequence::Sequence;
use super::target::{PodTargets, Target};
use crate::promise::Source;

impl Sequence<'_> {
    /// Moves what runs on the node pool to the pool as it is now, and off every other pod's CPUs.
    pub(super) fn follow_pool(&mut self, pod: &mut PodTargets) {
        let (pool, foreign) = (&self.division.pool, &self.division.held - pod.held);
        self.open_partition(pod);
        let stays = |sequence: &Self, target: &Target| sequence.wanted(target).is_subset(pool);
        // Bound for the pod's own CPUs, it keeps to the node pool until `arrange` has made room there.
        let leaves = |sequence: &Self, target: &Target| {
            !pod.held.is_empty() && !stays(sequence, target) && sequence.span(target).is_disjoint(pod.held)
        };
        // So does a pod whose own CPUs are all lent to its containers' partitions.
        let lends = |own: &Target| !own.state.cpus_exclusive.is_empty() && own.state.partition != Partition::Root;
        let is_left =
            pod.own.as_ref().is_some_and(lends) || pod.containers.iter().any(|container| leaves(self, container));
        let is_crossed = pod.own.as_ref().is_some_and(|own| !self.span(own).is_disjoint(&foreign));
        if let Some(own) = &mut pod.own {
            if is_left && is_crossed {
                self.confine(own, &self.span(own) | pool);
            } else if pod.containers.iter().any(|container| stays(self, container)) {
                self.widen(own, pool);
            }
        }
        for container in &mut pod.containers {
            if stays(self, container) {
                self.finish(container, File::Cpus);
            } else if is_crossed && leaves(self, container) {
                self.confine(container, pool.clone());
            }
        }
        self.end_demoted_partitions(pod);
        let Some(own) = &mut pod.own else { return };
        self.end_partition(own);
        let (span, wanted) = (self.span(own), self.wanted(own));
        let only_inherits = &wanted == self.all && &span == self.all;
        if wanted.is_subset(pool) {
            self.finish(own, File::Cpus);
        } else if is_crossed && !only_inherits {
            let shared = if is_left { pool.clone() } else { &wanted & pool };
            let clear = &shared | &(&span & pod.held);
            self.confine(own, if clear.is_empty() { pool.clone() } else { clear });
        }
    }

    /// Ends a pod's partition, which nothing can leave while it stands. Its cpusets count from then on.
    fn open_partition(&mut self, pod: &mut PodTargets) {
        let Some(own) = pod.own.as_mut().filter(|own| own.ends_partition()) else { return };
        let (pool, partition) = (&self.division.pool, &own.cgroup.state.cpus_exclusive);
        self.confine(own, pool | &(&self.span(own) & &(pod.held | partition)));
        for container in &mut pod.containers {
            if self.inherits(container, partition) && self.wanted(container).is_subset(pool) {
                self.finish(container, File::Cpus);
            }
        }
        self.finish(own, File::Partition);
    }

    /// A container that is exclusive no more goes straight to its new CPUs if it can, as a sibling may have its old ones.
    fn end_demoted_partitions(&mut self, pod: &mut PodTargets) {
        let span = pod.own.as_ref().map_or_else(CpuSet::new, |own| self.span(own));
        let mut partitioned: CpuSet = pod.containers.iter().map(|container| &container.state.cpus_exclusive).collect();
        for container in pod.containers.iter_mut().filter(|container| !container.cgroup.promise.pinned) {
            if container.ends_partition() {
                partitioned -= &container.state.cpus_exclusive;
                if self.wanted(container).is_subset(&(&span - &partitioned)) {
                    self.finish(container, File::Cpus);
                }
            }
            self.end_partition(container);
        }
    }

    /// Whether it runs on all of its parent's CPUs, for want of any of its own there.
    fn inherits(&self, container: &Target, parent: &CpuSet) -> bool {
        &self.span(container) == self.all || self.span(container).is_disjoint(parent)
    }

    /// Lays a pod out on its own CPUs, which no other pod can reach by now.
    pub(super) fn arrange(&mut self, pod: &mut PodTargets) {
        let is_pinned = |target: &&mut Target| target.cgroup.promise.pinned;
        if let Some(own) = &mut pod.own {
            // One write confines a new pod whole. A container with a set of its own must move before its parent narrows.
            if pod.confines_no_container && pod.containers.iter().all(|container| &self.span(container) == self.all) {
                self.finish(own, File::Cpus);
            }
            // One that merely inherits would spread over whatever its parent gains.
            for container in pod.containers.iter_mut().filter(|target| !is_pinned(target)) {
                if self.inherits(container, &self.span(own)) {
                    self.finish(container, File::Cpus);
                }
            }
            self.widen(own, self.all);
            self.widen_exclusive(own);
        }
        for container in pod.containers.iter_mut().filter(is_pinned) {
            if &self.span(container) != self.all && container.cgroup.promise.source != Source::Kubelet {
                let wanted = self.wanted(container);
                let kept = &container.state.cpus_exclusive & &wanted;
                if !kept.is_empty() {
                    self.set(container, Setting::ExclusiveCpus(kept));
                }
                self.confine(container, &self.span(container) & &wanted);
            }
        }
        for container in pod.containers.iter_mut().filter(|target| !is_pinned(target)) {
            self.finish(container, File::Cpus);
        }
        for target in pod.containers.iter_mut().chain(&mut pod.own) {
            self.end_partition(target);
            self.finish(target, File::Cpus);
            self.finish(target, File::ExclusiveCpus);
            if target.expected(File::ExclusiveCpus).is_none_or(|cpus| target.state.holds(cpus)) {
                self.finish(target, File::Partition);
            }
        }
    }

    /// A pod's limit is raised before its containers' and lowered after.
    pub(super) fn limit(&mut self, pod: &mut PodTargets) {
        if let Some(own) = &mut pod.own {
            let state = own.state.clone();
            self.finish_all(own, |setting| is_limit(setting) && !lowers(setting, &state));
        }
        for target in pod.containers.iter_mut().chain(&mut pod.own) {
            self.finish_all(target, is_limit);
        }
    }
}

/// Whether it is other than a say in which CPUs a cgroup runs on.
fn is_limit(setting: &Setting) -> bool {
    !matches!(setting.file(), File::Cpus | File::ExclusiveCpus | File::Partition)
}

fn lowers(setting: &Setting, state: &CgroupState) -> bool {
    let amount = |setting: &Setting| match setting {
        Setting::CpuMax(max) => max.quota_us,
        Setting::MemoryMax(bytes) | Setting::HugetlbMax(_, bytes) => *bytes,
        _ => None,
    };
    amount(setting).unwrap_or(u64::MAX) < amount(&state.get(setting.file())).unwrap_or(u64::MAX)
}
