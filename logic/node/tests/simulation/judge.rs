//! What must hold. The agent is asked only what it means to do; what is so is read from the kernel's model.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use numapod_cgroupv2::{CgroupId, File, Partition, Setting};
use numapod_node::{Action, Finding, FindingKind, Isolation, Mode, Repair, Snapshot, Write};
use numapod_podspec::{ConditionReason, PlacedCondition, PodState, PodView, Role, Rules};
use numapod_topology::{CpuId, CpuSet};

use crate::kubelet::{Pod, limit_settings};
use crate::systemd::Containers;
use crate::world::World;

pub(crate) type Verdict<T = ()> = Result<T, String>;
/// An exclusive container, a CPU that it is pinned to, and another container that can run there.
type Overlap = (CgroupId, CpuId, CgroupId);

/// A pod as it was last seen placed: after how many sizes, its set, and the CPUs of its running containers.
type Placed = (u32, CpuSet, Vec<(CgroupId, CpuSet)>);

#[derive(Default)]
pub(crate) struct Judge {
    placed: BTreeMap<Arc<str>, Placed>,
    /// See [`World::note_pins`].
    pub pinned_to: Containers,
    pub has_foreign_writes: bool,
    /// The pods whose cpuset was cleared by a vandal.
    pub vandalized: BTreeSet<Arc<str>>,
    /// systemd has reset files that numapod could not put back at once, or not tell it about.
    pub has_resets: bool,
    /// How often a reload has replaced one quota with another while the bus was down.
    pub quota_resets: u64,
    pub failed_writes: u64,
    pub checked_writes: u64,
    pub checked_placements: u64,
}

impl Judge {
    pub(crate) fn disturb(&mut self, id: &CgroupId) {
        self.placed.retain(|uid, _| Some(uid) != id.pod_uid());
    }

    pub(crate) fn lose_cpu(&mut self, cpu: CpuId) {
        self.placed.retain(|_, (_, cpus, _)| !cpus.contains(cpu));
    }
}

pub(crate) fn require(holds: bool, complaint: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(complaint()) }
}

fn writes_succeed(snapshot: &Snapshot) -> bool {
    let is_trouble = |kind| matches!(kind, FindingKind::WriteFailed | FindingKind::Contested);
    snapshot.mode == Mode::Enforce
        && snapshot.allocation.is_some()
        && !snapshot.findings.iter().any(|finding| is_trouble(finding.kind))
}

/// The running exclusive containers, with the CPUs meant for each.
fn pinned(snapshot: &Snapshot) -> impl Iterator<Item = (&CgroupId, &CpuSet)> {
    snapshot.pods.iter().flat_map(|pod| {
        pod.containers.iter().filter_map(|(name, id)| {
            let view = pod.view.containers.iter().find(|view| &view.name == name && view.role == Role::Exclusive)?;
            Some((id, &view.cpus))
        })
    })
}

impl World {
    pub(crate) fn snapshot(&self) -> Option<Snapshot> {
        self.agent.as_ref().map(|agent| agent.node.snapshot())
    }

    /// Only with containers that the agent has heard of: of others it can know nothing before their hook.
    pub(crate) fn overlaps(&self, intent: &Snapshot) -> BTreeSet<Overlap> {
        let known = intent.pods.iter().flat_map(|pod| &pod.containers).map(|(_, id)| id);
        let known: Vec<_> = known
            .filter(|id| self.host.kernel.cgroups.contains_key(id))
            .map(|id| (id, self.host.kernel.effective(id)))
            .collect();
        let mut overlaps = BTreeSet::new();
        for (victim, own) in pinned(intent) {
            let state = self.host.kernel.cgroups.get(victim);
            let Some(state) = state.filter(|state| !self.host.kernel.online.is_subset(&state.cpus)) else { continue };
            let on = &(&state.cpus & own) & &self.host.kernel.effective(victim);
            // Exclusive containers of one pod are pinned one after the other.
            let is_peer =
                |other: &CgroupId| other.pod_uid() == victim.pod_uid() && pinned(intent).any(|(id, _)| id == other);
            for (other, reach) in known.iter().filter(|(other, _)| !is_peer(other)) {
                overlaps.extend((&on & reach).iter().map(|cpu| (victim.clone(), cpu, (*other).clone())));
            }
        }
        overlaps
    }

