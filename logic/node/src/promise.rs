//! What every cgroup should hold, as a function of the claims.
//!
//! A cpuset is the union of what runs beneath it, set as high as possible: one write on a QoS cgroup confines all of
//! its pods, and goes on doing so while the agent is down.

use numapod_cgroupv2::{Partition, QosClass};
use numapod_planner::{Claim, Placement};
use numapod_podspec::{Role, layout};
use numapod_topology::{CpuSet, Machine, NodeSet};

use crate::cgroup::is_open;
use crate::node::Node;
use crate::pod::{Origin, Pod};
use crate::settings::{Isolation, Mode, Quota};

/// `None` is no opinion, and an empty set is "not set".
#[derive(Clone, Debug, Default)]
pub(crate) struct Promise {
    pub cpus: Option<CpuSet>,
    pub mems: Option<NodeSet>,
    pub exclusive_cpus: Option<CpuSet>,
    pub partition: Option<bool>,
    pub quota: QuotaPromise,
    /// It is an exclusive container.
    pub pinned: bool,
    pub source: Source,
}

impl Promise {
    pub(crate) fn pinned_by_kubelet(&self) -> bool {
        self.pinned && self.source == Source::Kubelet
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum QuotaPromise {
    #[default]
    Limit,
    Lifted,
    /// Whether it is lifted is someone else's choice.
    Either,
}

/// Whose word the sets are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Source {
    #[default]
    Numapod,
    /// Only `mems` is the kubelet's.
    MemoryManager,
    Kubelet,
    /// The kubelet's shared pool, which it brings up to date only every 10 s.
    KubeletPool,
}

/// The sets that all promises are made from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Division {
    pub pool: CpuSet,
    /// All that pods hold, and the part of it that Burstable pods do.
    pub held: CpuSet,
    pub burstable_held: CpuSet,
    /// The part of the pool that is still in a partition. A container sent only there would get its parent's CPUs.
    pub lingering: CpuSet,
}

impl Division {
    /// Whether the cgroup of this class has just the node pool, so that its pods need no cpuset.
    fn confines(&self, class: Option<QosClass>) -> bool {
        match class {
            Some(QosClass::BestEffort) => true,
            Some(QosClass::Burstable) => self.burstable_held.is_empty(),
            None => false,
        }
    }
}

struct Terms<'a> {
    machine: &'a Machine,
    division: &'a Division,
    /// What every cgroup is promised unless there is more to say.
    plain: Promise,
    lifted: QuotaPromise,
    partitions: bool,
    kubelet_sets_mems: bool,
}

impl Node {
    pub(crate) fn promise(&mut self) {
        self.divide();
        let (is_static, is_audit) = (self.kubelet.is_static(), self.settings.mode == Mode::Audit);
        let terms = Terms {
            machine: &self.machine,
            division: &self.division,
            plain: Promise {
                cpus: Some(CpuSet::new()),
                mems: Some(NodeSet::new()),
                exclusive_cpus: (!is_audit).then(CpuSet::new),
                partition: (!is_audit).then_some(false),
                ..Promise::default()
            },
            lifted: match self.settings.quota {
                _ if is_audit => QuotaPromise::Either,
                Quota::Lift => QuotaPromise::Lifted,
                Quota::Keep => QuotaPromise::Limit,
            },
            partitions: self.places()
                && self.settings.isolation == Isolation::Partition
                && self.partition_obstacle().is_none(),
            kubelet_sets_mems: self.kubelet.manages_memory,
        };
        let (mut partitioned, mut burstable_partitioned) = (CpuSet::new(), CpuSet::new());
        for (uid, pod) in &mut self.pods {
            if !pod.is_quiet {
                let claim = self.allocator.as_ref().and_then(|allocator| allocator.claim(uid));
                match claim.and_then(|claim| claim.placement.as_ref()).filter(|_| !pod.held.is_empty()) {
                    _ if pod.is_over() => terms.promise_over(pod),
                    _ if is_static => terms.promise_assigned(pod),
                    Some(_) if pod.origin == Origin::Orphan => terms.promise_orphan(pod),
                    Some(placement) => terms.promise_placed(pod, placement),
                    None => terms.promise_shared(pod),
                }
                terms.follow_memory_manager(pod);
            }
            if let Some(cpus) = pod.cgroup.as_ref().and_then(|own| own.promise.exclusive_cpus.as_ref()) {
                partitioned |= cpus;
                if pod.class() == Some(QosClass::Burstable) {
                    burstable_partitioned |= cpus;
                }
            }
        }
        let above = |cpus: &CpuSet, partitioned: CpuSet| Promise {
            cpus: Some(if is_static { CpuSet::new() } else { terms.confining(cpus) }),
            exclusive_cpus: terms.plain.exclusive_cpus.as_ref().map(|_| partitioned),
            ..terms.plain.clone()
        };
        let Division { pool, burstable_held, .. } = &self.division;
        let promises = [
            // The kubelet writes the root's sets itself.
            (&mut self.top.root, Promise { cpus: None, mems: None, partition: None, ..above(pool, partitioned) }),
            (&mut self.top.burstable, above(&(pool | burstable_held), burstable_partitioned)),
            (&mut self.top.best_effort, above(pool, CpuSet::new())),
        ];
        for (cgroup, promise) in promises {
            if let Some(cgroup) = cgroup {
                cgroup.promise = promise;
            }
        }
    }

