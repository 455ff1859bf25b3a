//! The real [`Node`] between the models, with events late, lost and out of order across sources, writes that fail, calls
//! that take their time, and a kill after any write.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use numapod_cgroupv2::{CgroupId, File, Setting};
use numapod_node::{
    Action, Answer, Effect, Event, KubeletReport, Node, NodeResources, Phase, Probe, Write, WriteOutcome,
};
use numapod_podspec::{Counting, Resources};
use numapod_topology::CpuId;

use crate::judge::{Verdict, is_steady};
use crate::kubelet::Pod;
use crate::systemd::{Call, Containers, Stage};
use crate::world::{Bug, RESERVED, World};

pub(crate) struct Agent {
    pub node: Node,
    /// The watch keeps its order, but may be far behind.
    watch: VecDeque<Event>,
    changed: BTreeSet<CgroupId>,
    has_nri: bool,
    /// systemd has yet to answer its first request.
    is_connecting: bool,
}

impl World {
    pub(crate) fn has_nri(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.has_nri)
    }

    fn is_connecting(&self) -> bool {
        self.is_bus_up && self.agent.as_ref().is_some_and(|agent| agent.is_connecting)
    }

    pub(crate) fn is_systemd_busy(&self) -> bool {
        !self.host.calls.is_empty() || self.is_connecting()
    }

    pub(crate) fn publish(&mut self, pod: usize) {
        let Pod { api, is_in_api, uid, .. } = &self.pods[pod];
        let event = if *is_in_api { Event::Pod(Box::new(api.clone())) } else { Event::PodDeleted(uid.to_string()) };
        self.agent.iter_mut().for_each(|agent| agent.watch.push_back(event.clone()));
    }

    /// One inotify event in ten is lost.
    pub(crate) fn notify(&mut self, id: CgroupId) {
        if let Some(agent) = self.agent.as_mut().filter(|_| self.rng.u8(..10) > 0) {
            agent.changed.insert(id);
        }
    }

    pub(crate) fn tell(&mut self, event: Event) {
        self.agent.iter_mut().zip([event]).for_each(|(agent, event)| agent.node.apply(event, self.now));
    }

    /// Has the agent read this cgroup, with the rest of its pod.
    pub(crate) fn read(&mut self, id: &CgroupId) {
        self.tell(match id.pod_uid() {
            Some(uid) => Event::PodCgroups(uid.clone(), self.host.kernel.read_pod(uid)),
            None => Event::ParentCgroup(id.clone(), Box::new(self.host.kernel.read(id))),
        });
    }

    pub(crate) fn read_all(&mut self) {
        let ids = Vec::from_iter(
            self.host.kernel.cgroups.keys().filter(|id| !matches!(id, CgroupId::Container(..))).cloned(),
        );
        ids.iter().for_each(|id| self.read(id));
        self.tell(Event::Scanned(ids.iter().filter_map(CgroupId::pod_uid).cloned().collect()));
    }

    pub(crate) fn scan(&mut self) {
        self.read_all();
        self.tell(Event::Kubelet(KubeletReport { asked: self.now, ..KubeletReport::default() }));
    }

    pub(crate) fn kill(&mut self) {
        self.note(|| "kill".into());
        self.agent = None;
        self.host.calls.retain(|call| call.stage == Stage::Sent);
        self.host.calls.iter_mut().for_each(|call| call.is_orphaned = true);
    }

    pub(crate) fn start_agent(&mut self) {
        let listed = self.pods.iter().filter(|pod| pod.is_in_api);
        let mut watch: VecDeque<_> = listed.clone().map(|pod| Event::Pod(Box::new(pod.api.clone()))).collect();
        watch.extend([Event::PodsListed(listed.map(|pod| pod.uid.to_string()).collect()), Event::ApiConnected(true)]);
        let has_nri = self.rng.u8(..8) > 0;
        self.note(|| format!("start, with NRI? {has_nri}"));
        let node = Node::new(self.settings.clone(), self.current_machine());
        self.agent =
            Some(Agent { node, watch, changed: BTreeSet::new(), has_nri, is_connecting: self.host.has_systemd });
        let cpus = |count: u32| Resources { cpu_millis: u64::from(count) * 1000, memory_bytes: 1 << 40 };
        let (all, counting) = (self.machine.online().count(), Counting::default());
        self.tell(Event::NodeResources(NodeResources {
            capacity: cpus(all),
            allocatable: cpus(all - RESERVED),
            counting,
        }));
        if self.host.has_systemd {
            self.tell(Event::SystemdConnected(self.is_bus_up));
        }
        self.scan();
        let running = |pod: &Pod| {
            (0..pod.containers.len()).filter_map(|index| pod.seen_by_runtime(index, Phase::Running)).collect::<Vec<_>>()
        };
        let running: Vec<_> = self.pods.iter().filter(|_| has_nri).flat_map(running).collect();
        running.into_iter().for_each(|container| self.tell(Event::Container(container)));
        self.tell(Event::RuntimeConnected(has_nri));
    }

    /// What was sent before the bus went still lands. The rest fails.
    pub(crate) fn set_bus(&mut self, is_up: bool) -> Verdict {
        if !self.host.has_systemd || is_up == self.is_bus_up {
            return Ok(());
        }
        self.note(|| format!("is the bus up? {is_up}"));
        while let Some(at) = self.host.calls.iter().position(|call| call.stage == Stage::Sent) {
            self.land(at)?;
        }
        self.is_bus_up = is_up;
        self.tell(Event::SystemdConnected(is_up));
        for call in std::mem::take(&mut self.host.calls) {
            self.answer(call, Answer::Unreachable);
        }
        Ok(())
    }

    pub(crate) fn deliver(&mut self, all: bool) -> Verdict {
        let Some(agent) = &mut self.agent else { return Ok(()) };
        let count = if all || self.rng.bool() { agent.watch.len() } else { self.rng.usize(..=agent.watch.len()) };
        let events: Vec<Event> = agent.watch.drain(..count).collect();
        let changed = if all || self.rng.bool() { std::mem::take(&mut agent.changed) } else { BTreeSet::new() };
        self.note(|| format!("deliver {count} of the watch, and {} changes", changed.len()));
        events.into_iter().for_each(|event| self.tell(event));
        changed.iter().for_each(|id| self.read(id));
        self.converge()
    }

    /// The owner's cycle for a pod that the runtime is holding.
    pub(crate) fn write_awaited(&mut self, uid: &Arc<str>) -> Verdict {
        for _ in 0..1000 {
            let Some(agent) = &mut self.agent else { return Ok(()) };
            let writes = agent.node.awaited_writes(self.now, std::slice::from_ref(uid));
            if writes.is_empty() {
                return Ok(());
            }
            self.write_all(writes)?;
        }
        Err("the awaited writes never end".into())
    }

    /// The owner's cycle. systemd works off its calls meanwhile, unless it is slow.
    pub(crate) fn converge(&mut self) -> Verdict {
        let is_slow = self.rng.u8(..100) < self.delays;
        for _ in 0..1000 {
            let Some(agent) = &mut self.agent else { return Ok(()) };
            for probe in agent.node.probes(self.now) {
                self.probe(probe);
            }
            let writes = self.agent.as_mut().map(|agent| agent.node.writes(self.now)).unwrap_or_default();
            if !writes.is_empty() {
                self.write_all(writes)?;
                continue;
            }
            let has_probed = self.conclude()?;
            if !has_probed && (is_slow || !self.advance_call()?) {
                return self.judge_cycle();
            }
        }
        Err("the writes never end".into())
    }

    fn probe(&mut self, probe: Probe) -> bool {
        match probe {
            Probe::PodCgroups(uid) => self.read(&CgroupId::Pod(uid)),
            Probe::ParentCgroups => self.read(&CgroupId::Root),
            _ => return false,
        }
        true
    }

    fn write_all(&mut self, mut writes: Vec<Write>) -> Verdict {
        match self.bug {
            Some(Bug::ContainersFirst) => writes.sort_by_key(|write| Reverse(write.cgroup.clone())),
            Some(Bug::QuotasLast) => {
                writes.sort_by_key(|write| matches!(write.action, Action::File(Setting::CpuMax(_))))
            }
            _ => {}
        }
        // A record moves nothing, and a call is judged as it lands.
        let is_judged =
            |write: &Write| matches!(&write.action, Action::File(setting) if setting.file() != File::Record);
        let is_call = |write: &Write| matches!(write.action, Action::Call(_));
        let intent = writes.iter().any(|it| is_judged(it) || is_call(it)).then(|| self.snapshot()).flatten();
        for write in writes {
            let then = intent.as_ref().filter(|_| is_call(&write)).map(|intent| self.containers(intent));
            for (id, own) in then.iter().flatten() {
                self.judge.pinned_to.entry(id.clone()).and_modify(|cpus| *cpus &= own);
            }
            intent.iter().for_each(|intent| self.note_pins(intent, &write));
            let intent = intent.as_ref().filter(|_| is_judged(&write));
            let before = intent.map(|intent| (intent, self.overlaps(intent), self.before_write(&write.cgroup)));
            let outcome = self.write(&write, then.unwrap_or_default())?;
            if let Some((intent, overlaps, before)) = before {
                self.judge_write(intent, format_args!("{:?} on {}", write.action, write.cgroup), &overlaps)?;
                self.judge_harm(&write.cgroup, &before, true)?;
            }
            let has_failed = matches!(outcome, WriteOutcome::Gone | WriteOutcome::Failed(_));
            self.tell(Event::Wrote(Box::new(write), outcome));
            if self.rng.u8(..100) < self.kills {
                self.kill();
            }
            if has_failed || self.agent.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn write(&mut self, Write { cgroup, record, action }: &Write, then: Containers) -> Verdict<WriteOutcome> {
        if !self.host.kernel.cgroups.contains_key(cgroup) {
            return Ok(WriteOutcome::Gone);
        }
        let record = record.iter().map(|record| Setting::Record(Some(record.clone())));
        for setting in record.chain(if let Action::File(setting) = action { Some(setting.clone()) } else { None }) {
            let is_injected = self.rng.u8(..100) < self.write_failures;
            let result =
                if is_injected { Err("injected".into()) } else { self.host.kernel.write(cgroup, setting.clone()) };
            self.note(|| format!("  write {cgroup} {} = {setting}: {result:?}", setting.file()));
            if let Err(error) = result {
                self.judge.failed_writes += 1;
                return Ok(WriteOutcome::Failed(error));
            }
        }
        let Action::Call(settings) = action else {
            return Ok(WriteOutcome::ReadBack(Box::new(self.host.kernel.read(cgroup))));
        };
        self.note(|| format!("  call {cgroup} {settings:?}"));
        self.judge_call(cgroup, settings)?;
        self.host.calls.push(Call {
            cgroup: cgroup.clone(),
            settings: settings.clone(),
            stage: Stage::Queued,
            is_orphaned: false,
            then,
            is_overtaken: false,
            vandalized: Vec::new(),
        });
        Ok(WriteOutcome::Sent)
    }

    /// Takes one call one stage further. False if there is none.
    pub(crate) fn advance_call(&mut self) -> Verdict<bool> {
        if self.is_connecting() && self.host.calls.iter().all(|call| !call.is_orphaned) {
            self.note(|| "  systemd answers".into());
            self.agent.iter_mut().for_each(|agent| agent.is_connecting = false);
            self.read_all();
            self.tell(Event::EarlierCallsLanded);
            return Ok(true);
        }
        if self.host.calls.is_empty() {
            return Ok(false);
        }
        // systemd takes a killed agent's calls before any of the next one's.
        let orphan = self.host.calls.iter().position(|call| call.is_orphaned && self.bug != Some(Bug::LateCall));
        let at = orphan.unwrap_or_else(|| self.rng.usize(..self.host.calls.len()));
        let call = self.host.calls[at].clone();
        match call.stage {
            Stage::Queued => self.host.send(at),
            Stage::Sent if self.bug == Some(Bug::LateCall) && !call.is_orphaned => {
                self.host.calls[at].is_orphaned = true;
                self.answer(call.clone(), Answer::Acknowledged(call.settings));
            }
            Stage::Sent => self.land(at)?,
            Stage::Landed => {
                self.host.calls.remove(at);
                self.answer(call.clone(), Answer::Acknowledged(call.settings));
            }
        }
        Ok(true)
    }

    fn land(&mut self, at: usize) -> Verdict {
        let call = self.host.calls[at].clone();
        self.note(|| format!("  lands: {} {:?}", call.cgroup, call.settings));
        let (intent, before) = (self.snapshot(), self.before_write(&call.cgroup));
        let overlaps = intent.as_ref().map(|intent| self.overlaps(intent));
        let kernel_before = self.host.kernel.clone();
        self.host.calls[at].is_orphaned |= self.bug == Some(Bug::ResetsStay);
        self.host.land(at);
        self.judge.has_resets |= call.is_orphaned;
        // A CPU that goes offline lets all that were pinned to it run on their parent's, with or without a call.
        let online = &self.host.kernel.online;
        let is_offline = call
            .settings
            .iter()
            .any(|it| matches!(it, Setting::Cpus(cpus) if !cpus.is_empty() && cpus.is_disjoint(online)));
        if let Some((intent, mut overlaps)) = intent.zip(overlaps) {
            // A container that has yet to leave the node pool has not been given its CPUs.
            let reserved = intent.allocation.as_ref().map(|it| it.reserved.clone()).unwrap_or_default();
            let is_on_pool = |id: &CgroupId| !self.host.kernel.cgroups[id].cpus.is_disjoint(&reserved);
            // Nor does it take a CPU from anyone if both could run there already, or if two of one pod come together.
            let was_on = |id: &CgroupId, cpu| kernel_before.effective(id).contains(cpu);
            let is_harmless = |(victim, cpu, other): &(CgroupId, CpuId, CgroupId)| {
                let before = [victim, other].map(|id| was_on(id, *cpu));
                // No agent can take a call back. It can only wait with pinning to a CPU that it decides on later.
                // A sibling's call may also be a step on its way off a CPU that the two have shared so far.
                let lists = |cpus: &Containers| cpus.get(victim).is_some_and(|own| own.contains(*cpu));
                let is_decided_later =
                    !lists(&self.judge.pinned_to) && (!lists(&call.then) || victim.pod_uid() == other.pod_uid());
                let was_pinned = |id| call.then.get(id).is_some_and(|own| !own.is_empty());
                let were_peers = was_pinned(victim) && was_pinned(other);
                let is_vandals_doing =
                    before[1] && call.vandalized.iter().any(|(id, cpus)| id == other && cpus.contains(*cpu));
                is_on_pool(victim)
                    || (is_vandals_doing && victim.pod_uid() != other.pod_uid())
                    || (is_offline && other.pod_uid() == call.cgroup.pod_uid())
                    || before == [true; 2]
                    || is_decided_later
                    || ((before == [false; 2] || call.is_overtaken || were_peers)
                        && victim.pod_uid() == other.pod_uid())
            };
            overlaps.extend(self.overlaps(&intent).into_iter().filter(is_harmless));
            self.judge_write(&intent, "a late call", &overlaps)?;
        }
        let before = if is_offline { before.without_ceilings() } else { before };
        self.judge_harm(&call.cgroup, &before, !call.is_orphaned)?;
        if call.is_orphaned {
            self.judge.disturb(&call.cgroup);
            self.read(&call.cgroup);
        } else {
            self.notify(call.cgroup);
        }
        Ok(())
    }

    fn answer(&mut self, call: Call, answer: Answer) {
        if !call.is_orphaned {
            self.note(|| format!("  answered: {}", call.cgroup));
            self.read(&call.cgroup);
            self.tell(Event::Answered(call.cgroup, answer));
        }
    }

    /// True if the agent read something that it had asked for.
    fn conclude(&mut self) -> Verdict<bool> {
        let mut has_probed = false;
        for effect in self.agent.as_mut().map(|agent| agent.node.effects()).unwrap_or_default() {
            let find = |uid: &str| self.pods.iter().position(|pod| pod.is_in_api && *pod.uid == *uid);
            match effect {
                Effect::SetCondition { pod, condition, .. } => {
                    let Some(index) = find(&pod.uid) else { continue };
                    self.note(|| format!("  condition of {}: {condition:?}", pod.uid));
                    self.judge_condition(&self.pods[index], condition.as_ref())?;
                    self.pods[index].api.condition = condition;
                    self.publish(index);
                }
                Effect::ConfirmSpec { pod, key, asked } => {
                    let Some(index) = find(&pod.uid) else { continue };
                    self.tell(Event::Generation { pod: key, generation: self.pods[index].api.generation, asked });
                }
                Effect::Probe(probe) => has_probed |= self.probe(probe),
                Effect::Announce { pod, message, .. } => self.note(|| format!("  event on {}: {message}", pod.uid)),
                _ => {}
            }
        }
        Ok(has_probed)
    }

    fn judge_cycle(&mut self) -> Verdict {
        let is_current = self.agent.as_ref().is_some_and(|agent| agent.watch.is_empty());
        let is_idle = is_current && !self.is_systemd_busy() && self.is_bus_up && self.write_failures == 0;
        for pod in self.pods.iter_mut().filter(|pod| is_idle && is_steady(pod)) {
            pod.recent_sizes = vec![pod.facts.admitted.clone()];
        }
        self.judge_placements(is_current)
    }
}
