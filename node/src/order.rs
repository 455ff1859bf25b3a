//! Puts the due writes in an order that is safe after each one, since the agent may be killed after any.
//!
//! - Take before giving: every neighbour leaves a CPU before an exclusive container is put on it.
//! - A child's set lies within its parent's, or the kernel silently gives it the parent's: parents widen first and
//!   narrow last.
//! - The BestEffort cgroup widens first and narrows last of all that share the node pool. Adoption relies on it.

use numapod_cgroupv2::{CgroupState, File, Partition, Setting};
use numapod_topology::CpuSet;

use crate::cgroup::{Cgroup, is_open};
use crate::event::Write;
use crate::node::Node;
use crate::pod::Pod;
use crate::promise::{Division, Source};

/// A cgroup, and what it will hold after the writes so far.
struct Target<'a> {
    cgroup: &'a Cgroup,
    state: CgroupState,
    direct: bool,
}

impl<'a> Target<'a> {
    fn new(cgroup: &'a Cgroup, direct: bool) -> Option<Self> {
        let is_due = cgroup.deviations.iter().any(|deviation| deviation.is_due);
        is_due.then(|| Self { cgroup, state: cgroup.state.clone(), direct })
    }

    fn expected(&self, file: File) -> Option<&'a Setting> {
        self.cgroup.deviations.get(file).map(|deviation| &deviation.expected)
    }
}

/// The cgroups of one pod that have a write due.
struct PodTargets<'a> {
    held: &'a CpuSet,
    own: Option<Target<'a>>,
    containers: Vec<Target<'a>>,
}

impl<'a> PodTargets<'a> {
    fn new(pod: &'a Pod) -> Option<Self> {
        let own = pod.cgroup.as_ref().and_then(|own| Target::new(own, false));
        let wants_devices = pod.facts().is_some_and(|facts| facts.wants_devices);
        let containers: Vec<_> = pod
            .containers
            .iter()
            .filter_map(|container| Target::new(&container.cgroup, container.has_devices.unwrap_or(wants_devices)))
            .collect();
        (own.is_some() || !containers.is_empty()).then_some(Self { held: &pod.held, own, containers })
    }

    fn ends_partition(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.expected(File::Partition) == Some(&Setting::Partition(false)))
    }
}

struct Sequence<'a> {
    all: &'a CpuSet,
    division: &'a Division,
    writes: Vec<Write>,
}

impl Node {
    pub(crate) fn ordered_writes(&self) -> Vec<Write> {
        let [mut root, mut burstable, mut best_effort] = [&self.top.root, &self.top.burstable, &self.top.best_effort]
            .map(|cgroup| cgroup.as_ref().and_then(|cgroup| Target::new(cgroup, false)));
        let mut pods: Vec<_> = self.pods.values().filter(|pod| !pod.is_quiet).filter_map(PodTargets::new).collect();
        let mut sequence = Sequence { all: self.machine.online(), division: &self.division, writes: Vec::new() };

        for target in [&mut best_effort, &mut burstable].into_iter().flatten() {
            sequence.widen(target, &self.division.pool);
        }
        for pod in &mut pods {
            let foreign = &self.division.held - pod.held;
            pod.containers.iter_mut().chain(&mut pod.own).for_each(|target| sequence.shed_exclusive(target, &foreign));
        }
        if let Some(burstable) = &mut burstable {
            sequence.shed_exclusive(burstable, &(&self.division.held - &self.division.burstable_held));
        }
        // A partition ends before anything is sent to its CPUs or out of it. One that still guards a slice waits until
        // cpusets keep the neighbours off.
        pods.sort_by_key(|pod| (!pod.held.is_empty(), pod.ends_partition()));
        for pod in &mut pods {
            let unpinned = pod.containers.iter_mut().filter(|target| !target.cgroup.promise.pinned);
            unpinned.chain(&mut pod.own).for_each(|target| sequence.end_partition(target));
            sequence.follow_pool(pod);
        }
        if let Some(burstable) = &mut burstable {
            let kept = &sequence.span(burstable) & &self.division.burstable_held;
            sequence.confine(burstable, &self.division.pool | &kept);
        }
        for target in [&mut best_effort, &mut burstable].into_iter().flatten() {
            sequence.finish(target, File::Cpus);
        }
        for target in [&mut root, &mut burstable].into_iter().flatten() {
            sequence.widen_exclusive(target);
        }
        for pod in &mut pods {
            sequence.arrange(pod);
        }
        for target in [&mut best_effort, &mut burstable, &mut root].into_iter().flatten() {
            sequence.finish_all(target, |_| true);
        }
        for pod in &mut pods {
            sequence.limit(pod);
        }
        sequence.writes
    }
}

