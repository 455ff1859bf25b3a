//! One pod, pieced together from its spec, its cgroups and the runtime. Any of the three may be known first.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use numapod_cgroupv2::{CgroupId, CgroupState, QosClass};
use numapod_podspec::{Intent, PodFacts, PodLimits, PodSize, Rules};
use numapod_topology::{CpuSet, NodeId, NodeSet};

use crate::cgroup::{Cgroup, observe_slot};
use crate::condition::Told;
use crate::early::early_size;
use crate::event::{Phase, RuntimeContainer};
use crate::kubelet::Assignment;
use crate::limits::Sizes;
use crate::reclaim::Shrink;
use crate::resize::ResizeLog;

#[derive(Clone, Debug, Default)]
pub(crate) struct Pod {
    pub spec: Option<Spec>,
    /// Gone from the API. It may still run.
    pub deleted: bool,
    pub cgroup: Option<Cgroup>,
    pub containers: Vec<Container>,
    pub assignment: Option<Box<Assignment>>,
    /// Its demand may have changed since the allocator last heard it.
    pub stale: bool,
    /// Nothing about it has changed or is awaited, so a decision may pass it by. Each scan clears this for all.
    pub is_quiet: bool,
    pub origin: Origin,
    /// The CPUs that no other pod may use. Empty for a claim that is only a plan.
    pub held: CpuSet,
    /// numapod may have lifted its quota at some time.
    pub was_placed: bool,
    /// The NUMA nodes that its memory is bound to; empty when it is not.
    pub bound: NodeSet,
    pub pages: BTreeMap<NodeId, u64>,
    pub pages_read: Option<Timestamp>,
    /// When the kubelet was last seen to be changing its limits.
    pub resized: Option<Timestamp>,
    /// When its spec was last known to be the newest, and when that was last asked.
    pub spec_confirmed: Option<Timestamp>,
    pub spec_asked: Option<Timestamp>,
    pub intruding_since: Option<Timestamp>,
    /// It has been intruding for long enough to be reported.
    pub is_intruder: bool,
    pub resizes: ResizeLog,
    pub shrinks: Vec<Shrink>,
    pub told: Told,
}

/// How a pod came by its claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Planned,
    Adopted,
    /// It was found on CPUs of its own, but has no spec: they are kept for it, and its cgroups are left alone.
    Orphan,
}

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub facts: PodFacts,
    /// A size that the runtime shows to be admitted, before the pod's status does.
    early: Option<PodSize>,
    pub intent: Intent,
    pub sizes: Sizes,
}

#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub cgroup: Cgroup,
    /// Unknown for the pause container, and until the runtime or the status names it.
    pub name: Option<String>,
    /// Its place in the spec's containers.
    pub index: Option<usize>,
    /// Its program has run, so its pages are somewhere.
    pub started: bool,
    /// It had no quota when it was about to start, before numapod could have lifted one.
    pub began_without_quota: bool,
    /// Unknown until the runtime has spoken of it.
    pub has_devices: Option<bool>,
    pub cpu_shares: Option<u64>,
}

impl Container {
    fn id(&self) -> &str {
        match &self.cgroup.id {
            CgroupId::Container(_, id) => id,
            _ => "",
        }
    }
}

impl Spec {
    /// The size that the kubelet admitted.
    pub(crate) fn size(&self) -> &PodSize {
        self.early.as_ref().unwrap_or(&self.facts.admitted)
    }

    pub(crate) fn limits(&self) -> &PodLimits {
        &self.sizes.in_force
    }
}

impl Pod {
    pub(crate) fn facts(&self) -> Option<&PodFacts> {
        self.spec.as_ref().map(|spec| &spec.facts)
    }

    pub(crate) fn set_facts(&mut self, facts: PodFacts, rules: &Rules) {
        let early = self.spec.take().and_then(|spec| spec.early);
        let early = early.filter(|size| size.containers.len() == facts.containers.len());
        let (intent, sizes) = (facts.intent(early.as_ref().unwrap_or(&facts.admitted), rules), Sizes::of(&facts));
        self.spec = Some(Spec { facts, early, intent, sizes });
        (self.deleted, self.is_quiet) = (false, false);
        self.stale = true;
        self.name_containers();
        self.follow_runtime(rules);
    }

