//! Fills in the records that are missing or out of date when the agent starts, from the files alone.
//!
//! Release 0.1.0 kept no records, and may have run since these were written. It leaves the node pool in the BestEffort
//! cgroup, so whatever a pod's cpuset has beyond that is the pod's own.

use numapod_cgroupv2::{CgroupId, Partition, QosClass, Record};
use numapod_podspec::ConditionReason;
use numapod_topology::{CpuSet, NodeSet};

use super::cgroup::{Cgroup, or_unset};
use super::pod::Pod;
use super::state::Observed;

pub(super) fn infer_records(observed: &mut Observed) {
    let pool = shown_pool(observed).cloned();
    let machine = observed.machine.clone();
    let online = machine.online();
    let best_effort = observed.qos(QosClass::BestEffort);
    let inference = Inference {
        online,
        all_mems: observed.all_mems.clone(),
        is_unrecorded: pool.is_some() && best_effort.is_some_and(|qos| !qos.has_own_cpuset(online)),
        pool,
        has_systemd: observed.systemd == Some(true),
        kubelet_sets_mems: observed.kubelet.manages_memory,
        is_static: observed.kubelet.is_static(),
    };
    let mut partitioned = CpuSet::new();
    for pod in observed.pods.values_mut() {
        inference.pod(pod);
        pod.cgroup.iter_mut().for_each(|own| own.note_foreign_cpuset(online, true));
        partitioned |= &pod.cgroups().map(Cgroup::foreign_exclusive_cpus).fold(CpuSet::new(), |all, cpus| &all | &cpus);
    }
    for cgroup in observed.parents.values_mut() {
        if inference.is_unrecorded {
            let mut record = if cgroup.id == CgroupId::Root { Record::default() } else { inference.cpuset_of(cgroup) };
            record.exclusive = &cgroup.state.cpus_exclusive - &partitioned;
            cgroup.set_record(Some(Box::new(record)), false);
        }
        cgroup.note_foreign_cpuset(online, true);
    }
}

/// The BestEffort cgroup's cpuset, if it is numapod's node pool and not another component's choice.
pub(crate) fn shown_pool(observed: &Observed) -> Option<&CpuSet> {
    let online = observed.online();
    let best_effort = observed.qos(QosClass::BestEffort)?;
    let cpus = best_effort.confined_to(online)?;
    if best_effort.has_own_cpuset(online) {
        return best_effort.foreign_cpuset(online).is_empty().then_some(cpus);
    }
    // Others confine BestEffort pods too, or both QoS cgroups, so it takes a pod that looks as 0.1.0 leaves them.
    let has_pool = |cgroup: &Cgroup| &cgroup.state.cpus == cpus && !cgroup.has_own_cpuset(online);
    let is_beside = |cgroup: &Cgroup| {
        !cgroup.has_own_cpuset(online) && cgroup.confined_to(online).is_some_and(|own| own.is_disjoint(cpus))
    };
    let has_both = observed.qos(QosClass::Burstable).is_some_and(has_pool);
    let may_be_placed = |pod: &Pod| match &pod.spec {
        Some(spec) => spec.facts.condition.is_some() || (has_both && spec.intent.demand.is_some()),
        None => !observed.pods_listed,
    };
    let is_sign = |pod: &Pod| {
        pod.cgroup.iter().any(has_pool) || (may_be_placed(pod) && !is_runtimes(pod) && pod.cgroups().any(is_beside))
    };
    let mut pods = observed.pods.values().filter(|pod| pod.class() != Some(QosClass::BestEffort));
    let is_pool = pods.any(is_sign) || (has_both && *cpus == online - observed.machine.isolated());
    is_pool.then_some(cpus)
}

/// Whether the runtime itself set a cpuset in it.
fn is_runtimes(pod: &Pod) -> bool {
    pod.containers.iter().any(|container| container.resources.cpus.is_some())
}

struct Inference<'a> {
    online: &'a CpuSet,
    all_mems: NodeSet,
    pool: Option<CpuSet>,
    /// The last agent to write here kept no records.
    is_unrecorded: bool,
    has_systemd: bool,
    kubelet_sets_mems: bool,
    is_static: bool,
}