impl Sequence<'_> {
    fn set(&mut self, target: &mut Target, setting: Setting) {
        if target.cgroup.deviations.is_due(setting.file()) && !target.state.holds(&setting) {
            target.state.set(setting.clone());
            self.writes.push(Write { cgroup: target.cgroup.id.clone(), setting, direct: target.direct });
        }
    }

    fn finish(&mut self, target: &mut Target, file: File) {
        if let Some(expected) = target.expected(file) {
            self.set(target, expected.clone());
        }
    }

    fn finish_all(&mut self, target: &mut Target, is_next: impl Fn(&Setting) -> bool) {
        for deviation in target.cgroup.deviations.iter().filter(|deviation| is_next(&deviation.expected)) {
            self.set(target, deviation.expected.clone());
        }
    }

    /// What its own file allows.
    fn span(&self, target: &Target) -> CpuSet {
        self.or_all(&target.state.cpus)
    }

    fn wanted(&self, target: &Target) -> CpuSet {
        self.or_all(target.cgroup.promise.cpus.as_ref().unwrap_or(&target.state.cpus))
    }

    fn or_all(&self, cpus: &CpuSet) -> CpuSet {
        if is_open(cpus, self.all) || cpus.is_disjoint(self.all) { self.all.clone() } else { cpus & self.all }
    }

    /// A step on the way, taken only if it changes where the cgroup can run.
    fn confine(&mut self, target: &mut Target, cpus: CpuSet) {
        if !cpus.is_empty() && cpus != self.span(target) {
            self.set(target, Setting::Cpus(if is_open(&cpus, self.all) { CpuSet::new() } else { cpus }));
        }
    }

    /// Adds those of its wanted CPUs that are `among` these.
    fn widen(&mut self, target: &mut Target, among: &CpuSet) {
        self.confine(target, &self.span(target) | &(&self.wanted(target) & among));
    }

    fn widen_exclusive(&mut self, target: &mut Target) {
        if let Some(Setting::ExclusiveCpus(wanted)) = target.expected(File::ExclusiveCpus) {
            self.set(target, Setting::ExclusiveCpus(&target.state.cpus_exclusive | wanted));
        }
    }

    /// A kill in mid-shrink can leave CPUs here that are another pod's by now, and the kernel lets no two list one.
    fn shed_exclusive(&mut self, target: &mut Target, foreign: &CpuSet) {
        let kept = &target.state.cpus_exclusive - foreign;
        if kept.is_empty() && !target.state.cpus_exclusive.is_empty() {
            self.end_partition(target);
        }
        self.set(target, Setting::ExclusiveCpus(kept));
    }

    fn end_partition(&mut self, target: &mut Target) {
        self.finish_all(target, |setting| *setting == Setting::Partition(false));
        self.finish_all(target, |setting| matches!(setting, Setting::ExclusiveCpus(cpus) if cpus.is_empty()));
    }

    /// Moves what runs on the node pool to the pool as it is now, and off every other pod's CPUs.
    fn follow_pool(&mut self, pod: &mut PodTargets) {
        let (pool, foreign) = (&self.division.pool, &self.division.held - pod.held);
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
        let Some(own) = &mut pod.own else { return };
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

    /// Lays a pod out on its own CPUs, which no other pod can reach by now.
    fn arrange(&mut self, pod: &mut PodTargets) {
        if let Some(own) = &mut pod.own {
            // One write confines a new pod whole. A container with a set of its own must move before its parent narrows.
            if pod.containers.iter().all(|container| &self.span(container) == self.all) {
                self.finish(own, File::Cpus);
            }
            self.widen(own, self.all);
            self.widen_exclusive(own);
        }
        let is_pinned = |target: &&mut Target| target.cgroup.promise.pinned;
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
            for file in [File::Cpus, File::ExclusiveCpus, File::Partition] {
                self.finish(target, file);
            }
        }
    }

    /// A pod's limit is raised before its containers' and lowered after.
    fn limit(&mut self, pod: &mut PodTargets) {
        if let Some(own) = &mut pod.own {
            let state = own.state.clone();
            self.finish_all(own, |setting| !lowers(setting, &state));
        }
        for target in pod.containers.iter_mut().chain(&mut pod.own) {
            self.finish_all(target, |_| true);
        }
    }
}

fn lowers(setting: &Setting, state: &CgroupState) -> bool {
    let amount = |setting: &Setting| match setting {
        Setting::CpuMax(max) => max.quota_us,
        Setting::MemoryMax(bytes) | Setting::HugetlbMax(_, bytes) => *bytes,
        _ => None,
    };
    amount(setting).unwrap_or(u64::MAX) < amount(&state.get(setting.file())).unwrap_or(u64::MAX)
}
