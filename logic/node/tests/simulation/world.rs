//! One seeded run: the real [`Node`] between the models, with events late, lost and out of order across sources, writes
//! that fail, other writers, and a kill after any write.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, Setting};
use numapod_node::{
    Effect, Event, Isolation, KubeletReport, Mode, Node, NodeResources, Phase, Quota, Settings, Write, WriteOutcome,
};
use numapod_podspec::{Counting, Resources, Rules};
use numapod_topology::{CpuId, CpuSet, Machine};

use crate::judge::{Judge, Verdict};
use crate::kernel::Kernel;
use crate::kubelet::{Pod, Step};
use crate::workload::{random_pod, random_resize};

const STEPS: u32 = 250;
const MOST_PODS: usize = 7;
const RESERVED: u32 = 2;

pub(crate) struct Agent {
    pub node: Node,
    /// The watch keeps its order, but may be far behind.
    watch: VecDeque<Event>,
    changed: BTreeSet<CgroupId>,
    has_nri: bool,
}

pub(crate) struct World {
    rng: Rng,
    now: Timestamp,
    machine: Arc<Machine>,
    pub settings: Settings,
    pub kernel: Kernel,
    pub pods: Vec<Pod>,
    pub agent: Option<Agent>,
    pub judge: Judge,
    serial: u32,
    /// Out of 100.
    write_failures: u8,
    kills: u8,
    has_vandal: bool,
    has_hotplug: bool,
    /// Stands for a bug in the order of writes.
    tamper: fn(&mut Vec<Write>),
    pub trace: Option<Vec<String>>,
}

impl World {
    pub(crate) fn new(seed: u64, machine: Arc<Machine>, tamper: fn(&mut Vec<Write>)) -> Self {
        let mut rng = Rng::with_seed(seed);
        let isolation = if rng.u8(..4) == 0 { Isolation::Partition } else { Isolation::Cpuset };
        Self {
            now: Timestamp::UNIX_EPOCH,
            settings: Settings {
                mode: Mode::Enforce,
                reserved_cpus: None,
                rules: Rules::default(),
                quota: Quota::Lift,
                reclaim: true,
                isolation,
                repair: Default::default(),
                own_pod: None,
            },
            kernel: Kernel::new(&machine, rng.bool()),
            pods: Vec::new(),
            agent: None,
            judge: Judge::default(),
            serial: 0,
            write_failures: [0, 0, 0, 10][rng.usize(..4)],
            kills: [0, 3, 10][rng.usize(..3)],
            has_vandal: rng.u8(..4) == 0,
            has_hotplug: rng.u8(..8) == 0,
            trace: None,
            tamper,
            machine,
            rng,
        }
    }

    pub(crate) fn run(&mut self) -> Verdict {
        for _ in 0..STEPS {
            self.act()?;
        }
        (self.write_failures, self.kills) = (0, 0);
        self.come_to_rest()?;
        self.judge_rest()?;
        (self.settings.mode, self.agent) = (Mode::Release, None);
        self.come_to_rest()?;
        self.judge_release()
    }

    fn note(&mut self, what: impl FnOnce() -> String) {
        self.trace.iter_mut().zip([what]).for_each(|(trace, what)| trace.push(what()));
    }

    fn act(&mut self) -> Verdict {
        self.now += SignedDuration::from_micros(1);
        let pod = (!self.pods.is_empty()).then(|| self.rng.usize(..self.pods.len()));
        match (self.rng.u8(..100), pod) {
            (0..8, _) if self.pods.len() < MOST_PODS => self.create(),
            (8..14, Some(pod)) => self.resize(pod),
            (14..16, Some(pod)) => self.delete(pod),
            (16, Some(pod)) => self.crash(pod),
            (17, _) if self.kills > 0 => self.kill(),
            (18, _) if self.has_vandal => self.vandalize(),
            (19, _) if self.has_hotplug => self.hotplug(),
            (20..26, _) if self.agent.is_none() => self.start_agent(),
            (26..30, _) => {
                let millis = self.rng.i64(50..6000);
                self.pass_time(millis)?;
            }
            (30..50, _) => self.deliver(false)?,
            (50.., Some(pod)) => drop(self.advance(pod)?),
            _ => {}
        }
        Ok(())
    }