impl Inference<'_> {
    fn pod(&self, pod: &mut Pod) {
        let may_be_isolated = pod.spec.as_ref().is_some_and(|spec| spec.intent.is_load_balancing_off);
        let Some(own) = &pod.cgroup else { return };
        // A cpuset that was cleared says nothing against the record.
        let is_believed = own.record.is_some()
            && !self.is_unrecorded
            && (own.has_own_cpuset(self.online) || own.confined_to(self.online).is_none() || self.pool.is_none());
        let (recorded, shown) = (own.records(|record| !record.given.is_empty()), self.exclusive_cpus(pod));
        let record = if is_believed {
            None
        } else if !shown.is_empty() {
            Some(Record {
                given: vec![shown],
                found_container: pod.missing_since.is_none(),
                ..self.placed(own, true, may_be_isolated)
            })
        } else if self.is_unrecorded || (own.record.is_none() && self.pool.as_ref() == Some(&own.state.cpus)) {
            Some(self.cpuset_of(own))
        } else {
            None
        };
        let is_placed = record.as_ref().map_or(recorded, |record| !record.given.is_empty());
        if let Some((own, record)) = pod.cgroup.as_mut().zip(record) {
            own.set_record(Some(Box::new(record)), false);
        }
        for container in &mut pod.containers {
            let cgroup = &container.cgroup;
            let is_known = !self.is_unrecorded && cgroup.records(|record| !record.cpus.is_empty());
            // systemd clears the cpuset of a scope that it was not told about, and leaves its partition.
            let is_changed = cgroup.confined_to(self.online).is_some()
                || (cgroup.state.partition.is_in_force() && is_own_partition(cgroup, may_be_isolated));
            if !is_placed || is_known || container.resources.cpus.is_some() || !is_changed {
                continue;
            }
            let Record { given, container: name, .. } = cgroup.record.as_deref().cloned().unwrap_or_default();
            let record =
                self.placed(cgroup, !self.kubelet_sets_mems && !container.resources.sets_mems, may_be_isolated);
            let has_devices = container.has_devices == Some(true);
            let record = Record { given, container: name, unit: record.unit && !has_devices, ..record };
            container.cgroup.set_record(Some(Box::new(record)), false);
        }
    }

    /// The CPUs that a pod's cgroups show it to have for itself.
    fn exclusive_cpus(&self, pod: &Pod) -> CpuSet {
        let demand = pod.spec.as_ref().and_then(|spec| spec.intent.demand.as_ref());
        let condition = pod.facts().and_then(|facts| facts.condition.as_ref());
        let was_placed =
            condition.is_some_and(|it| matches!(it.reason, ConditionReason::Placed | ConditionReason::Short));
        let may_be_placed =
            !self.is_static && (demand.is_some() || was_placed || (pod.spec.is_none() && self.is_unrecorded));
        let beyond_pool = |cgroup: &Cgroup| match (cgroup.confined_to(self.online), &self.pool, demand) {
            _ if !may_be_placed => CpuSet::new(),
            (Some(cpus), Some(pool), _) => &(cpus & self.online) - pool,
            // With no pool to tell by, a set is the pod's own only if it is no larger than the pod.
            (Some(cpus), None, Some(demand)) if was_placed && cpus.count() <= demand.cpus() && !is_runtimes(pod) => {
                cpus.clone()
            }
            _ => CpuSet::new(),
        };
        let own = pod.cgroup.as_ref().map(beyond_pool).unwrap_or_default();
        if !own.is_empty() {
            return own;
        }
        // The cpuset of the only placed pod is every CPU, and so unset, when some of it runs on the node pool.
        let containers = pod.containers.iter().filter(|container| container.resources.cpus.is_none());
        let pinned = containers.fold(CpuSet::new(), |all, container| &all | &beyond_pool(&container.cgroup));
        let outside = self.pool.as_ref().map(|pool| self.online - pool);
        let is_all_its_own = |cpus: &CpuSet| !pinned.is_empty() && demand.is_some_and(|it| it.cpus() == cpus.count());
        outside.filter(is_all_its_own).unwrap_or(pinned)
    }

    /// Takes its `cpuset.cpus` for numapod's, with nothing there before.
    fn cpuset_of(&self, cgroup: &Cgroup) -> Record {
        let cpus = Some(or_unset(&cgroup.state.cpus, self.online)).filter(|cpus| !cpus.is_empty());
        Record { unit: self.has_systemd && cpus.is_some(), cpus: cpus.into_iter().collect(), ..Record::default() }
    }

    /// Takes all that a placement can change for numapod's.
    fn placed(&self, cgroup: &Cgroup, may_be_bound: bool, may_be_isolated: bool) -> Record {
        let state = &cgroup.state;
        let is_own_partition = is_own_partition(cgroup, may_be_isolated);
        Record {
            mems: may_be_bound && !state.mems.is_empty() && !self.all_mems.is_subset(&state.mems),
            mems_before: if may_be_bound { NodeSet::new() } else { state.mems.clone() },
            quota: state.cpu_max.quota_us.is_none(),
            exclusive: if is_own_partition { state.cpus_exclusive.clone() } else { CpuSet::new() },
            partition: is_own_partition && state.partition.is_asked_for(),
            unit: self.has_systemd,
            ..self.cpuset_of(cgroup)
        }
    }
}

/// numapod makes an isolated partition only for a pod that asks for one.
fn is_own_partition(cgroup: &Cgroup, may_be_isolated: bool) -> bool {
    may_be_isolated || cgroup.state.partition != Partition::Isolated
}
