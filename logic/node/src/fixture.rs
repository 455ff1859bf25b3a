//! A node of 8 CPUs, one of them reserved, for the stages' unit tests. Its files change only when a test sets them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, CgroupState, CpuMax, QosClass, Setting, values};
use numapod_podspec::{Counting, PodFacts, Qos, Resources, Rules};
use numapod_topology::{CpuSet, Description};
use serde_json::{Value, json};

use crate::claims::{Claims, allocate};
use crate::clock::Clock;
use crate::desired::{Desired, desire};
use crate::diff::{Diff, diff};
use crate::effect::{Action, Write};
use crate::event::{
    Answer, Event, KubeletReport, NodeResources, Phase, RuntimeContainer, RuntimeResources, WriteOutcome,
};
use crate::history::History;
use crate::observed::{Observed, Tree, observe};
use crate::order::order;
use crate::report::{Outcome, outcome};
use crate::settings::{Isolation, Mode, Quota, Repair, Settings};

pub(crate) const BEST_EFFORT: CgroupId = CgroupId::Qos(QosClass::BestEffort);
pub(crate) const BURSTABLE: CgroupId = CgroupId::Qos(QosClass::Burstable);

pub(crate) struct Fixture {
    pub settings: Settings,
    pub observed: Observed,
    pub files: BTreeMap<CgroupId, CgroupState>,
    pub claims: Option<Claims>,
    pub history: History,
    pub now: Timestamp,
}

/// What each stage returned in one cycle.
pub(crate) struct Cycle {
    pub ids: Vec<CgroupId>,
    pub desired: Desired,
    pub diff: Diff,
    pub writes: Vec<Write>,
    pub outcome: Outcome,
}

pub(crate) fn set(list: &str) -> CpuSet {
    list.parse().unwrap()
}

pub(crate) fn pod(name: &str) -> CgroupId {
    CgroupId::Pod(name.into())
}

pub(crate) fn container(pod: &str, name: &str) -> CgroupId {
    CgroupId::Container(pod.into(), name.into())
}

/// A container whose requests equal its limits.
pub(crate) fn sized(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"limits": {"cpu": cpu, "memory": "64Mi"}}})
}

pub(crate) fn facts(name: &str, spec: Value) -> PodFacts {
    read(json!({"metadata": {"name": name, "uid": name}, "spec": spec}))
}

/// With the annotation `numapod.io/KEY`.
pub(crate) fn annotated(name: &str, key: &str, value: &str, spec: Value) -> PodFacts {
    let annotations = json!({format!("numapod.io/{key}"): value});
    read(json!({"metadata": {"name": name, "uid": name, "annotations": annotations}, "spec": spec}))
}

fn read(manifest: Value) -> PodFacts {
    let mut facts = PodFacts::from_manifest(&serde_json::from_value(manifest).unwrap()).unwrap();
    facts.containers.iter_mut().for_each(|it| (it.id, it.running) = (Some(it.name.clone()), true));
    facts
}

/// A pod of one container, `app`.
pub(crate) fn single(name: &str, cpu: &str) -> PodFacts {
    facts(name, json!({"containers": [sized("app", cpu)]}))
}

