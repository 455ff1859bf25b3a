//! The rules of doing no harm, checked around every write and every call that lands.

use std::collections::BTreeMap;

use numapod_cgroupv2::{CgroupId, CgroupState, File, Setting};
use numapod_node::Repair;
use numapod_podspec::{PlacedCondition, Qos, Role};

use crate::judge::{Verdict, require};
use crate::kubelet::Pod;
use crate::systemd::Stage;
use crate::world::World;

/// The ceilings of the cgroups that one write can move, and the files of the one that it goes to.
pub(crate) struct Before {
    ceilings: BTreeMap<CgroupId, u64>,
    state: Option<CgroupState>,
}

impl Before {
    pub(crate) fn without_ceilings(self) -> Self {
        Self { ceilings: BTreeMap::new(), ..self }
    }
}

impl Pod {
    /// The highest CPU limit that the agent can rightly believe the cgroup to have.
    fn limit(&self, id: &CgroupId) -> u64 {
        let index = self.containers.iter().position(|it| it.as_ref().is_some_and(|(other, _)| other == id));
        let of_size = |size| {
            let limits = self.facts.limits(size);
            let limits = if *id == self.cgroup() { Some(&limits.pod) } else { index.map(|at| &limits.containers[at]) };
            limits.and_then(|limits| limits.cpu_limit_millis).unwrap_or(u64::MAX)
        };
        self.recent_sizes.iter().map(of_size).max().unwrap_or(u64::MAX)
    }

    /// No resize can make it eligible.
    pub(crate) fn is_never_placed(&self) -> bool {
        self.facts.qos != Qos::Guaranteed && self.facts.containers.len() == 1
    }
}

impl World {
    pub(crate) fn before_write(&self, id: &CgroupId) -> Before {
        let cgroups = &self.host.kernel.cgroups;
        let pods =
            cgroups.keys().filter(|other| other.pod_uid().is_some_and(|uid| id.pod_uid().is_none_or(|own| own == uid)));
        Before {
            ceilings: pods.map(|id| (id.clone(), self.host.kernel.ceiling(id))).collect(),
            state: cgroups.get(id).cloned(),
        }
    }

    /// `is_by_live_agent` is false for a call that lands after its agent was killed.
    pub(crate) fn judge_harm(&self, id: &CgroupId, before: &Before, is_by_live_agent: bool) -> Verdict {
        for (other, &had) in &before.ceilings {
            let ceiling = self.host.kernel.ceiling(other);
            let Some(pod) = self.pod_of(other).filter(|pod| ceiling > had && !pod.is_stopping) else { continue };
            let is_excused = self.judge.vandalized.contains(&pod.uid);
            require(is_excused || ceiling <= pod.limit(other), || {
                format!("{other} can use {ceiling}m, past its limit")
            })?;
        }
        let Some((before, after)) = before.state.as_ref().zip(self.host.kernel.cgroups.get(id)) else { return Ok(()) };
        let is_shared = self.pod_of(id).is_none_or(Pod::is_never_placed);
        for file in File::FIXED.into_iter().filter(|&file| before.get(file) != after.get(file)) {
            let is_repairable = self.settings.repair == Repair::All || !is_shared;
            let is_own = match file {
                File::Cpus | File::ExclusiveCpus => !is_shared || !matches!(id, CgroupId::Container(..)),
                File::Mems | File::Partition | File::CpuMax => !is_shared,
                File::OomGroup => (after.oom_group && is_repairable) || !is_by_live_agent,
                _ => self.judge.has_foreign_writes && (is_repairable || !is_by_live_agent) && self.has_vandal,
            };
            require(is_own, || format!("{file} of {id}, which is not numapod's, became {}", after.get(file)))?;
        }
        Ok(())
    }

    pub(crate) fn judge_call(&self, id: &CgroupId, settings: &[Setting]) -> Verdict {
        let has_device = self.pod_of(id).is_some_and(|pod| pod.facts.containers[0].has_device_sign);
        require(!has_device || matches!(id, CgroupId::Pod(_)), || {
            format!("{id} has a device, and systemd is called for it")
        })?;
        let is_placement = |setting: &Setting| matches!(setting.file(), File::Cpus | File::Mems | File::CpuMax);
        require(settings.iter().all(is_placement), || format!("a late call could put {settings:?} on {id}"))?;
        require(self.host.calls.iter().all(|call| call.is_orphaned || call.cgroup != *id), || {
            format!("two calls for {id}")
        })
    }