    /// Under `mode: audit` only claims that were found in force count; the others are a plan.
    fn divide(&mut self) {
        let (places, is_static) = (self.places(), self.kubelet.is_static());
        let mut division = Division::default();
        let has_partitions = self.top.root.as_ref().is_some_and(|root| !root.state.cpus_exclusive.is_empty());
        for (uid, pod) in &mut self.pods {
            if !pod.is_quiet {
                let counts = if is_static { !pod.is_ending() } else { places || pod.origin != Origin::Planned };
                let claim = self.allocator.as_ref().and_then(|allocator| allocator.claim(uid)).filter(|_| counts);
                pod.held = claim.map(Claim::held).unwrap_or_default();
            }
            division.held |= &pod.held;
            if pod.class() == Some(QosClass::Burstable) {
                division.burstable_held |= &pod.held;
            }
            if has_partitions {
                let partitions = pod.cgroups().filter(|cgroup| cgroup.state.partition == Partition::Root);
                partitions.for_each(|cgroup| division.lingering |= &cgroup.state.cpus_exclusive);
            }
        }
        division.pool = self.machine.online() - &division.held;
        if places || !division.held.is_empty() {
            division.pool -= self.machine.isolated();
        }
        division.lingering &= &division.pool;
        if division != self.division {
            for pod in self.pods.values_mut() {
                pod.is_quiet &= !is_static && ignores_pool(pod, &division);
            }
            self.division = division;
        }
    }

    /// Why `isolation: partition` cannot be had on this node.
    pub(crate) fn partition_obstacle(&self) -> Option<&'static str> {
        if self.top.root.as_ref().is_some_and(|root| root.state.partition == Partition::Unsupported) {
            return Some("the kernel has no remote partitions, which came with Linux 6.7");
        }
        let is_tight = self.allocator.as_ref().is_some_and(|allocator| allocator.reserved().len() < 2);
        is_tight.then_some("the whole host could be left with one CPU: set reservedCpus to at least two")
    }
}

/// Whether what a pod was last promised holds for any node pool: it lies within its own CPUs, or leaves all to its parent.
fn ignores_pool(pod: &Pod, division: &Division) -> bool {
    let Some(cpus) = pod.cgroup.as_ref().and_then(|own| own.promise.cpus.as_ref()) else { return false };
    if cpus.is_empty() { pod.held.is_empty() && division.confines(pod.class()) } else { cpus.is_subset(&pod.held) }
}