    fn publish(&mut self, pod: usize) {
        let Pod { api, is_in_api, uid, .. } = &self.pods[pod];
        let event = if *is_in_api { Event::Pod(Box::new(api.clone())) } else { Event::PodDeleted(uid.to_string()) };
        self.agent.iter_mut().for_each(|agent| agent.watch.push_back(event.clone()));
    }

    fn create(&mut self) {
        self.serial += 1;
        let pod = Pod::new(random_pod(&mut self.rng, &format!("p{}", self.serial)));
        self.note(|| {
            format!("create {} {:?}", pod.uid, pod.facts.intent(&pod.facts.desired, &Rules::default()).demand)
        });
        self.pods.push(pod);
        self.publish(self.pods.len() - 1);
    }

    fn resize(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        let size = random_resize(&mut self.rng, &pod.api);
        if !pod.is_stopping && size != pod.api.desired {
            let (uid, cpus) =
                (pod.uid.clone(), size.containers.iter().map(|size| size.cpu_request).collect::<Vec<_>>());
            (pod.api.desired, pod.api.generation) = (size, pod.api.generation + 1);
            self.note(|| format!("resize {uid} to {cpus:?}"));
            self.publish(index);
        }
    }

    /// A forced deletion takes the pod from the API while it still runs.
    fn delete(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        (pod.is_stopping, pod.api.terminating) = (true, true);
        pod.is_in_api &= self.rng.bool();
        let what = (pod.uid.clone(), pod.is_in_api);
        self.note(|| format!("delete, with grace? {what:?}"));
        self.publish(index);
    }

    fn crash(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        let container = self.rng.usize(..pod.containers.len());
        pod.crash(container, &mut self.kernel);
        let id = pod.cgroup();
        self.note(|| format!("crash {id} {container}"));
        self.notify(id);
    }

    /// It only ever clears a cpuset, since one that is narrowed while the agent is down looks like a placement.
    fn vandalize(&mut self) {
        let ids: Vec<_> = self.kernel.cgroups.keys().filter(|id| matches!(id, CgroupId::Pod(_))).cloned().collect();
        let Some(id) = self.rng.choice(ids) else { return };
        let setting = match self.rng.u8(..3) {
            0 => Setting::CpuWeight(7),
            1 => Setting::MemoryMax(Some(1 << 40)),
            _ => Setting::Cpus(CpuSet::new()),
        };
        self.note(|| format!("vandal: {id} {setting:?}"));
        self.judge.has_foreign_writes = true;
        if setting.file() == numapod_cgroupv2::File::Cpus {
            self.judge.disturb(&id);
        }
        self.kernel.cgroups.entry(id.clone()).and_modify(|state| state.set(setting));
        // Seen at once, as nothing can be asked of the agent about a write that it cannot know of.
        let seen = id.pod_uid().map(|uid| Event::PodCgroups(uid.clone(), self.kernel.read_pod(uid)));
        seen.into_iter().for_each(|event| self.tell(event));
    }

    fn hotplug(&mut self) {
        let cpu = CpuId(self.rng.u32(RESERVED..self.machine.online().count()));
        if !self.kernel.online.insert(cpu) && self.kernel.online.len() + 1 >= self.machine.online().len() {
            self.kernel.online.remove(cpu);
        }
        self.note(|| format!("hotplug {cpu:?}"));
        self.judge.lose_cpu(cpu);
        let machine = self.current_machine();
        self.tell(Event::Machine(machine));
    }

    fn current_machine(&self) -> Arc<Machine> {
        Arc::new(self.machine.without(&(self.machine.online() - &self.kernel.online)))
    }

    /// One inotify event in ten is lost.
    fn notify(&mut self, id: CgroupId) {
        if let Some(agent) = self.agent.as_mut().filter(|_| self.rng.u8(..10) > 0) {
            agent.changed.insert(id);
        }
    }

