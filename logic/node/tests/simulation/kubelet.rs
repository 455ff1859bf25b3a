//! A model of the kubelet and the runtime. Each pod moves on by one small step at a time, in their order of events.

use std::sync::Arc;

use fastrand::Rng;
use numapod_cgroupv2::{CgroupId, CgroupState, CpuMax, QosClass, Setting, values};
use numapod_node::{Phase, RuntimeContainer, RuntimeResources};
use numapod_podspec::{Limits, PendingReason, PendingResize, PodFacts, PodSize, Qos, Size};

use crate::systemd::Host;

pub(crate) struct Pod {
    pub uid: Arc<str>,
    /// What the kubelet knows. The API has it after the next [`Step::Status`].
    pub facts: PodFacts,
    pub api: PodFacts,
    /// Counts the sizes that were admitted.
    pub sizes: u32,
    /// Every size that it has had since the agent was last known to be up to date.
    pub recent_sizes: Vec<PodSize>,
    /// The container that the runtime has announced an update of, and its new size.
    updating: Option<(usize, Size)>,
    pub is_stopping: bool,
    pub is_in_api: bool,
    pod_limits: Option<Limits>,
    /// By container: its cgroup, and whether its program has started.
    pub containers: Vec<Option<(CgroupId, bool)>>,
    serial: u32,
}

/// What a step lets the agent see, beside a change to the pod's cgroups.
pub(crate) enum Step {
    Cgroups,
    Hook(RuntimeContainer),
    /// The program of this container has started.
    Started(usize),
    Status,
    Gone,
    Idle,
}

pub(crate) fn limit_settings(limits: &Limits) -> [Setting; 3] {
    [
        Setting::CpuMax(CpuMax { quota_us: limits.cpu_limit_millis.map(values::quota_us), ..CpuMax::default() }),
        Setting::CpuWeight(values::linear_weight(values::shares(limits.cpu_request_millis))),
        Setting::MemoryMax(limits.memory_limit_bytes),
    ]
}

impl Pod {
    pub(crate) fn new(facts: PodFacts) -> Self {
        Self {
            uid: facts.uid.as_str().into(),
            containers: vec![None; facts.containers.len()],
            api: facts.clone(),
            recent_sizes: vec![facts.admitted.clone()],
            updating: None,
            facts,
            sizes: 0,
            is_stopping: false,
            is_in_api: true,
            pod_limits: None,
            serial: 0,
        }
    }

    pub(crate) fn cgroup(&self) -> CgroupId {
        CgroupId::Pod(self.uid.clone())
    }

    pub(crate) fn seen_by_runtime(&self, index: usize, phase: Phase) -> Option<RuntimeContainer> {
        let (CgroupId::Container(pod_uid, id), _) = self.containers[index].clone()? else { return None };
        let limits = &self.facts.limits(&self.facts.applied).containers[index];
        let shares = values::shares(limits.cpu_request_millis);
        let announced = self.updating.as_ref().filter(|(other, _)| *other == index && phase == Phase::Resizing);
        let resources = RuntimeResources {
            cpu_shares: Some(shares),
            cpu_max: CpuMax { quota_us: limits.cpu_limit_millis.map(values::quota_us), ..CpuMax::default() },
            memory_max: limits.memory_limit_bytes,
            oom_group: Some(true),
            ..RuntimeResources::default()
        };
        Some(RuntimeContainer {
            pod_uid,
            id,
            name: self.facts.containers[index].name.clone(),
            phase,
            has_devices: self.facts.containers[index].has_device_sign,
            cpu_shares: Some(announced.map_or(shares, |(_, size)| values::shares(size.cpu_request.unwrap_or(0)))),
            resources,
        })
    }

    pub(crate) fn crash(&mut self, index: usize, host: &mut Host) {
        if let Some((id, _)) = self.containers[index].take() {
            host.remove(&id);
            self.updating.take_if(|(other, _)| *other == index);
            self.facts.containers[index].running = false;
        }
    }

    /// `has_room` tells whether a resize would be admitted.
    pub(crate) fn step(&mut self, host: &mut Host, has_room: bool, rng: &mut Rng) -> Step {
        if self.is_stopping {
            return self.stop(host);
        }
        let status =
            PodFacts { desired: self.api.desired.clone(), generation: self.api.generation, ..self.facts.clone() };
        let status = PodFacts { condition: self.api.condition.clone(), ..status };
        let step = if status != self.api && rng.u8(..3) == 0 {
            None
        } else {
            self.finish_update(host).or_else(|| self.start(host)).or_else(|| self.resize(host, has_room))
        };
        step.unwrap_or_else(|| {
            if std::mem::replace(&mut self.api, status) == self.api { Step::Idle } else { Step::Status }
        })
    }