impl Terms<'_> {
    fn confining(&self, cpus: &CpuSet) -> CpuSet {
        if is_open(cpus, self.machine.online()) { CpuSet::new() } else { cpus.clone() }
    }

    /// Its cgroup is about to go, and only a partition on it could still matter.
    fn promise_over(&self, pod: &mut Pod) {
        for cgroup in pod.cgroups_mut() {
            cgroup.promise = Promise { cpus: None, mems: None, quota: QuotaPromise::Either, ..self.plain.clone() };
        }
    }

    fn promise_orphan(&self, pod: &mut Pod) {
        for cgroup in pod.cgroups_mut() {
            let exclusive_cpus = self.plain.exclusive_cpus.as_ref().map(|_| cgroup.state.cpus_exclusive.clone());
            cgroup.promise = Promise { exclusive_cpus, ..Promise::default() };
        }
        // Its part of the node pool shrinks with the pool.
        let allowed = &self.division.pool | &pod.held;
        if let Some(own) = &mut pod.cgroup {
            own.promise.cpus = Some(self.confining(&own.reach(&allowed)));
        }
    }

    fn promise_shared(&self, pod: &mut Pod) {
        let inherits = self.division.confines(pod.class());
        for cgroup in pod.cgroups_mut() {
            cgroup.promise = self.plain.clone();
        }
        if let Some(own) = pod.cgroup.as_mut().filter(|_| !inherits) {
            own.promise.cpus = Some(self.confining(&self.division.pool));
        }
    }

    fn promise_placed(&self, pod: &mut Pod, placement: &Placement) {
        let Some(spec) = &pod.spec else { return };
        let is_running = |index| pod.is_running(index);
        let Division { pool, lingering, .. } = self.division;
        let pool = if pool == lingering { pool.clone() } else { pool - lingering };
        let layout = layout(&spec.facts, spec.size(), placement, self.machine, &pool, is_running);
        // A partition cannot hold members of the node pool, so a pod with some has one for each exclusive container.
        let is_whole = layout.cpus.is_subset(&placement.cpus);
        let mut partitioned = if self.partitions && is_whole { placement.cpus.clone() } else { CpuSet::new() };
        let plain = Promise { mems: Some(pod.bound.clone()), ..self.plain.clone() };
        for container in &mut pod.containers {
            let promise = &mut container.cgroup.promise;
            // One that is not named yet may be one that an earlier agent pinned.
            let Some((role, cpus)) = container.index.and_then(|index| layout.containers.get(index)) else {
                let listed = &container.cgroup.state.cpus_exclusive;
                *promise = Promise::default();
                if self.partitions && !is_whole && placement.exclusive.values().any(|slice| slice == listed) {
                    partitioned |= listed;
                } else {
                    (promise.exclusive_cpus, promise.partition) = (plain.exclusive_cpus.clone(), plain.partition);
                }
                continue;
            };
            *promise = Promise { cpus: Some(self.confining(cpus)), ..plain.clone() };
            if *role == Role::Exclusive {
                (promise.pinned, promise.quota) = (true, self.lifted);
                if self.partitions && !is_whole {
                    (promise.exclusive_cpus, promise.partition) = (Some(cpus.clone()), Some(true));
                    partitioned |= cpus;
                }
            }
        }
        let Some(own) = &mut pod.cgroup else { return };
        own.promise = Promise { cpus: Some(self.confining(&layout.cpus)), ..plain };
        if !placement.exclusive.is_empty() {
            own.promise.quota = self.lifted;
        }
        if self.partitions {
            (own.promise.exclusive_cpus, own.promise.partition) = (Some(partitioned), Some(is_whole));
        }
    }

    /// The static policy sets cpusets on containers alone, and leaves pause containers on every CPU.
    fn promise_assigned(&self, pod: &mut Pod) {
        let (all, assignment) = (self.machine.online(), pod.assignment.as_deref());
        // The kubelet lifts quotas too, and a pod that it has not listed yet may be one of those.
        let may_hold = assignment.is_none_or(|assignment| !assignment.all_cpus().is_empty());
        let quota = if may_hold { QuotaPromise::Either } else { QuotaPromise::Limit };
        let is_ending = pod.is_ending();
        if let Some(own) = &mut pod.cgroup {
            own.promise = Promise { quota, ..self.plain.clone() };
        }
        for container in &mut pod.containers {
            let listed = assignment.zip(container.name.as_ref()).filter(|_| !is_ending);
            let listed = listed.and_then(|(assignment, name)| Some((assignment, assignment.container(name)?)));
            let cgroup = &mut container.cgroup;
            cgroup.promise = Promise { cpus: None, quota: QuotaPromise::Either, ..self.plain.clone() };
            let Some((assignment, listed)) = listed else { continue };
            let (cpus, source) = match assignment.pool() {
                _ if !listed.cpus.is_empty() => (listed.cpus.clone(), Source::Kubelet),
                pool if !pool.is_empty() => (pool, Source::Kubelet),
                // PodResources hides what init containers hold, so all that is certain is what the pool excludes.
                _ => match &cgroup.reach(all) - &self.division.held {
                    _ if cgroup.reach(all).is_disjoint(&self.division.held) => {
                        (cgroup.state.cpus.clone(), Source::KubeletPool)
                    }
                    rest if rest.is_empty() => (self.division.pool.clone(), Source::KubeletPool),
                    rest => (rest, Source::KubeletPool),
                },
            };
            (cgroup.promise.cpus, cgroup.promise.source) = (Some(cpus), source);
            cgroup.promise.pinned = !listed.cpus.is_empty();
            if !cgroup.promise.pinned {
                cgroup.promise.quota = QuotaPromise::Limit;
            }
        }
    }

    /// Where the kubelet's Memory Manager is on, the `cpuset.mems` of containers is its own.
    fn follow_memory_manager(&self, pod: &mut Pod) {
        for container in pod.containers.iter_mut().filter(|_| self.kubelet_sets_mems) {
            let listed = pod.assignment.as_deref().zip(container.name.as_ref());
            let listed = listed.and_then(|(assignment, name)| Some((assignment, assignment.container(name)?)));
            let promise = &mut container.cgroup.promise;
            match listed {
                Some((_, listed)) if !listed.mems.is_empty() => promise.mems = Some(listed.mems.clone()),
                Some((assignment, _)) if !assignment.mems.is_empty() => promise.mems = Some(assignment.mems.clone()),
                Some(_) => continue,
                None => promise.mems = None,
            }
            if promise.source == Source::Numapod {
                promise.source = Source::MemoryManager;
            }
        }
    }
}
