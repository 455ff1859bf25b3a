//! All that the controller keeps of a pod, and the part of it that a policy resizes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use numapod_podspec::{ConditionReason, ContainerFacts, PodFacts, PodSize, Resource};

use crate::crd::{RESUME_ANNOTATION, Size};
use crate::text::clip;

/// What an autoscaler's `targetRef` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Workload {
    pub(crate) kind: String,
    pub(crate) name: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SelectedPod {
    pub(crate) facts: PodFacts,
    pub(crate) resource_version: String,
    /// Empty until the pod is scheduled.
    pub(crate) node: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) workloads: Vec<Workload>,
    pub(crate) resume_token: String,
}

impl SelectedPod {
    /// `None` for a pod that has ended or is ending, and for one that cannot be read.
    pub(crate) fn read(pod: Pod) -> Option<Self> {
        let unreadable =
            |error: &_| tracing::warn!(namespace = pod.namespace(), pod = pod.name_any(), %error, "skipping");
        let facts = PodFacts::read(&pod).inspect_err(unreadable).ok()?;
        (!facts.finished && !facts.terminating).then(|| Self {
            facts,
            workloads: workloads(&pod),
            resume_token: pod.annotations().get(RESUME_ANNOTATION).map(|token| clip(token)).unwrap_or_default(),
            resource_version: pod.metadata.resource_version.unwrap_or_default(),
            node: pod.spec.and_then(|spec| spec.node_name).unwrap_or_default(),
            labels: pod.metadata.labels.unwrap_or_default(),
        })
    }

    fn long_running(&self) -> impl Iterator<Item = &ContainerFacts> {
        self.facts.containers.iter().filter(|container| container.kind.is_long_running())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.long_running().all(|container| container.running)
    }

    pub(crate) fn restarts(&self) -> u64 {
        self.long_running().map(|container| u64::from(container.restart_count)).sum()
    }

    /// The agent's words, if the pod has fewer exclusive CPUs than it is owed.
    pub(crate) fn shortage(&self) -> Option<&str> {
        let condition = self.facts.condition.as_ref()?;
        (condition.reason == ConditionReason::Short).then_some(&condition.message)
    }
}

/// The pod's owners, and the owner of its ReplicaSet. That one's name is the set's own without the template's hash,
/// which saves reading every ReplicaSet in the cluster.
fn workloads(pod: &Pod) -> Vec<Workload> {
    let mut workloads = Vec::new();
    for owner in pod.owner_references() {
        for (kind, label) in [("Deployment", "pod-template-hash"), ("Rollout", "rollouts-pod-template-hash")] {
            let name = pod.labels().get(label).and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
            workloads.extend(name.map(|name| Workload { kind: kind.to_owned(), name: name.to_owned() }));
        }
        workloads.push(Workload { kind: owner.kind.clone(), name: owner.name.clone() });
    }
    workloads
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
