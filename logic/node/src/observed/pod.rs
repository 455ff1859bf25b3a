//! One pod, pieced together from its spec, its cgroups and the runtime. Any of the three may be known first.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, CgroupState, QosClass, values};
use numapod_podspec::{ContainerFacts, PodFacts, PodSize, ResizeState, Rules};
use numapod_topology::NodeId;

use super::cgroup::{Activity, Cgroup};
use super::container::Container;
use super::devices::ClaimedDevices;
use super::resizes::ResizeLog;
use super::runtime_size::{runtime_size, shows};
use super::spec::Spec;
use crate::clock::Clock;
use crate::event::{Assignment, Phase, RuntimeContainer};

/// After the last sign of a resize or an update, the kubelet and the runtime may still be writing.
const SETTLING: SignedDuration = SignedDuration::from_secs(3);
/// NRI tells of no update that fails. By default the kubelet gives up on one after this time.
const LONGEST_UPDATE: SignedDuration = SignedDuration::from_secs(120);
/// A status that names a container which has exited is put right well within this time.
const STATUS_LAG: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(crate) struct Pod {
    pub spec: Option<Spec>,
    /// Gone from the API. It may still run.
    pub deleted: bool,
    pub cgroup: Option<Cgroup>,
    pub containers: Vec<Container>,
    /// The ids of the last few containers whose cgroups have gone, which the status may still call running.
    exited: Vec<String>,
    /// Since when the status has listed a running container whose cgroup was never seen.
    pub missing_since: Option<Timestamp>,
    pub assignment: Option<Box<Assignment>>,
    pub devices: ClaimedDevices,
    pub pages: BTreeMap<NodeId, u64>,
    pub pages_asked: Option<Timestamp>,
    /// When the kubelet was last seen to be changing its limits.
    resized: Option<Timestamp>,
    /// When the runtime was last seen to be writing a container's cgroup again.
    updated: Option<Timestamp>,
    /// When its spec was last known to be the newest.
    pub spec_confirmed: Option<Timestamp>,
    pub resizes: ResizeLog,
}

/// By the UID in the cgroup's name, which for a static pod is not that of its mirror pod.
pub(crate) type Pods = BTreeMap<Arc<str>, Pod>;

impl Pod {
    pub(super) fn set_facts(&mut self, facts: PodFacts, rules: &Rules, now: Timestamp) {
        let before = self.spec.take();
        if before.as_ref().is_some_and(|it| it.resize == ResizeState::InFlight || it.facts.applied != facts.applied) {
            self.resized = Some(now);
        }
        let size = before.and_then(|spec| spec.runtime_size).filter(|it| it.containers.len() == facts.containers.len());
        (self.spec, self.deleted) = (Some(Spec::new(facts, size, rules)), false);
        self.join(rules, now);
    }

    pub(super) fn set_container(&mut self, seen: RuntimeContainer, rules: &Rules, now: Timestamp) {
        let Some(container) = self.containers.iter_mut().find(|container| container.id() == &*seen.id) else { return };
        match seen.phase {
            Phase::Resizing => self.resized = Some(now),
            Phase::Updating | Phase::Updated => self.updated = Some(now),
            Phase::Starting | Phase::Running => {}
        }
        container.updating_since = (seen.phase == Phase::Updating).then_some(now);
        container.hear(seen);
        self.join(rules, now);
    }

    /// Replaces all that is known of the pod's cgroups.
    pub(super) fn set_cgroups(&mut self, cgroups: Vec<(CgroupId, CgroupState)>, now: Timestamp, log: &mut Activity) {
        self.forget(|id| cgroups.iter().all(|(other, _)| other != id));
        for (id, state) in cgroups {
            if let Some(cgroup) = self.cgroups_mut().find(|cgroup| cgroup.id == id) {
                cgroup.read(state, None, now, log);
                continue;
            }
            let cgroup = Cgroup::new(id, state, now);
            if matches!(cgroup.id, CgroupId::Pod(_)) {
                self.cgroup = Some(cgroup);
            } else {
                self.containers.reserve_exact(1);
                self.containers.push(Container::new(cgroup));
            }
        }
    }