    /// A gate never closes again, and `Placed` holds whatever systemd does next.
    pub(crate) fn judge_condition(&self, pod: &Pod, condition: Option<&PlacedCondition>) -> Verdict {
        let was_true = pod.api.condition.as_ref().is_some_and(|condition| condition.is_true);
        let is_true = condition.is_some_and(|condition| condition.is_true);
        require(!(pod.facts.gates_on_placed && was_true) || is_true, || {
            format!("{} is taken out of its Services", pod.uid)
        })?;
        let is_placed = condition.is_some_and(|condition| condition.reason == numapod_podspec::ConditionReason::Placed);
        let Some(snapshot) = self.snapshot().filter(|_| is_placed && self.is_bus_up) else { return Ok(()) };
        let mut later = self.host.clone();
        for at in (0..later.calls.len()).filter(|&at| self.host.calls[at].stage != Stage::Landed) {
            later.land(at);
        }
        later.reload();
        let known = snapshot.pods.iter().flat_map(|report| &report.containers).map(|(_, id)| id);
        let known = Vec::from_iter(known.filter(|id| later.kernel.cgroups.contains_key(id)));
        let Some(report) = snapshot.pods.iter().find(|report| report.cgroup == pod.cgroup()) else { return Ok(()) };
        for (name, id) in report.containers.iter().filter(|(_, id)| known.contains(&id)) {
            let view = report.view.containers.iter().find(|view| &view.name == name && view.role == Role::Exclusive);
            let Some(cpus) = view.map(|view| &view.cpus) else { continue };
            // Without a word from the runtime, or with a device, a scope is not numapod's to tell systemd about.
            let is_untold = pod.facts.containers[0].has_device_sign || !self.has_nri();
            let reach = later.kernel.effective(id);
            require(&reach == cpus || is_untold, || format!("{id} is Placed, and a reload puts it on {reach}"))?;
            let beside =
                known.iter().find(|it| it.pod_uid() != id.pod_uid() && !later.kernel.effective(it).is_disjoint(cpus));
            require(beside.is_none(), || format!("{id} is Placed, and a reload puts {beside:?} beside it"))?;
        }
        Ok(())
    }

    /// Whatever is not on exclusive CPUs has the whole node pool, and another component's values are as it left them.
    pub(crate) fn judge_others(&self, held: &numapod_topology::CpuSet) -> Verdict {
        let kernel = &self.host.kernel;
        let pool = &(&kernel.online - held) - &kernel.partitioned();
        for id in kernel.containers().filter(|id| kernel.effective(id).is_disjoint(held)) {
            let mut path = std::iter::successors(Some(id.clone()), |id| kernel.parent(id));
            let is_confined =
                path.any(|it| self.component.cpuset(&it).is_some()) || !self.component.exclusive_cpus(id).is_empty();
            require(is_confined || kernel.effective(id) == pool, || {
                format!("{id} is squeezed onto {}", kernel.effective(id))
            })?;
        }
        for (id, setting) in &self.component.values {
            let state = &kernel.cgroups[id];
            let is_narrowed = match setting {
                Setting::Cpus(cpus) if !matches!(id, CgroupId::Container(..)) && !cpus.is_disjoint(held) => {
                    state.cpus.is_subset(cpus)
                }
                _ => false,
            };
            require(state.holds(setting) || is_narrowed, || {
                format!("{id} lost another's {} of {setting}", setting.file())
            })?;
        }
        let Some((path, cpu)) = &self.component.partition else { return Ok(()) };
        let is_listed = path.iter().all(|id| kernel.cgroups[id].cpus_exclusive.contains(*cpu));
        let stands = is_listed && kernel.cgroups[&path[0]].partition == numapod_cgroupv2::Partition::Isolated;
        require(stands && !held.contains(*cpu), || format!("another's partition on CPU {cpu} is harmed"))
    }

    pub(crate) fn pod_of(&self, id: &CgroupId) -> Option<&Pod> {
        self.pods.iter().find(|pod| Some(&pod.uid) == id.pod_uid())
    }
}
