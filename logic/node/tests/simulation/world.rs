//! One seeded run: pods come, resize, crash and go, while other writers, hotplug, reloads and outages get in between.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, CgroupState, File, Setting};
use numapod_node::{Admission, Event, Isolation, Mode, Phase, Quota, Repair, Settings};
use numapod_podspec::Rules;
use numapod_topology::{CpuId, Machine};

use crate::agent::Agent;
use crate::judge::{Judge, Verdict};
use crate::kernel::Kernel;
use crate::kubelet::{Pod, Step};
use crate::others::{Component, vandalism};
use crate::systemd::Host;
use crate::workload::{random_pod, random_resize};

const STEPS: u32 = 300;
const MOST_PODS: usize = 7;
const FIRST_SEED_WITH_SLOW_SYSTEMD: u64 = 900_000_000;
pub(crate) const RESERVED: u32 = 2;

/// A fault that is planted between the agent and the node, to show that the judge sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bug {
    ContainersFirst,
    QuotasLast,
    /// A call is answered before it has landed.
    LateCall,
    /// The files that a call resets are not put back.
    ResetsStay,
}

pub(crate) struct World {
    seed: u64,
    pub rng: Rng,
    pub now: Timestamp,
    pub machine: Arc<Machine>,
    pub settings: Settings,
    pub host: Host,
    pub is_bus_up: bool,
    pub pods: Vec<Pod>,
    pub agent: Option<Agent>,
    pub component: Component,
    pub judge: Judge,
    serial: u32,
    /// Out of 100.
    pub write_failures: u8,
    pub kills: u8,
    /// How often systemd leaves the calls waiting, out of 100.
    pub delays: u8,
    pub has_vandal: bool,
    has_component: bool,
    has_hotplug: bool,
    has_reloads: bool,
    has_bus_outages: bool,
    pub bug: Option<Bug>,
    pub trace: Option<Vec<String>>,
}

impl World {
    pub(crate) fn new(seed: u64, machine: Arc<Machine>, bug: Option<Bug>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let isolation = if rng.u8(..4) == 0 { Isolation::Partition } else { Isolation::Cpuset };
        let (has_vandal, has_component) =
            [(true, false), (false, true), (false, false), (false, false)][rng.usize(..4)];
        let repair = if has_vandal || (!has_component && rng.bool()) { Repair::All } else { Repair::Placed };
        let mut rules = Rules::default();
        rules.namespaces.bind_memory = vec!["default".into()];
        let (mode, quota) = (Mode::Enforce, Quota::Lift);
        let world = Self {
            seed,
            now: Timestamp::UNIX_EPOCH,
            settings: Settings {
                mode,
                reserved_cpus: None,
                strict_reservation: false,
                rules,
                quota,
                reclaim: true,
                isolation,
                repair,
                own_pod: None,
            },
            host: Host::new(Kernel::new(&machine, rng.bool()), rng.u8(..4) > 0),
            is_bus_up: true,
            pods: Vec::new(),
            agent: None,
            component: Component::default(),
            judge: Judge::default(),
            serial: 0,
            write_failures: [0, 0, 0, 10][rng.usize(..4)],
            kills: [0, 3, 10][rng.usize(..3)],
            delays: [0, 30, 80][rng.usize(..3)],
            has_vandal,
            has_component,
            has_hotplug: rng.u8(..8) == 0,
            has_reloads: rng.u8(..3) == 0,
            has_bus_outages: rng.u8(..8) == 0,
            trace: None,
            bug,
            machine,
            rng,
        };
        if seed >= FIRST_SEED_WITH_SLOW_SYSTEMD { world.with_slow_systemd() } else { world }
    }

    /// Most faults take a late call and one more upset, so this finds them several times as often.
    fn with_slow_systemd(mut self) -> Self {
        self.host.has_systemd = true;
        self.delays = [80, 80, 80, 30][self.rng.usize(..4)];
        self.write_failures = if self.rng.u8(..10) == 0 { 10 } else { 0 };
        self.has_hotplug = self.rng.u8(..4) == 0;
        self.has_reloads = self.rng.bool();
        if self.rng.u8(..4) == 0 {
            self.settings.isolation = Isolation::Partition;
        }
        self
    }

    pub(crate) fn run(&mut self) -> Verdict {
        for _ in 0..STEPS {
            self.act()?;
        }
        (self.write_failures, self.kills, self.delays) = (0, 0, 0);
        self.set_bus(true)?;
        self.come_to_rest()?;
        self.judge_rest()?;
        // Release 0.1.0 leaves the same files, and no record. It knew no other component's values.
        if !self.has_component && self.rng.u8(..4) == 0 {
            self.note(|| "the records are lost".into());
            self.kill();
            self.host.kernel.cgroups.values_mut().for_each(|state| state.record = None);
            self.come_to_rest()?;
            self.judge_rest()?;
        }
        self.settings.mode = Mode::Release;
        if self.rng.bool() {
            self.kill()
        } else {
            self.tell(Event::Release)
        }
        self.come_to_rest()?;
        self.judge_release()
    }