    fn write(&self, host: &mut Host, id: &CgroupId, limits: &Limits) {
        let class = match self.facts.qos {
            Qos::Guaranteed => None,
            Qos::Burstable => Some(QosClass::Burstable),
            Qos::BestEffort => Some(QosClass::BestEffort),
        };
        host.kernel.cgroups.entry(id.clone()).or_insert(CgroupState { class, ..CgroupState::default() });
        host.set_properties(id, limit_settings(limits));
        match (id, class) {
            // The runtime writes this file without telling systemd.
            (CgroupId::Container(_, name), _) if &**name != "pause" => {
                host.write_past_systemd(id, Setting::OomGroup(true))
            }
            // The kubelet sets the weight of the QoS cgroup anew.
            (CgroupId::Pod(_), Some(class)) => host.apply(&CgroupId::Qos(class)),
            _ => {}
        }
    }

    fn start(&mut self, host: &mut Host) -> Option<Step> {
        let limits = self.facts.limits(&self.facts.admitted);
        if self.pod_limits.is_none() {
            self.write(host, &self.cgroup(), &limits.pod);
            self.pod_limits = Some(limits.pod);
            return Some(Step::Cgroups);
        }
        let pause = CgroupId::Container(self.uid.clone(), "pause".into());
        if !host.kernel.cgroups.contains_key(&pause) {
            self.write(host, &pause, &Limits::default());
            return Some(Step::Cgroups);
        }
        let index = self.containers.iter().position(|container| !matches!(container, Some((_, true))))?;
        if let Some((id, started)) = &mut self.containers[index] {
            let CgroupId::Container(_, id) = id else { return None };
            (*started, self.facts.containers[index].running) = (true, true);
            self.facts.containers[index].id = Some(id.to_string());
            return Some(Step::Started(index));
        }
        self.serial += 1;
        let id = CgroupId::Container(
            self.uid.clone(),
            format!("{}-{}", self.facts.containers[index].name, self.serial).into(),
        );
        self.write(host, &id, &limits.containers[index]);
        self.containers[index] = Some((id, false));
        self.facts.applied.containers[index] = self.facts.admitted.containers[index].clone();
        self.seen_by_runtime(index, Phase::Starting).map(Step::Hook)
    }

    fn resize(&mut self, host: &mut Host, has_room: bool) -> Option<Step> {
        let condition = |reason| Some(PendingResize { reason, since: None, message: String::new(), failed: false });
        let is_new = self.facts.observed_generation != Some(self.api.generation);
        if is_new || (has_room && self.facts.resize_conditions.pending.is_some()) {
            let facts = &mut self.facts;
            (facts.desired, facts.observed_generation) = (self.api.desired.clone(), Some(self.api.generation));
            facts.resize_conditions.pending = None;
            if has_room {
                facts.admitted = facts.desired.clone();
                facts.resize_conditions.in_progress = condition(PendingReason::InProgress);
                self.recent_sizes.push(facts.admitted.clone());
                self.sizes += 1;
            } else if facts.desired != facts.admitted {
                facts.resize_conditions.pending = condition(PendingReason::Deferred);
            }
            return Some(Step::Cgroups);
        }
        let limits = self.facts.limits(&self.facts.admitted);
        let (admitted, applied) = (&self.facts.admitted.containers, &self.facts.applied.containers);
        let changing = (0..admitted.len()).filter(|&index| admitted[index] != applied[index]);
        let next = changing.min_by_key(|&index| admitted[index].cpu_request > applied[index].cpu_request);
        let pod_grows =
            self.pod_limits.as_ref().is_some_and(|old| old.cpu_request_millis < limits.pod.cpu_request_millis);
        if self.pod_limits.as_ref() != Some(&limits.pod) && (pod_grows || next.is_none()) {
            self.write(host, &self.cgroup(), &limits.pod);
            self.pod_limits = Some(limits.pod);
            return Some(Step::Cgroups);
        }
        let Some(index) = next else { return self.facts.resize_conditions.in_progress.take().map(|_| Step::Cgroups) };
        self.updating = Some((index, admitted[index].clone()));
        self.seen_by_runtime(index, Phase::Resizing).map(Step::Hook)
    }

    fn finish_update(&mut self, host: &mut Host) -> Option<Step> {
        let (index, size) = self.updating.take()?;
        self.facts.applied.containers[index] = size;
        self.write(
            host,
            &self.containers[index].as_ref()?.0,
            &self.facts.limits(&self.facts.applied).containers[index],
        );
        self.seen_by_runtime(index, Phase::Updated).map(Step::Hook)
    }

    fn stop(&mut self, host: &mut Host) -> Step {
        let last = host.kernel.cgroups.keys().rfind(|id| id.pod_uid() == Some(&self.uid)).cloned();
        self.containers.iter_mut().for_each(|container| drop(container.take_if(|(id, _)| Some(&*id) == last.as_ref())));
        last.map(|id| host.remove(&id)).map_or(Step::Gone, |()| Step::Cgroups)
    }
}