    pub(crate) fn containers(&self, intent: &Snapshot) -> Containers {
        let own = |id| pinned(intent).filter(|(other, _)| *other == id).map(|(_, cpus)| cpus).collect();
        self.host.kernel.containers().map(|id| (id.clone(), own(id))).collect()
    }

    /// A container is pinned to a CPU when the agent adds that to its cpuset, or leaves it none but its own.
    pub(crate) fn note_pins(&mut self, intent: &Snapshot, Write { cgroup, action, .. }: &Write) {
        let settings = match action {
            Action::File(setting) => std::slice::from_ref(setting),
            Action::Call(settings) => settings,
        };
        let (Some(Setting::Cpus(new)), Some(state)) = (settings.first(), self.host.kernel.cgroups.get(cgroup)) else {
            return;
        };
        let own: CpuSet = pinned(intent).filter(|(id, _)| *id == cgroup).map(|(_, cpus)| cpus).collect();
        let old = if state.cpus.is_empty() { &self.host.kernel.online } else { &state.cpus };
        let pins = if new.is_subset(&own) && !old.is_subset(&own) { new.clone() } else { new - old };
        let pinned_to = self.judge.pinned_to.entry(cgroup.clone()).or_default();
        *pinned_to = &(&*pinned_to | &pins) & &own;
    }

    /// A cpuset was changed, and not by the agent.
    pub(crate) fn disturb(&mut self, id: &CgroupId) {
        let kernel = &self.host.kernel;
        let pods_below = kernel.cgroups.keys().filter(|other| kernel.parent(other).as_ref() == Some(id));
        pods_below.chain([id]).for_each(|moved| self.judge.disturb(moved));
        self.overtake_calls(id);
    }

    /// Something has happened to this pod that could not wait for its calls.
    pub(crate) fn overtake_calls(&mut self, id: &CgroupId) {
        self.host.calls.iter_mut().for_each(|call| call.is_overtaken |= call.cgroup.pod_uid() == id.pod_uid());
    }

    pub(crate) fn judge_write(
        &mut self,
        intent: &Snapshot,
        write: impl std::fmt::Display,
        before: &BTreeSet<Overlap>,
    ) -> Verdict {
        if !writes_succeed(intent) {
            return Ok(());
        }
        self.judge.checked_writes += 1;
        let new = self.overlaps(intent).into_iter().find(|overlap| !before.contains(overlap));
        require(new.is_none(), || format!("{write} let a neighbour onto an exclusive CPU: {new:?}"))
    }

    /// The runtime is about to let this container's program run.
    pub(crate) fn judge_start(&self, id: &CgroupId) -> Verdict {
        let Some(snapshot) = self.snapshot().filter(writes_succeed) else { return Ok(()) };
        let reach = self.host.kernel.effective(id);
        for (other, own) in pinned(&snapshot) {
            require(other != id || &reach == own, || format!("{id} starts on {reach}, and not on {own}"))?;
            let is_apart = other.pod_uid() == id.pod_uid() || reach.is_disjoint(own);
            require(is_apart, || format!("{id} starts on {reach}, beside {other}"))?;
        }
        Ok(())
    }

    /// A placed pod keeps its CPUs until it is resized, and one resize only adds to a container's or only takes from it.
    pub(crate) fn judge_placements(&mut self, watch_is_current: bool) -> Verdict {
        let Some(snapshot) = self.snapshot().filter(|snapshot| watch_is_current && writes_succeed(snapshot)) else {
            return Ok(());
        };
        let is_reset = |(file, &repairs): (&File, &u64)| match file {
            File::OomGroup | File::Cpus | File::Mems => self.judge.has_resets,
            File::CpuMax => repairs <= self.judge.quota_resets,
            _ => false,
        };
        require(self.judge.has_foreign_writes || snapshot.counters.repairs.iter().all(is_reset), || {
            format!("false drift: {:?}", snapshot.counters.repairs)
        })?;
        for pod in self.pods.iter().filter(|pod| !pod.is_stopping && is_steady(pod)) {
            let Some(report) = snapshot.pods.iter().find(|report| report.cgroup == pod.cgroup()) else { continue };
            let running = pinned(&snapshot)
                .filter(|(id, _)| id.pod_uid() == Some(&pod.uid) && self.host.kernel.cgroups.contains_key(id));
            if is_in_grace_period(pod, &report.view) {
                continue;
            }
            let running: Vec<_> = running.map(|(id, _)| (id.clone(), self.host.kernel.effective(id))).collect();
            if let Some((sizes, cpus, before)) = self.judge.placed.remove(&pod.uid) {
                let resizes = pod.sizes - sizes;
                self.judge.checked_placements += 1;
                require(resizes > 0 || cpus == report.view.cpus, || {
                    format!("{} moved from {cpus} to {}", pod.uid, report.view.cpus)
                })?;
                for (id, old) in &before {
                    let Some((_, new)) = running.iter().find(|(other, _)| other == id) else { continue };
                    let is_fine =
                        old == new || resizes > 1 || (resizes == 1 && (old.is_subset(new) || new.is_subset(old)));
                    require(is_fine, || format!("{id} moved from {old} to {new} in {resizes} resizes"))?;
                }
            }
            if report.view.state == PodState::Placed && report.applied && !self.is_systemd_busy() {
                self.judge.placed.insert(pod.uid.clone(), (pod.sizes, report.view.cpus.clone(), running));
            }
        }
        Ok(())
    }

