//! Records one event. Nothing is decided here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, CgroupState, File, QosClass, Setting};
use numapod_podspec::PodFacts;

use super::cgroup::{Cgroup, Happening};
use super::infer::infer_records;
use super::pod::Pod;
use super::state::Observed;
use crate::clock::Clock;
use crate::effect::{Action, PodRef, Write};
use crate::event::{Event, KubeletReport, WriteOutcome};
use crate::settings::Settings;
use crate::snapshot::PreemptionCause;

pub(crate) fn observe(observed: &mut Observed, event: Event, settings: &Settings, now: Timestamp) {
    let rules = &settings.rules;
    match event {
        Event::Machine(machine) => {
            observed.detected = machine;
            observed.fit_machine(true);
        }
        Event::NodeResources(resources) => observed.resources = Some(resources),
        Event::Pod(facts) => observe_pod(observed, *facts, settings, now),
        Event::PodDeleted(uid) => mark_deleted(observed, |other| other == uid),
        Event::PodsListed(uids) => {
            let uids: HashSet<String> = uids.into_iter().collect();
            mark_deleted(observed, |uid| !uids.contains(uid));
            observed.pods_listed = true;
        }
        Event::ApiConnected(is_up) => observed.api = Some(is_up),
        Event::RuntimeConnected(is_up) => observed.runtime = Some(is_up),
        Event::SystemdConnected(is_up) => observed.systemd = Some(is_up),
        Event::EarlierCallsLanded => observe_earlier_calls(observed),
        Event::Kubelet(report) => observe_kubelet(observed, &report, now),
        Event::ResourceSlices(slices) => {
            observed.pods.values_mut().for_each(|pod| pod.devices.locate(&slices));
            (observed.slices, observed.are_slices_refused) = (slices, false);
        }
        Event::ResourceSlicesRefused => observed.are_slices_refused = true,
        Event::ResourceClaim { pod, claim, devices } => {
            if let Some(pod) = observed.pods.get_mut(&pod) {
                pod.devices.set(claim, devices);
                pod.devices.locate(&observed.slices);
            }
        }
        Event::Container(container) => {
            let is_own = settings.is_own_pod(&container.pod_uid);
            if let Some(pod) = observed.pods.get_mut(&container.pod_uid) {
                pod.set_container(container, rules, now);
                observed.conversion.learn(pod, is_own);
            }
        }
        Event::AssignedWritten(uid, name) => {
            let containers = observed.pods.get_mut(&uid).into_iter().flat_map(|pod| &mut pod.containers);
            containers.filter(|it| it.name.as_ref() == Some(&name)).for_each(|it| it.assigned_written = Some(now));
        }
        Event::Scanned(found) => {
            observed.pods.iter_mut().filter(|(uid, _)| !found.contains(*uid)).for_each(|(_, pod)| pod.forget(|_| true));
            observed.pods.retain(|_, pod| exists(pod));
            observed.scanned = true;
        }
        Event::PodCgroups(uid, cgroups) => observe_pod_cgroups(observed, uid, cgroups, settings, now),
        Event::ParentCgroup(id, state) => observe_parent(observed, id, *state, now),
        Event::Wrote(write, outcome) => observe_write(observed, *write, outcome, now),
        Event::Answered(id, answer) => {
            if let Some(cgroup) = find(observed, &id) {
                cgroup.unit.end_call(answer);
            }
        }
        Event::FreeMemory(free) => observed.free_memory = free,
        Event::Pages(uid, pages) => {
            observed.pods.get_mut(&uid).into_iter().for_each(|pod| pod.pages.clone_from(&pages))
        }
        Event::Memory(id, usage) => observed.news.memory.push((id, usage)),
        Event::Generation { pod, generation, asked } => {
            let is_current = |pod: &&mut Pod| pod.facts().is_some_and(|facts| facts.generation >= generation);
            if let Some(pod) = observed.pods.get_mut(&pod).filter(is_current) {
                pod.spec_confirmed = pod.spec_confirmed.max(Some(asked));
            }
        }
        Event::Preemptor(uid) => count_preemption(observed, uid.as_deref()),
        Event::Release => {}
    }
    if !observed.is_complete && observed.has_every_source(settings.mode) {
        infer_records(observed);
        observed.is_complete = true;
    }
}

