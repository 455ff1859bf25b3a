//! All that the controller keeps of a pod, and the part of it that a policy resizes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Pod, PodAffinityTerm};
use kube::ResourceExt;
use numapod_podspec::{ConditionReason, ContainerFacts, PodFacts, PodSize, Qos, Resource};

use crate::crd::{RESUME_ANNOTATION, Size};
use crate::text::clip;

/// An owner of a pod, and what an autoscaler's `targetRef` names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Workload {
    pub(crate) kind: String,
    pub(crate) name: String,
}

impl Workload {
    pub(crate) fn owners_of(object: &impl ResourceExt) -> Vec<Self> {
        object.owner_references().iter().map(|it| Self { kind: it.kind.clone(), name: it.name.clone() }).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SelectedPod {
    pub(crate) facts: PodFacts,
    pub(crate) resource_version: String,
    /// Empty until the pod is scheduled.
    pub(crate) node: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) owners: Vec<Workload>,
    pub(crate) quota_scopes: BTreeMap<String, String>,
    pub(crate) resume_token: String,
}

impl SelectedPod {
    /// `None` for a pod that has ended or is ending, and for one that cannot be read.
    pub(crate) fn read(pod: Pod) -> Option<Self> {
        let unreadable =
            |error: &_| tracing::warn!(namespace = pod.namespace(), pod = pod.name_any(), %error, "skipping");
        let facts = PodFacts::read(&pod).inspect_err(unreadable).ok()?;
        (!facts.finished && !facts.terminating).then(|| Self {
            quota_scopes: quota_scopes(&pod, facts.qos),
            facts,
            owners: Workload::owners_of(&pod),
            resume_token: pod.annotations().get(RESUME_ANNOTATION).map(|token| clip(token)).unwrap_or_default(),
            resource_version: pod.metadata.resource_version.unwrap_or_default(),
            node: pod.spec.and_then(|spec| spec.node_name).unwrap_or_default(),
            labels: pod.metadata.labels.unwrap_or_default(),
        })
    }

    fn long_running(&self) -> impl Iterator<Item = &ContainerFacts> {
        self.facts.containers.iter().filter(|container| container.kind.is_long_running())
    }

    fn is_running(&self) -> bool {
        self.long_running().all(|container| container.running)
    }

    pub(crate) fn is_placed(&self) -> bool {
        self.facts.condition.as_ref().is_some_and(|condition| condition.reason == ConditionReason::Placed)
    }

    pub(crate) fn restarts(&self) -> u64 {
        self.long_running().map(|container| u64::from(container.restart_count)).sum()
    }

    /// Why the pod's size is not the one in its spec yet.
    pub(crate) fn unsettled(&self) -> Option<String> {
        if let Some(pending) = self.facts.pending_resize() {
            let error = if pending.failed { " with an error" } else { "" };
            let cause = format!("the resize is {:?}{error}", pending.reason);
            Some(if pending.message.is_empty() { cause } else { format!("{cause}: {}", pending.message) })
        } else if let Some(short) = self.facts.condition.as_ref().filter(|it| it.reason == ConditionReason::Short) {
            Some(format!("the pod is Short: {}", short.message))
        } else {
            (!self.is_running()).then(|| "a container is not running".into())
        }
    }
}

/// The ResourceQuota scopes that the pod is in, as labels. Only `PriorityClass` has a value.
fn quota_scopes(pod: &Pod, qos: Qos) -> BTreeMap<String, String> {
    let Some(spec) = &pod.spec else { return BTreeMap::new() };
    let affinity = spec.affinity.iter().flat_map(|it| &it.pod_affinity).map(|it| {
        (
            &it.required_during_scheduling_ignored_during_execution,
            &it.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let anti_affinity = spec.affinity.iter().flat_map(|it| &it.pod_anti_affinity).map(|it| {
        (
            &it.required_during_scheduling_ignored_during_execution,
            &it.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let mut terms = affinity.chain(anti_affinity).flat_map(|(required, preferred)| {
        required.iter().flatten().chain(preferred.iter().flatten().map(|weighted| &weighted.pod_affinity_term))
    });
    let crosses = |term: &PodAffinityTerm| {
        term.namespace_selector.is_some() || term.namespaces.as_ref().is_some_and(|names| !names.is_empty())
    };
    let scopes = [
        Some(if spec.active_deadline_seconds.is_some() { "Terminating" } else { "NotTerminating" }),
        Some(if qos == Qos::BestEffort { "BestEffort" } else { "NotBestEffort" }),
        terms.any(crosses).then_some("CrossNamespacePodAffinity"),
    ];
    let class = spec.priority_class_name.clone().filter(|name| !name.is_empty());
    let scopes = scopes.into_iter().flatten().map(|scope| (scope.to_owned(), String::new()));
    scopes.chain(class.map(|name| ("PriorityClass".to_owned(), name))).collect()
}

/// The `resources` block that a policy resizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// An index into `PodFacts::containers`.
    Container(usize),
    Budget,
}

impl Part {
    /// Fails with the reason why the pod cannot be resized.
    pub(crate) fn find(pod: &PodFacts, container: Option<&str>) -> Result<Self, String> {
        if pod.is_static {
            return Err("Kubernetes cannot resize a static pod".into());
        }
        match container {
            None if pod.desired.pod.is_some() => Ok(Self::Budget),
            None => Err("the pod has no spec.resources; name a container in the policy".into()),
            Some(name) => pod
                .container_index(name)
                .filter(|&index| pod.containers[index].kind.is_long_running())
                .map(Self::Container)
                .ok_or_else(|| format!("the pod has no container or sidecar named {name}")),
        }
    }

    pub(crate) fn of(self, size: &PodSize) -> Size {
        let block = match self {
            Self::Container(index) => size.containers.get(index),
            Self::Budget => size.pod.as_ref(),
        };
        block.map(Size::from).unwrap_or_default()
    }

    /// The whole pod's desired size, with this part at `size`.
    pub(crate) fn resized(self, pod: &PodFacts, size: Size) -> PodSize {
        let mut whole = pod.desired.clone();
        let block = match self {
            Self::Container(index) => whole.containers.get_mut(index),
            Self::Budget => whole.pod.as_mut(),
        };
        if let Some(block) = block {
            Resource::ALL.into_iter().for_each(|it| block.set(it, size.request(it), size.limit(it)));
        }
        whole
    }

    /// The containers that the kubelet restarts for this change. A budget reaches those that inherit its limit.
    pub(crate) fn restarted_by(self, pod: &PodFacts, from: Size, to: Size) -> impl Iterator<Item = &ContainerFacts> {
        let reaches = move |index: usize, resource: Resource| match self {
            Self::Container(resized) => index == resized,
            Self::Budget => to.limit(resource).is_some() && pod.desired.containers[index].limit(resource).is_none(),
        };
        pod.containers.iter().enumerate().filter_map(move |(index, container)| {
            let restarts = from.differences(to).any(|it| container.restarts_on_resize(it) && reaches(index, it));
            (restarts && container.kind.is_long_running()).then_some(container)
        })
    }
}