    pub(super) fn forget(&mut self, is_gone: impl Fn(&CgroupId) -> bool) {
        let is_pod_gone = self.cgroup.take_if(|cgroup| is_gone(&cgroup.id)).is_some();
        let gone = self.containers.extract_if(.., |container| is_pod_gone || is_gone(&container.cgroup.id));
        self.exited.extend(gone.map(|container| container.id().to_owned()));
        let most = 2 * self.facts().map_or(4, |facts| facts.containers.len());
        self.exited.drain(..self.exited.len().saturating_sub(most));
    }

    /// Matches the containers' cgroups with the spec and the status.
    pub(super) fn join(&mut self, rules: &Rules, now: Timestamp) {
        let Some(spec) = &self.spec else { return };
        let listed = &spec.facts.containers;
        for container in &mut self.containers {
            if let Some(running) = listed.iter().find(|it| it.running && it.id.as_deref() == Some(container.id())) {
                container.name.get_or_insert_with(|| running.name.clone());
                container.started = true;
            }
            container.index = listed.iter().position(|it| container.name.as_ref() == Some(&it.name));
        }
        let size = runtime_size(&spec.facts, &self.containers, spec.runtime_size.as_ref());
        if size != spec.runtime_size.as_ref() {
            self.spec = Some(Spec::new(spec.facts.clone(), size.cloned(), rules));
        }
        self.missing_since = self.missing_container().map(|_| self.missing_since.unwrap_or(now));
    }

    /// The CPU limit of the container at `index`, or else of the pod. The spec may be a size ahead of the kubelet, so
    /// what the runtime shows of one container raises no other's limit.
    pub(crate) fn cpu_limit_millis(&self, index: Option<usize>) -> Option<Option<u64>> {
        let spec = self.spec.as_ref()?;
        let limit = spec.limits_of(index).next()?.cpu_limit_millis;
        let is_shown = |size: &PodSize, at: usize| {
            let mut own = self.containers.iter().filter(|it| it.index == Some(at)).peekable();
            // One that is not named yet, or does not run, shows nothing.
            let is_known = own.peek().is_some() || size.containers.get(at) == spec.facts.admitted.containers.get(at);
            is_known && own.all(|container| shows(container, size))
        };
        let mut covered = index.map_or(0..spec.facts.containers.len(), |index| index..index + 1);
        // The containers' sizes may be a mix of two that the kubelet admitted. It writes the pod's weight itself.
        let shares = values::shares(spec.limits.pod.cpu_request_millis);
        let is_written =
            index.is_some() || self.cgroup.iter().all(|own| values::weight_matches(shares, own.state.cpu_weight));
        if spec.runtime_size.as_ref().is_none_or(|size| is_written && covered.all(|at| is_shown(size, at))) {
            return Some(limit);
        }
        let admitted = spec.facts.limits(&spec.facts.admitted);
        let admitted = index.map_or(Some(&admitted.pod), |index| admitted.containers.get(index))?.cpu_limit_millis;
        Some(limit.map(|limit| admitted.map_or(limit, |admitted| admitted.min(limit))))
    }

    /// A container that the status calls running, and whose cgroup was never seen with a process in it.
    pub(crate) fn missing_container(&self) -> Option<&ContainerFacts> {
        let was_seen = |listed: &ContainerFacts, id: &String| {
            // The runtime may be starting its next run before the status tells of the last one's end.
            let is_it = |it: &Container| it.id() == id || (it.is_starting() && it.name.as_ref() == Some(&listed.name));
            self.exited.contains(id) || self.containers.iter().any(|it| is_it(it) && it.cgroup.was_populated)
        };
        let mut running = self.facts()?.containers.iter().filter(|listed| listed.running);
        running.find(|listed| listed.id.as_ref().is_some_and(|id| !was_seen(listed, id)))
    }