/// What those calls wrote may have been read since the last cycle, and is not another writer's doing.
fn observe_earlier_calls(observed: &mut Observed) {
    if std::mem::replace(&mut observed.earlier_calls_landed, true) {
        return;
    }
    let mut activity = std::mem::take(&mut observed.activity);
    let inherited = activity.iter_mut().filter(|(id, _)| find(observed, id).is_some_and(|it| it.unit.is_inherited));
    for happening in inherited.flat_map(|(_, happenings)| happenings) {
        if let Happening::Changed(file) = *happening {
            *happening = Happening::Applied(file);
        }
    }
    observed.activity = activity;
}

fn exists(pod: &Pod) -> bool {
    pod.cgroup.is_some() || (pod.spec.is_some() && !pod.deleted)
}

fn observe_pod(observed: &mut Observed, mut facts: PodFacts, settings: &Settings, now: Timestamp) {
    let known = observed.pods.get(facts.cgroup_uid.as_str()).and_then(Pod::facts);
    if facts.preempted_by_kubelet && known.is_some_and(|before| !before.preempted_by_kubelet && before.uid == facts.uid)
    {
        count_kubelet_preemption(observed, now);
    }
    let pod = observed.pods.entry(Arc::from(facts.cgroup_uid.as_str())).or_default();
    if let Some(before) = pod.facts() {
        // Anyone can make a mirror pod that points at another pod's cgroup.
        if facts.is_static && (&facts.namespace, &facts.name) != (&before.namespace, &before.name) {
            return;
        }
        facts.remember(before);
        if facts.preempted && !before.preempted {
            observed.news.preempted.push(PodRef::of(&facts));
        }
    }
    pod.resizes.follow(pod.spec.as_ref().map(|spec| &spec.facts), &facts, now, &mut observed.counters);
    let is_own = settings.is_own_pod(&facts.cgroup_uid);
    pod.set_facts(facts, &settings.rules, now);
    observed.conversion.learn(pod, is_own);
}

fn mark_deleted(observed: &mut Observed, is_gone: impl Fn(&str) -> bool) {
    observed.pods.retain(|_, pod| {
        if pod.facts().is_some_and(|facts| is_gone(&facts.uid)) {
            pod.deleted = true;
            pod.resizes.abandon(&mut observed.counters);
        }
        exists(pod)
    });
}

fn observe_pod_cgroups(
    observed: &mut Observed,
    uid: Arc<str>,
    cgroups: Vec<(CgroupId, CgroupState)>,
    settings: &Settings,
    now: Timestamp,
) {
    let pod = observed.pods.entry(uid.clone()).or_default();
    pod.set_cgroups(cgroups, now, &mut observed.activity);
    pod.join(&settings.rules, now);
    observed.conversion.learn(pod, settings.is_own_pod(&uid));
    if let Some(own) = pod.cgroup.as_mut().filter(|_| observed.is_complete) {
        own.note_foreign_cpuset(observed.machine.online(), !observed.earlier_calls_landed);
    }
    if !exists(pod) {
        observed.pods.remove(&uid);
    }
}

fn observe_parent(observed: &mut Observed, id: CgroupId, state: CgroupState, now: Timestamp) {
    match observed.parents.get_mut(&id) {
        Some(cgroup) => {
            cgroup.read(state, None, now, &mut observed.activity);
            if observed.is_complete {
                cgroup.note_foreign_cpuset(observed.machine.online(), !observed.earlier_calls_landed);
            }
        }
        None => drop(observed.parents.insert(id.clone(), Cgroup::new(id, state, now))),
    }
    observed.fit_machine(false);
}

fn observe_kubelet(observed: &mut Observed, report: &KubeletReport, now: Timestamp) {
    // An answer that comes before the cgroups are known cannot be judged.
    let looks_static = looks_static(observed);
    if !observed.scanned || !observed.kubelet.accept(report, looks_static, &Clock::at(now)) {
        return;
    }
    let mut is_changed = false;
    let by_name: HashMap<_, _> = report.pods.iter().map(|pod| ((&*pod.namespace, &*pod.name), pod)).collect();
    for pod in observed.pods.values_mut() {
        // PodResources knows no UIDs: an answer from before the pod's cgroup may be about its namesake.
        let is_current = !pod.deleted && pod.cgroup.as_ref().is_some_and(|own| own.first_seen <= report.asked);
        let Some(facts) = pod.facts().filter(|_| is_current) else { continue };
        // A pod that is not listed keeps what it had, as a restarting kubelet lists none at first.
        let Some(&assignment) = by_name.get(&(&*facts.namespace, &*facts.name)) else { continue };
        if pod.assignment.as_deref() != Some(assignment) {
            (pod.assignment, is_changed) = (Some(Box::new(assignment.clone())), true);
        }
    }
    if is_changed {
        observed.kubelet.last_assigned = Some(now);
        observed.kubelet.revision += u64::from(observed.kubelet.is_static());
    }
    observed.fit_machine(false);
}