    pub(crate) fn judge_rest(&self) -> Verdict {
        let snapshot = self.snapshot().ok_or("no agent")?;
        // Drift on a pod without exclusive CPUs is reported and left.
        let is_left = |finding: &Finding| {
            let is_unplaced = snapshot.pods.iter().any(|it| it.view.name == finding.pod && it.view.cpus.is_empty());
            let has_cause = match &*finding.file {
                "memory.oom.group" => self.judge.has_resets,
                file => file == "cpu.weight" && self.judge.has_foreign_writes,
            };
            let is_left = finding.kind == FindingKind::Drift && self.settings.repair == Repair::Placed && is_unplaced;
            let needs_nri = finding.kind == FindingKind::Unverified && finding.file == "memory.oom.group";
            has_cause && (is_left || (needs_nri && !self.has_nri()))
        };
        require(snapshot.findings.iter().all(is_left), || format!("findings remain: {:?}", snapshot.findings))?;
        let mut pool = self.host.kernel.online.clone();
        for pod in &self.pods {
            let report =
                snapshot.pods.iter().find(|report| report.cgroup == pod.cgroup()).ok_or("a pod is not reported")?;
            require(report.view.cpus.is_subset(&pool), || format!("{} shares CPUs", pod.uid))?;
            pool -= &report.view.cpus;
            let others = self.host.kernel.containers().filter(|id| id.pod_uid() != Some(&pod.uid));
            let intruder = others.into_iter().find(|id| !self.host.kernel.effective(id).is_disjoint(&report.view.cpus));
            require(intruder.is_none(), || format!("{intruder:?} can run on the CPUs of {}", pod.uid))?;
            self.judge_pod_at_rest(pod, report.view.state, &report.view.cpus)?;
        }
        self.judge_others(&(&self.host.kernel.online - &pool))?;
        let shown = self.host.kernel.effective(&CgroupId::Qos(numapod_cgroupv2::QosClass::BestEffort));
        pool -= &self.component.exclusive_cpus(&CgroupId::Root);
        require(shown == pool, || format!("CPUs are lost: the node pool is {shown}, and should be {pool}"))
    }

    fn judge_pod_at_rest(&self, pod: &Pod, state: PodState, cpus: &CpuSet) -> Verdict {
        let (uid, reason) = (&pod.uid, pod.api.condition.as_ref().map(|condition| condition.reason));
        let Some(demand) = pod.facts.intent(&pod.facts.admitted, &self.settings.rules).demand else {
            return require(
                cpus.is_empty() && reason.is_none_or(|reason| reason == ConditionReason::NotEligible),
                || format!("{uid} is owed nothing"),
            );
        };
        let expected = match state {
            PodState::Placed => ConditionReason::Placed,
            PodState::Waiting => ConditionReason::Waiting,
            PodState::Short => ConditionReason::Short,
            PodState::Shared => return Err(format!("{uid} was forgotten")),
        };
        require(reason == Some(expected), || format!("{uid} is {state:?}, and its condition says {reason:?}"))?;
        if state != PodState::Placed {
            let free = self
                .snapshot()
                .and_then(|snapshot| snapshot.allocation)
                .map_or(0, |it| it.node_pool.len() - it.reserved.len());
            return require(demand.single_node || free + cpus.len() < demand.cpus() as usize, || {
                format!("{uid} is {state:?} beside {free} free CPUs")
            });
        }
        require(cpus.count() == demand.cpus(), || format!("{uid} holds {cpus}"))?;
        for (name, count) in &demand.exclusive {
            let (id, _) = pod
                .facts
                .container_index(name)
                .and_then(|index| pod.containers[index].as_ref())
                .ok_or("a container is down")?;
            let (reach, state) = (self.host.kernel.effective(id), &self.host.kernel.cgroups[id]);
            require(reach.count() == *count && reach.is_subset(cpus), || format!("{id} runs on {reach}"))?;
            require(state.cpu_max.quota_us.is_none(), || format!("{id} has a quota"))?;
            require(state.oom_group || !self.has_nri(), || format!("{id} has lost its group kill"))?;
            let mut siblings = pod.containers.iter().flatten().filter(|(other, _)| other != id);
            require(siblings.all(|(other, _)| self.host.kernel.effective(other).is_disjoint(&reach)), || {
                format!("{id} is not alone")
            })?;
            let host = self.host.kernel.effective(&CgroupId::Root);
            require(self.settings.isolation == Isolation::Cpuset || host.is_disjoint(&reach), || {
                format!("{id} is in no partition")
            })?;
        }
        Ok(())
    }