    pub(crate) fn note(&mut self, what: impl FnOnce() -> String) {
        self.trace.iter_mut().zip([what]).for_each(|(trace, what)| trace.push(what()));
    }

    fn act(&mut self) -> Verdict {
        self.now += SignedDuration::from_micros(1);
        let pod = (!self.pods.is_empty()).then(|| self.rng.usize(..self.pods.len()));
        match (self.rng.u8(..110), pod) {
            (0..8, _) if self.pods.len() < MOST_PODS => self.create(),
            (8..14, Some(pod)) => self.resize(pod),
            (14..16, Some(pod)) => self.delete(pod),
            (16, Some(pod)) => self.crash(pod),
            (17, _) if self.kills > 0 => self.kill(),
            (18, _) if self.has_vandal => self.vandalize(),
            (18 | 100..103, Some(pod)) if self.has_component => self.configure(pod),
            (19, _) if self.has_hotplug => self.hotplug(),
            (20..26, _) if self.agent.is_none() => self.start_agent(),
            (26..30, _) => {
                let millis = self.rng.i64(50..6000);
                self.pass_time(millis)?;
            }
            (30..50, _) => self.deliver(false)?,
            (50..100, Some(pod)) => drop(self.advance(pod)?),
            (103, _) if self.has_reloads && self.host.has_systemd => self.reload(),
            (104, _) if self.has_bus_outages && self.host.has_systemd => self.set_bus(!self.is_bus_up)?,
            (105.., _) => drop(self.advance_call()?),
            _ => {}
        }
        Ok(())
    }

    fn create(&mut self) {
        self.serial += 1;
        let pod = Pod::new(random_pod(&mut self.rng, self.seed, &format!("p{}", self.serial)));
        let demand = pod.facts.intent(&pod.facts.desired, &self.settings.rules).demand;
        self.note(|| format!("create {} {:?} {demand:?}", pod.uid, pod.facts.qos));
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
        pod.crash(container, &mut self.host);
        let id = pod.cgroup();
        self.note(|| format!("crash {id} {container}"));
        self.notify(id);
        self.tidy_component();
    }

    fn tidy_component(&mut self) {
        if self.component.tidy(&mut self.host) {
            self.read_all();
        }
    }

    // Others' writes are seen at once, as nothing can be asked of the agent about a write that it cannot know of.

    fn vandalize(&mut self) {
        let ids = Vec::from_iter(self.host.kernel.cgroups.keys().filter(|id| matches!(id, CgroupId::Pod(_))).cloned());
        let Some(id) = self.rng.choice(ids) else { return };
        let setting = vandalism(&mut self.rng);
        self.note(|| format!("vandal: {id} {setting:?}"));
        self.judge.has_foreign_writes = true;
        if setting.file() == File::Cpus {
            self.disturb(&id);
            self.judge.vandalized.extend(id.pod_uid().cloned());
        }
        let (kernel, calls) = (&mut self.host.kernel, &mut self.host.calls);
        let before = Vec::from_iter(kernel.containers().map(|id| (id.clone(), kernel.effective(id))));
        kernel.cgroups.entry(id.clone()).and_modify(|state| state.set(setting));
        let gained = Vec::from_iter(before.into_iter().map(|(id, had)| (id.clone(), &kernel.effective(&id) - &had)));
        calls.iter_mut().for_each(|call| call.vandalized.extend_from_slice(&gained));
        self.read(&id);
    }

    /// Another component sets a value on a pod that numapod does not place. A call on its way would overwrite that
    /// before anybody could see it.
    fn configure(&mut self, index: usize) {
        let pod = &self.pods[index];
        let Some((container, true)) = pod.containers[0].clone().filter(|_| pod.is_never_placed()) else { return };
        if !self.host.calls.is_empty() {
            return;
        }
        self.judge.has_foreign_writes = true;
        let (id, cpu) = (if self.rng.bool() { container } else { pod.cgroup() }, CpuId(self.rng.u32(RESERVED..16)));
        if matches!(id, CgroupId::Container(..)) && self.rng.u8(..3) == 0 {
            if self.host.kernel.online.contains(cpu) && self.component.isolate(&mut self.host, &id, cpu) {
                self.note(|| format!("component: isolates {id} on {cpu}"));
                self.judge.lose_cpu(cpu);
            }
        } else {
            let setting = self.component.set(&mut self.host, &id, &mut self.rng);
            self.note(|| format!("component: {id} {setting:?}"));
        }
        self.read_all();
    }