/// The static policy gives containers cpusets and never their QoS cgroups, while numapod begins with those.
/// It gives every container one, where another component would pick a few.
fn looks_static(observed: &Observed) -> bool {
    let has_cpuset = |pod: &Pod| pod.containers.iter().any(|container| !container.cgroup.state.cpus.is_empty());
    let started = observed.pods.values().filter(|pod| pod.class().is_some() && pod.has_started());
    let (with, without): (Vec<_>, Vec<_>) = started.partition(|pod| has_cpuset(pod));
    observed.qos(QosClass::BestEffort).is_some_and(|qos| qos.state.cpus.is_empty())
        && !with.is_empty()
        && with.len() >= without.len()
}

fn observe_write(observed: &mut Observed, write: Write, outcome: WriteOutcome, now: Timestamp) {
    let Write { cgroup: id, record, action, .. } = write;
    if let Action::File(setting) = &action
        && setting.file() != File::Record
    {
        observed.counters.writes += 1;
        observed.counters.failed_writes += u64::from(matches!(outcome, WriteOutcome::Failed(_)));
    }
    let mut log = std::mem::take(&mut observed.activity);
    let is_gone = matches!(outcome, WriteOutcome::Gone);
    if let Some(cgroup) = find(observed, &id) {
        // After a failure the record may say more than was done, which is safe.
        if record.is_some() {
            cgroup.set_record(record, !matches!(outcome, WriteOutcome::Failed(_)));
        }
        let happening = match (action, outcome) {
            (Action::File(setting), WriteOutcome::ReadBack(state)) => {
                let before = cgroup.state.get(setting.file());
                if let Setting::Record(record) = &setting {
                    cgroup.set_record(record.clone(), true);
                }
                cgroup.read(*state, Some(setting.file()), now, &mut log);
                Some(Happening::Wrote { setting: Box::new(setting), before: Box::new(before) })
            }
            (Action::File(setting), WriteOutcome::Failed(error)) => Some(Happening::Failed(setting.file(), error)),
            (Action::Call(_), WriteOutcome::Failed(error)) => Some(Happening::Failed(File::Record, error)),
            (Action::Call(settings), WriteOutcome::Sent) => {
                cgroup.unit.in_flight = Some(settings);
                None
            }
            _ => None,
        };
        log.entry(id.clone()).or_default().extend(happening);
    }
    observed.activity = log;
    match id.pod_uid().and_then(|uid| observed.pods.get_mut(uid)) {
        _ if !is_gone => {}
        Some(pod) => pod.forget(|other| *other == id),
        None => drop(observed.parents.remove(&id)),
    }
}

fn find<'a>(observed: &'a mut Observed, id: &CgroupId) -> Option<&'a mut Cgroup> {
    match id.pod_uid() {
        Some(uid) => observed.pods.get_mut(uid)?.cgroups_mut().find(|cgroup| &cgroup.id == id),
        None => observed.parents.get_mut(id),
    }
}

/// A preemptor that already runs here can only have wanted room for a resize.
fn count_preemption(observed: &mut Observed, preemptor: Option<&str>) {
    let cause = match preemptor {
        Some(uid) if observed.pods.get(uid).is_some_and(|pod| pod.resizes.was_ever_resized()) => {
            PreemptionCause::Resize
        }
        Some(_) => PreemptionCause::Scheduling,
        None => PreemptionCause::Unknown,
    };
    *observed.counters.preemptions.entry(cause).or_default() += 1;
}

/// The kubelet names no preemptor, but it only ever preempts for a critical pod: one that is resizing, or a new one.
fn count_kubelet_preemption(observed: &mut Observed, now: Timestamp) {
    // The victim's status can come after that of the finished resize.
    let is_recent = |at: Timestamp| now.duration_since(at) < SignedDuration::from_mins(1);
    let is_resizing = |pod: &Pod| pod.resizes.started().is_some() || pod.resizes.last_completed.is_some_and(is_recent);
    let is_for_resize =
        observed.pods.values().any(|pod| pod.facts().is_some_and(PodFacts::is_critical) && is_resizing(pod));
    let cause = if is_for_resize { PreemptionCause::Resize } else { PreemptionCause::Scheduling };
    *observed.counters.preemptions.entry(cause).or_default() += 1;
}