    pub(crate) fn set_container(&mut self, seen: RuntimeContainer, rules: &Rules, now: Timestamp) {
        let Some(container) = self.containers.iter_mut().find(|container| container.id() == &*seen.id) else { return };
        if seen.phase == Phase::Starting && container.name.is_none() {
            container.began_without_quota = container.cgroup.state.cpu_max.quota_us.is_none();
        }
        self.is_quiet = false;
        container.name = Some(seen.name);
        container.started |= seen.phase != Phase::Starting;
        container.has_devices = container.has_devices.max(Some(seen.has_devices));
        container.cpu_shares = seen.cpu_shares.or(container.cpu_shares);
        if seen.phase == Phase::Resizing {
            self.resized = Some(now);
        }
        self.name_containers();
        self.follow_runtime(rules);
    }

    /// Replaces all that is known of the pod's cgroups.
    pub(crate) fn set_cgroups(&mut self, cgroups: Vec<(CgroupId, CgroupState)>, now: Timestamp) {
        self.is_quiet = false;
        let listed = |id: &CgroupId| cgroups.iter().any(|(other, _)| other == id);
        self.containers.retain(|container| listed(&container.cgroup.id));
        self.cgroup.take_if(|cgroup| !listed(&cgroup.id));
        let known = self.containers.len();
        for (id, state) in cgroups {
            if matches!(id, CgroupId::Pod(_)) {
                self.stale |= self.cgroup.is_none();
                observe_slot(&mut self.cgroup, id, state, now);
            } else if let Some(container) = self.containers.iter_mut().find(|container| container.cgroup.id == id) {
                container.cgroup.observe(state, None, now);
            } else {
                let cgroup = Cgroup::new(id, state, now);
                self.containers.reserve_exact(1);
                self.containers.push(Container {
                    cgroup,
                    name: None,
                    index: None,
                    started: false,
                    began_without_quota: false,
                    has_devices: None,
                    cpu_shares: None,
                });
            }
        }
        if self.containers.len() > known {
            self.name_containers();
        }
    }

    fn name_containers(&mut self) {
        let Some(spec) = &self.spec else { return };
        let specs = &spec.facts.containers;
        for container in &mut self.containers {
            if let Some(listed) =
                specs.iter().find(|listed| listed.running && listed.id.as_deref() == Some(container.id()))
            {
                container.name.get_or_insert_with(|| listed.name.clone());
                container.started = true;
            }
            container.index = specs.iter().position(|listed| container.name.as_ref() == Some(&listed.name));
        }
    }

    pub(crate) fn follow_runtime(&mut self, rules: &Rules) {
        let Some(spec) = &mut self.spec else { return };
        let early = early_size(&spec.facts, &self.containers, spec.early.as_ref());
        if early != spec.early.as_ref() {
            spec.early = early.cloned();
            spec.intent = spec.facts.intent(spec.size(), rules);
            self.stale = true;
        }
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
        self.spec.as_ref().is_some_and(|spec| spec.sizes.in_flight || spec.early.is_some())
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.deleted || self.facts().is_some_and(|facts| facts.finished || facts.terminating)
    }

    /// Nothing of it runs, or ever will.
    pub(crate) fn is_over(&self) -> bool {
        let ended = self.deleted || self.origin == Origin::Orphan || self.facts().is_some_and(|facts| facts.finished);
        self.cgroup.is_none() || (ended && !self.is_populated())
    }

    /// The pod's own cgroup, then its containers'.
    pub(crate) fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        self.cgroup.iter().chain(self.containers.iter().map(|container| &container.cgroup))
    }

    pub(crate) fn cgroups_mut(&mut self) -> impl Iterator<Item = &mut Cgroup> {
        self.cgroup.iter_mut().chain(self.containers.iter_mut().map(|container| &mut container.cgroup))
    }

    pub(crate) fn container_name(&self, id: &CgroupId) -> Option<&str> {
        self.containers.iter().find(|container| &container.cgroup.id == id)?.name.as_deref()
    }
}

/// By the UID in the cgroup's name, which for a static pod is not that of its mirror pod.
pub(crate) type Pods = BTreeMap<Arc<str>, Pod>;