    /// Every file is as the kubelet alone would have it.
    pub(crate) fn judge_release(&self) -> Verdict {
        require(self.snapshot().is_some_and(|snapshot| snapshot.released), || "the release is not complete".into())?;
        self.judge_others(&CpuSet::new())?;
        // systemd must have forgotten numapod's values too.
        let mut reloaded = self.host.clone();
        reloaded.reload();
        for kernel in [&self.host.kernel, &reloaded.kernel] {
            for (id, state) in kernel.cgroups.keys().map(|id| (id, kernel.read(id))) {
                let is_unset = state.cpus.is_empty() || kernel.online.is_subset(&state.cpus);
                let is_free = self.component.cpuset(id).map_or(is_unset, |cpus| *cpus == state.cpus)
                    && state.mems_effective.len() == 2;
                let has_partition =
                    state.partition == Partition::Root || state.cpus_exclusive != self.component.exclusive_cpus(id);
                require(is_free && !has_partition && state.record.is_none(), || {
                    format!("{id} is left with {state:?}")
                })?;
            }
        }
        for pod in &self.pods {
            let is_gate = |it: &PlacedCondition| pod.facts.gates_on_placed && it.reason == ConditionReason::Released;
            require(pod.api.condition.as_ref().is_none_or(is_gate), || format!("{} keeps its condition", pod.uid))?;
            let limits = pod.facts.limits(&pod.facts.admitted);
            let containers = pod.containers.iter().flatten().map(|(id, _)| id.clone()).zip(&limits.containers);
            for (id, limits) in containers.chain([(pod.cgroup(), &limits.pod)]) {
                let is_foreign =
                    |file| self.component.values.iter().any(|(other, it)| *other == id && it.file() == file);
                let is_held =
                    |it: &Setting| [&self.host, &reloaded].iter().all(|host| host.kernel.cgroups[&id].holds(it));
                let wrong = limit_settings(limits).into_iter().find(|it| !is_held(it) && !is_foreign(it.file()));
                require(wrong.is_none(), || {
                    format!("{id} lacks its {}", wrong.map_or(File::Cpus, |setting| setting.file()))
                })?;
            }
        }
        Ok(())
    }
}

/// Its last resize is not over, as a container still has more CPUs than it requests. At rest none may.
fn is_in_grace_period(pod: &Pod, view: &PodView) -> bool {
    let has_more = |(container, size): (&numapod_podspec::ContainerView, &numapod_podspec::Size)| {
        container.role == Role::Exclusive && size.cpu_request < Some(u64::from(container.cpus.count()) * 1000)
    };
    pod.facts.intent(&pod.facts.admitted, &Rules::default()).scale_down_grace_seconds > 0
        && view.containers.iter().zip(&pod.facts.admitted.containers).any(has_more)
}

/// No resize is on its way, in the kubelet or in the API.
pub(crate) fn is_steady(pod: &Pod) -> bool {
    let is_settled =
        pod.api.resize_conditions.in_progress.is_none() && pod.api.observed_generation == Some(pod.api.generation);
    is_settled
        && [&pod.api.admitted, &pod.api.applied, &pod.facts.applied].iter().all(|size| **size == pod.facts.admitted)
}