    fn tell(&mut self, event: Event) {
        self.agent.iter_mut().zip([event]).for_each(|(agent, event)| agent.node.apply(event, self.now));
    }

    fn scan(&mut self) {
        let ids: Vec<CgroupId> = self.kernel.cgroups.keys().cloned().collect();
        for id in &ids {
            match id {
                CgroupId::Pod(uid) => self.tell(Event::PodCgroups(uid.clone(), self.kernel.read_pod(uid))),
                CgroupId::Container(..) => {}
                top => self.tell(Event::TopCgroup(top.clone(), Box::new(self.kernel.read(top)))),
            }
        }
        self.tell(Event::Scanned(ids.iter().filter_map(CgroupId::pod_uid).cloned().collect()));
        self.tell(Event::Kubelet(KubeletReport { asked: self.now, ..KubeletReport::default() }));
    }

    fn kill(&mut self) {
        self.note(|| "kill".into());
        self.agent = None;
    }

    fn start_agent(&mut self) {
        let listed = self.pods.iter().filter(|pod| pod.is_in_api);
        let mut watch: VecDeque<_> = listed.clone().map(|pod| Event::Pod(Box::new(pod.api.clone()))).collect();
        watch.extend([Event::PodsListed(listed.map(|pod| pod.uid.to_string()).collect()), Event::ApiConnected(true)]);
        let has_nri = self.rng.u8(..8) > 0;
        self.note(|| format!("start, with NRI? {has_nri}"));
        let node = Node::new(self.settings.clone(), self.current_machine());
        self.agent = Some(Agent { node, watch, changed: BTreeSet::new(), has_nri });
        let cpus = |count: u32| Resources { cpu_millis: u64::from(count) * 1000, memory_bytes: 1 << 40 };
        let all = self.machine.online().count();
        self.tell(Event::NodeResources(NodeResources {
            capacity: cpus(all),
            allocatable: cpus(all - RESERVED),
            counting: Counting::default(),
        }));
        self.scan();
        let running = |pod: &Pod| {
            (0..pod.containers.len()).filter_map(|index| pod.seen_by_runtime(index, Phase::Running)).collect::<Vec<_>>()
        };
        let running: Vec<_> = self.pods.iter().filter(|_| has_nri).flat_map(running).collect();
        running.into_iter().for_each(|container| self.tell(Event::Container(container)));
    }

    /// False if the pod had nothing to do.
    fn advance(&mut self, index: usize) -> Verdict<bool> {
        let has_room = self.rng.u8(..5) > 0;
        let pod = &mut self.pods[index];
        let (step, id, uid) = (pod.step(&mut self.kernel, has_room, &mut self.rng), pod.cgroup(), pod.uid.clone());
        let has_nri = self.agent.as_ref().is_some_and(|agent| agent.has_nri);
        match step {
            Step::Idle => return Ok(false),
            Step::Status if pod.is_in_api => {
                self.note(|| format!("status {uid}"));
                self.publish(index);
            }
            Step::Gone => {
                pod.is_in_api = false;
                self.publish(index);
                self.pods.remove(index);
            }
            Step::Hook(container) if has_nri => {
                self.note(|| format!("hook {container:?}"));
                let starts = (container.phase == Phase::Starting)
                    .then(|| CgroupId::Container(uid.clone(), container.id.clone()));
                self.tell(Event::PodCgroups(uid.clone(), self.kernel.read_pod(&uid)));
                self.tell(Event::Container(container));
                self.converge()?;
                starts.map_or(Ok(()), |id| self.judge_start(&id))?;
            }
            Step::Started(container) if has_nri => {
                let container = pod.seen_by_runtime(container, Phase::Running);
                container.into_iter().for_each(|container| self.tell(Event::Container(container)));
            }
            _ => {
                self.note(|| format!("kubelet step on {uid}"));
                self.notify(id);
            }
        }
        Ok(true)
    }