impl Fixture {
    /// Nothing is decided until [`Self::start`].
    pub(crate) fn stopped() -> Self {
        let (mode, quota, isolation, repair) = (Mode::Enforce, Quota::Lift, Isolation::Cpuset, Repair::Placed);
        Self {
            settings: Settings {
                mode,
                reserved_cpus: None,
                strict_reservation: false,
                rules: Rules::default(),
                quota,
                reclaim: true,
                isolation,
                repair,
                own_pod: None,
            },
            observed: Observed::new(Arc::new(
                Description::synthetic("[numa(memory=16GiB)] core:8 pu:1").unwrap().machine,
            )),
            files: [CgroupId::Root, BURSTABLE, BEST_EFFORT].map(|id| (id, CgroupState::default())).into(),
            claims: None,
            history: History::default(),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// With these pods running, and nothing written yet.
    pub(crate) fn with(pods: impl IntoIterator<Item = PodFacts>) -> Self {
        let mut fixture = Self::stopped();
        pods.into_iter().for_each(|facts| fixture.run(facts));
        fixture.start();
        fixture
    }

    pub(crate) fn start(&mut self) {
        let all = Resources { cpu_millis: 8000, memory_bytes: 1 << 34 };
        Vec::from_iter(self.files.keys().cloned()).iter().for_each(|id| self.read(id));
        let uids = Vec::from_iter(self.observed.pods.keys().cloned());
        self.observe(Event::NodeResources(NodeResources {
            capacity: all,
            allocatable: all,
            counting: Counting::default(),
        }));
        self.observe(Event::PodsListed(uids.iter().map(ToString::to_string).collect()));
        self.observe(Event::Scanned(uids.into_iter().collect()));
        self.observe(Event::Kubelet(KubeletReport::default()));
        self.observe(Event::ApiConnected(true));
        self.observe(Event::RuntimeConnected(true));
    }

    pub(crate) fn observe(&mut self, event: Event) {
        observe(&mut self.observed, event, &self.settings, self.now);
    }

    pub(crate) fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    /// Makes its cgroups as the kubelet and the runtime do.
    pub(crate) fn run(&mut self, facts: PodFacts) {
        let (limits, name) = (facts.limits(&facts.admitted), facts.name.clone());
        let class = [(Qos::Burstable, QosClass::Burstable), (Qos::BestEffort, QosClass::BestEffort)];
        let class = class.into_iter().find_map(|(qos, class)| (qos == facts.qos).then_some(class));
        let ids = facts.containers.iter().map(|it| container(&name, &it.name));
        for (id, limits) in ids.zip(&limits.containers).chain([(pod(&name), &limits.pod)]) {
            let state = CgroupState {
                class,
                populated: true,
                cpu_max: CpuMax { quota_us: limits.cpu_limit_millis.map(values::quota_us), ..CpuMax::default() },
                cpu_weight: values::linear_weight(values::shares(limits.cpu_request_millis)),
                memory_max: limits.memory_limit_bytes,
                oom_group: true,
                ..CgroupState::default()
            };
            self.files.insert(id, state);
        }
        self.read(&pod(&name));
        for listed in &facts.containers {
            self.hook(&name, &listed.name, Phase::Running);
        }
        self.observe(Event::Pod(Box::new(facts)));
    }

    /// The runtime tells of a container.
    pub(crate) fn hook(&mut self, pod: &str, name: &str, phase: Phase) {
        self.observe(Event::Container(RuntimeContainer {
            pod_uid: pod.into(),
            id: name.into(),
            name: name.into(),
            phase,
            has_devices: false,
            cpu_shares: None,
            resources: RuntimeResources { oom_group: Some(true), ..RuntimeResources::default() },
        }));
    }

    fn read(&mut self, id: &CgroupId) {
        self.observe(match id.pod_uid() {
            Some(uid) => {
                let own = self.files.iter().filter(|(other, _)| other.pod_uid() == Some(uid));
                Event::PodCgroups(uid.clone(), own.map(|(id, state)| (id.clone(), state.clone())).collect())
            }
            None => Event::ParentCgroup(id.clone(), Box::new(self.files[id].clone())),
        });
    }

    /// As another writer.
    pub(crate) fn set(&mut self, id: &CgroupId, setting: Setting) {
        self.put(id, setting);
        self.read(id);
    }

    fn put(&mut self, id: &CgroupId, setting: Setting) {
        let state = self.files.get_mut(id).unwrap();
        state.set(setting);
        state.cpus_effective = state.cpus.clone();
    }

    pub(crate) fn cycle(&mut self) -> Cycle {
        let (activity, clock) = (std::mem::take(&mut self.observed.activity), &Clock::at(self.now));
        let (tree, settings) = (&Tree::new(&self.observed), &self.settings);
        let claims = allocate(self.claims.take(), tree, settings, clock);
        let desired = desire(tree, &claims, settings);
        let (diff, history) =
            diff(tree, &desired, claims.placer, &activity, std::mem::take(&mut self.history), settings, clock);
        let writes = order(tree, &desired, &diff);
        let outcome = outcome(tree, &claims, &desired, &diff, &writes, clock);
        (self.claims, self.history) = (Some(claims), history);
        Cycle {
            ids: tree.entries.iter().map(|entry| entry.cgroup.id.clone()).collect(),
            desired,
            diff,
            writes,
            outcome,
        }
    }

    /// Makes every file write that is due, and leaves the calls on their way. Gives what was done, without records.
    pub(crate) fn write(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        while let writes @ [_, ..] = &self.cycle().writes[..] {
            for write in writes {
                let id = &write.cgroup;
                write.record.iter().for_each(|record| self.put(id, Setting::Record(Some(record.clone()))));
                let outcome = match &write.action {
                    Action::File(setting) => {
                        done.extend(
                            (!matches!(setting, Setting::Record(_)))
                                .then(|| format!("{id} {} = {setting}", setting.file())),
                        );
                        self.put(id, setting.clone());
                        WriteOutcome::ReadBack(Box::new(self.files[id].clone()))
                    }
                    Action::Call(settings) => {
                        done.push(format!("{id} call {}", settings[0]));
                        WriteOutcome::Sent
                    }
                };
                self.observe(Event::Wrote(Box::new(write.clone()), outcome));
            }
        }
        done
    }

    /// Has systemd take the call that is on its way for this cgroup, if there is one.
    pub(crate) fn answer(&mut self, id: &CgroupId) -> bool {
        let tree = Tree::new(&self.observed);
        let in_flight =
            tree.entries.iter().find(|it| it.cgroup.id == *id).and_then(|it| it.cgroup.unit.in_flight.clone());
        let Some(settings) = in_flight else { return false };
        settings.iter().for_each(|setting| self.set(id, setting.clone()));
        self.observe(Event::Answered(id.clone(), Answer::Acknowledged(settings)));
        true
    }

    /// Writes and answers until nothing is left to do.
    pub(crate) fn settle(&mut self) {
        loop {
            self.write();
            if Vec::from_iter(self.files.keys().cloned()).iter().filter(|id| self.answer(id)).count() == 0 {
                return;
            }
        }
    }
}

impl Cycle {
    pub(crate) fn index(&self, id: &CgroupId) -> usize {
        self.ids.iter().position(|other| other == id).unwrap()
    }
}