    /// The same in words, once a late status can no longer explain it.
    pub(crate) fn missing_cgroup(&self, clock: &Clock) -> Option<String> {
        self.missing_since.filter(|&since| !self.is_ending() && clock.passed(since, STATUS_LAG))?;
        Some(format!(
            "the cgroup of container {} cannot be found under the pod's, or is empty as in a sandbox: numapod knows \
             the names that containerd and CRI-O give, and the runtime must use the kubelet's cgroup driver",
            self.missing_container()?.name
        ))
    }

    pub(crate) fn facts(&self) -> Option<&PodFacts> {
        self.spec.as_ref().map(|spec| &spec.facts)
    }

    pub(crate) fn is_long_running(&self, container: &Container) -> bool {
        let listed = self.facts().zip(container.index).and_then(|(facts, index)| facts.containers.get(index));
        listed.is_some_and(|listed| listed.kind.is_long_running())
    }

    pub(crate) fn class(&self) -> Option<QosClass> {
        self.cgroup.as_ref().and_then(|cgroup| cgroup.state.class)
    }

    pub(crate) fn is_populated(&self) -> bool {
        self.cgroup.as_ref().is_some_and(|cgroup| cgroup.state.populated)
    }

    pub(crate) fn has_started(&self) -> bool {
        // Of the containers that nobody has named yet, only one is the sandbox.
        let mut running = self.containers.iter().filter(|container| container.cgroup.state.populated);
        running.clone().filter(|container| container.name.is_none()).count() > 1
            || running.any(|container| container.started)
    }

    pub(crate) fn is_running(&self, index: usize) -> bool {
        self.containers.iter().any(|container| container.index == Some(index) && container.cgroup.state.populated)
    }

    pub(crate) fn is_resizing(&self) -> bool {
        self.spec.as_ref().is_some_and(Spec::is_resizing)
    }

    pub(crate) fn is_deferred(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.resize == ResizeState::Deferred)
    }

    /// No resize is under way, or was just now.
    pub(crate) fn is_size_settled(&self, clock: &Clock) -> bool {
        !self.is_resizing() && self.resized.is_none_or(|resized| clock.passed(resized, SETTLING))
    }

    /// When its last resize counted as over.
    pub(crate) fn settled_since(&self) -> Timestamp {
        self.resized.and_then(|resized| resized.checked_add(SETTLING).ok()).unwrap_or(Timestamp::MIN)
    }

    /// Whether the runtime may be writing its containers' cgroups, which has systemd apply their units again.
    pub(crate) fn is_being_updated(&self, clock: &Clock) -> bool {
        let mut under_way = self.containers.iter().filter_map(|container| container.updating_since);
        !self.is_size_settled(clock)
            || self.updated.is_some_and(|updated| !clock.passed(updated, SETTLING))
            || under_way.any(|since| !clock.passed(since, LONGEST_UPDATE))
    }

    pub(crate) fn has_starting_container(&self) -> bool {
        self.containers.iter().any(Container::is_starting)
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.deleted || self.facts().is_some_and(|facts| facts.finished || facts.terminating)
    }

    /// Nothing of it runs, or ever will.
    pub(crate) fn is_over(&self) -> bool {
        let ended = self.deleted || self.facts().is_some_and(|facts| facts.finished);
        self.cgroup.is_none() || (ended && !self.is_populated())
    }

    /// The pod's own cgroup, then its containers'.
    pub(crate) fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        self.cgroup.iter().chain(self.containers.iter().map(|container| &container.cgroup))
    }

    pub(super) fn cgroups_mut(&mut self) -> impl Iterator<Item = &mut Cgroup> {
        self.cgroup.iter_mut().chain(self.containers.iter_mut().map(|container| &mut container.cgroup))
    }

    /// `the pod`, or `container app`.
    pub(crate) fn describe(&self, id: &CgroupId) -> String {
        match self.containers.iter().find(|container| &container.cgroup.id == id) {
            Some(container) => format!("container {}", container.name.as_deref().unwrap_or("(unnamed)")),
            None => "the pod".into(),
        }
    }
}