    fn reload(&mut self) {
        self.note(|| "reload".into());
        self.judge.has_resets = true;
        let before = self.host.kernel.clone();
        self.host.reload();
        for (id, old) in &before.cgroups {
            let new = &self.host.kernel.cgroups[id];
            let quotas = old.cpu_max.quota_us.zip(new.cpu_max.quota_us);
            self.judge.quota_resets += u64::from(!self.is_bus_up && quotas.is_some_and(|(old, new)| old != new));
            // A cgroup whose unit lacks its cpuset is off its CPUs until it is repaired.
            if old.cpus != new.cpus {
                self.disturb(id);
            }
        }
        self.read_all();
    }

    fn hotplug(&mut self) {
        let (cpu, online) =
            (CpuId(self.rng.u32(RESERVED..self.machine.online().count())), &mut self.host.kernel.online);
        if !online.insert(cpu) && online.len() + 1 >= self.machine.online().len() {
            online.remove(cpu);
        }
        self.note(|| format!("hotplug {cpu:?}"));
        self.judge.lose_cpu(cpu);
        let lists_it = |it: &Setting| matches!(it, Setting::Cpus(cpus) if cpus.contains(cpu));
        self.host.calls.iter_mut().for_each(|call| call.is_overtaken |= call.settings.iter().any(lists_it));
        self.tell(Event::Machine(self.current_machine()));
        self.read_all();
    }

    pub(crate) fn current_machine(&self) -> Arc<Machine> {
        Arc::new(self.machine.without(&(self.machine.online() - &self.host.kernel.online)))
    }

    /// False if the pod had nothing to do.
    fn advance(&mut self, index: usize) -> Verdict<bool> {
        let (has_room, has_nri) = (self.rng.u8(..5) > 0, self.has_nri());
        let sets = |state: &CgroupState| (state.cpus.clone(), state.mems.clone());
        let before = BTreeMap::from_iter(self.host.kernel.cgroups.iter().map(|(id, state)| (id.clone(), sets(state))));
        let pod = &mut self.pods[index];
        let (step, id, uid) = (pod.step(&mut self.host, has_room, &mut self.rng), pod.cgroup(), pod.uid.clone());
        // The kubelet's own calls have systemd apply a unit, and so undo what it has not acknowledged.
        let is_reset = |(id, state): (&CgroupId, &CgroupState)| before.get(id).is_some_and(|old| *old != sets(state));
        let reset =
            Vec::from_iter(self.host.kernel.cgroups.iter().filter(|&it| is_reset(it)).map(|(id, _)| id.clone()));
        for id in reset {
            self.note(|| format!("systemd applies {id} for the kubelet"));
            self.judge.has_resets = true;
            self.disturb(&id);
            self.read(&id);
        }
        match step {
            Step::Idle => return Ok(false),
            Step::Status if self.pods[index].is_in_api => {
                self.note(|| format!("status {uid}"));
                self.publish(index);
            }
            Step::Gone => {
                self.pods[index].is_in_api = false;
                self.publish(index);
                self.pods.remove(index);
            }
            Step::Hook(container) if has_nri => {
                self.note(|| format!("hook {uid} {} {:?} {:?}", container.id, container.phase, container.cpu_shares));
                let starts = (container.phase == Phase::Starting)
                    .then(|| CgroupId::Container(uid.clone(), container.id.clone()));
                starts.iter().for_each(|id| self.overtake_calls(id));
                self.read(&id);
                self.tell(Event::Container(container));
                let failed_before = self.judge.failed_writes;
                self.write_awaited(&uid)?;
                let is_undecided = |world: &Self| {
                    world.agent.as_ref().is_some_and(|it| matches!(it.node.admission(&uid), Admission::Undecided(_)))
                };
                // A write that has just failed is a finding only after the next whole cycle.
                if !is_undecided(self) && self.judge.failed_writes == failed_before {
                    starts.iter().try_for_each(|id| self.judge_start(id))?;
                }
                self.converge()?;
                // A container is let go when its time is up, and a slow systemd can take longer than that.
                let is_excused = self.is_systemd_busy() && is_undecided(self);
                starts.filter(|_| !is_excused).map_or(Ok(()), |id| self.judge_start(&id))?;
            }
            Step::Started(container) if has_nri => {
                let container = self.pods[index].seen_by_runtime(container, Phase::Running);
                container.into_iter().for_each(|container| self.tell(Event::Container(container)));
            }
            _ => {
                self.note(|| format!("kubelet step on {uid}"));
                self.notify(id);
            }
        }
        self.tidy_component();
        Ok(true)
    }

    fn pass_time(&mut self, millis: i64) -> Verdict {
        self.now += SignedDuration::from_millis(millis);
        self.note(|| format!("{millis} ms pass, then a scan"));
        self.scan();
        self.converge()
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
