//! Puts the due writes in an order that is safe after each one, since the agent may be killed after any.
//!
//! - Take before giving: every neighbour leaves a CPU before an exclusive container is put on it.
//! - A child's set lies within its parent's, or the kernel silently gives it the parent's: parents widen first and
//!   narrow last.
//! - The BestEffort cgroup widens first and narrows last of all that share the node pool. Adoption relies on it.
//! - A placed pod's later steps wait for one that failed. Other pods wait for 5 s at most.

mod sequence;
mod target;
mod within_pod;

use numapod_cgroupv2::File;
use numapod_topology::CpuSet;

use self::sequence::Sequence;
use self::target::{PodTargets, Target, TopTargets};
use crate::cgroup::Cgroup;
use crate::event::Write;
use crate::node::Node;
use crate::promise::Division;

impl Node {
    pub(crate) fn ordered_writes(&self) -> Vec<Write> {
        let [root, burstable, best_effort] = [&self.top.root, &self.top.burstable, &self.top.best_effort]
            .map(|cgroup| cgroup.as_ref().and_then(|cgroup| Target::new(cgroup, false)));
        let (mut top, all) = (TopTargets { root, burstable, best_effort }, self.machine.online());
        let mut pods: Vec<_> =
            self.pods.values().filter(|pod| !pod.is_quiet).filter_map(|pod| PodTargets::new(pod, all)).collect();
        pods.sort_by_key(|pod| !pod.held.is_empty());
        let mut sequence = Sequence { all, division: &self.division, writes: Vec::new() };

        // Were the BestEffort cgroup to show less than the pool that a placed pod has, a new agent would take the
        // difference for the pod's own. So a failure on either side is worth a short wait, and no more.
        if !self.top.best_effort.iter().any(has_just_failed) {
            sequence.take(&mut top, &mut pods);
            let mut placed = self.pods.values().filter(|pod| !pod.held.is_empty()).flat_map(|pod| &pod.cgroup);
            if !placed.any(has_just_failed) {
                sequence.narrow(&mut top, &mut pods);
                sequence.give(&mut top, &mut pods);
            }
        }
        pods.iter_mut().for_each(|pod| sequence.limit(pod));
        sequence.writes
    }
}

fn has_just_failed(cgroup: &Cgroup) -> bool {
    cgroup.deviations.awaits_retry(File::Cpus) && cgroup.deviations.get(File::Cpus).is_some_and(|it| !it.is_shown)
}

impl Sequence<'_> {
    /// Moves pods off the CPUs that are others' now.
    fn take(&mut self, top: &mut TopTargets, pods: &mut [PodTargets]) {
        top.qos().for_each(|target| self.widen(target, &self.division.pool));
        for pod in pods.iter_mut().filter(|pod| !pod.is_own_stalled && pod.unguarded().is_empty()) {
            self.follow_pool(pod);
        }
    }

    /// Leaves the QoS cgroups with the node pool, and partitions with no CPU of another pod.
    fn narrow(&mut self, top: &mut TopTargets, pods: &mut [PodTargets]) {
        let Division { pool, held, burstable_held, .. } = self.division;
        // A partition that still guards a slice ends only once cpusets keep the neighbours off.
        let unguarded = pods.iter().fold(CpuSet::new(), |cpus, pod| &cpus | &pod.unguarded());
        for (target, leaving) in [(&mut top.burstable, &unguarded - burstable_held), (&mut top.best_effort, unguarded)]
        {
            target.iter_mut().for_each(|target| self.confine(target, &self.span(target) - &leaving));
        }
        for pod in pods.iter_mut().filter(|pod| !pod.is_own_stalled && !pod.unguarded().is_empty()) {
            self.follow_pool(pod);
        }
        if let Some(burstable) = &mut top.burstable {
            self.confine(burstable, pool | &(&self.span(burstable) & burstable_held));
        }
        top.qos().for_each(|target| self.finish(target, File::Cpus));
        for pod in pods.iter_mut().filter(|pod| !pod.is_own_stalled) {
            let foreign = held - pod.held;
            pod.containers.iter_mut().chain(&mut pod.own).for_each(|target| self.shed_exclusive(target, &foreign));
        }
        top.burstable.iter_mut().for_each(|burstable| self.shed_exclusive(burstable, &(held - burstable_held)));
    }

    fn give(&mut self, top: &mut TopTargets, pods: &mut [PodTargets]) {
        top.root.iter_mut().chain(&mut top.burstable).for_each(|target| self.widen_exclusive(target));
        pods.iter_mut().filter(|pod| !pod.is_stalled).for_each(|pod| self.arrange(pod));
        top.qos().for_each(|target| self.finish_all(target, |_| true));
        top.root.iter_mut().for_each(|root| self.finish_all(root, |_| true));
    }
}