    fn deliver(&mut self, all: bool) -> Verdict {
        let Some(agent) = &mut self.agent else { return Ok(()) };
        let count = if all || self.rng.bool() { agent.watch.len() } else { self.rng.usize(..=agent.watch.len()) };
        let mut events: Vec<Event> = agent.watch.drain(..count).collect();
        for id in if all || self.rng.bool() { std::mem::take(&mut agent.changed) } else { BTreeSet::new() } {
            events.extend(id.pod_uid().map(|uid| Event::PodCgroups(uid.clone(), self.kernel.read_pod(uid))));
        }
        self.note(|| format!("deliver {count} of the watch, and {} changes", events.len() - count));
        events.into_iter().for_each(|event| self.tell(event));
        self.converge()
    }

    fn pass_time(&mut self, millis: i64) -> Verdict {
        self.now += SignedDuration::from_millis(millis);
        self.note(|| format!("{millis} ms pass, then a scan"));
        self.scan();
        self.converge()
    }

    /// The owner's cycle.
    fn converge(&mut self) -> Verdict {
        for _ in 0..200 {
            let Some(agent) = &mut self.agent else { return Ok(()) };
            agent.node.probes(self.now);
            let mut writes = agent.node.writes(self.now);
            if writes.is_empty() {
                return self.conclude();
            }
            (self.tamper)(&mut writes);
            let intent = agent.node.snapshot();
            for write in writes {
                let before = self.overlaps(&intent);
                let outcome = self.write(&write);
                self.judge_write(&intent, &write, &before)?;
                let has_read_back = matches!(outcome, WriteOutcome::ReadBack(_));
                self.tell(Event::Wrote(Box::new(write), outcome));
                if self.rng.u8(..100) < self.kills {
                    self.kill();
                }
                if !has_read_back || self.agent.is_none() {
                    break;
                }
            }
        }
        Err("the writes never end".into())
    }

    fn write(&mut self, Write { cgroup, setting, .. }: &Write) -> WriteOutcome {
        let result = match self.kernel.cgroups.contains_key(cgroup) {
            false => return WriteOutcome::Gone,
            true if self.rng.u8(..100) < self.write_failures => Err("injected".into()),
            true => self.kernel.write(cgroup, setting.clone()),
        };
        self.note(|| format!("  write {cgroup} {} = {setting}: {result:?}", setting.file()));
        match result {
            Ok(()) => WriteOutcome::ReadBack(Box::new(self.kernel.read(cgroup))),
            Err(error) => WriteOutcome::Failed(error),
        }
    }

    fn conclude(&mut self) -> Verdict {
        for effect in self.agent.as_mut().map(|agent| agent.node.effects()).unwrap_or_default() {
            let (Effect::SetCondition { pod, .. } | Effect::ConfirmSpec { pod, .. }) = &effect else { continue };
            let Some(index) = self.pods.iter().position(|other| other.is_in_api && *other.uid == pod.uid) else {
                continue;
            };
            match effect {
                Effect::SetCondition { condition, .. } => {
                    self.pods[index].api.condition = condition;
                    self.publish(index);
                }
                Effect::ConfirmSpec { key, asked, .. } => {
                    self.tell(Event::Generation { pod: key, generation: self.pods[index].api.generation, asked });
                }
                _ => {}
            }
        }
        let is_current = self.agent.as_ref().is_some_and(|agent| agent.watch.is_empty());
        self.judge_placements(is_current)
    }

    /// No more faults: everything that was begun is finished, and every retry has its turn.
    fn come_to_rest(&mut self) -> Verdict {
        if self.agent.is_none() {
            self.start_agent();
        }
        self.pass_time(1)?;
        for index in (0..self.pods.len()).rev() {
            let uid = self.pods[index].uid.clone();
            while self.pods.get(index).is_some_and(|pod| pod.uid == uid) && self.advance(index)? {}
        }
        for seconds in [10, 10, 10, 10, 400, 400, 400, 400] {
            self.deliver(true)?;
            self.pass_time(seconds * 1000)?;
        }
        self.deliver(true)
    }
}
