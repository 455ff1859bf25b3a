//! The only contact with Kubernetes objects.

mod claims;
mod defaulting;
mod lists;
mod spec;
mod stages;
mod status;

use k8s_openapi::api::core::v1::{Node, Pod};

use crate::annotations::Annotations;
use crate::{Capacity, Counting, Error, Headroom, PodFacts, ResourceClaim, Resources};

/// On a static pod's mirror, the UID by which the kubelet knows the pod.
const CONFIG_HASH: &str = "kubernetes.io/config.hash";
const CONFIG_MIRROR: &str = "kubernetes.io/config.mirror";

impl PodFacts {
    /// Reads a pod as the API server returns it.
    pub fn read(pod: &Pod) -> Result<Self, Error> {
        let mut facts = Self::as_written(pod)?;
        facts.qos = facts.qos_at(&facts.desired);
        match &pod.status {
            Some(pod_status) => {
                status::read(&mut facts, pod_status);
                claims::read(&mut facts, pod_status)?;
                stages::read(&mut facts, pod_status)?;
            }
            None => facts.settle(),
        }
        Ok(facts)
    }

    /// Reads a pod as someone wrote it: fills in requests and limits, and refuses them, as the API server would.
    /// All three sizes are the desired one.
    pub fn from_manifest(pod: &Pod) -> Result<Self, Error> {
        let mut facts = Self::as_written(pod)?;
        defaulting::apply(&mut facts);
        defaulting::validate(&facts)?;
        facts.qos = facts.qos_at(&facts.desired);
        facts.settle();
        Ok(facts)
    }

    /// All that needs neither defaulting nor the kubelet's reports.
    fn as_written(pod: &Pod) -> Result<Self, Error> {
        let metadata = &pod.metadata;
        let uid = metadata.uid.clone().unwrap_or_default();
        // The hash alone proves nothing: anyone can set it, and so point at another pod's cgroup. The kubelet never
        // runs a pod that is marked as a mirror.
        let annotation = |key| metadata.annotations.as_ref()?.get(key);
        let static_uid = annotation(CONFIG_MIRROR).map(|mirror| annotation(CONFIG_HASH).unwrap_or(mirror));
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let mut facts = Self {
            cgroup_uid: static_uid.unwrap_or(&uid).clone(),
            uid,
            namespace: metadata.namespace.clone().filter(|name| !name.is_empty()).unwrap_or_else(|| "default".into()),
            name: metadata.name.clone().or_else(|| metadata.generate_name.clone()).unwrap_or_default(),
            generation: metadata.generation.unwrap_or(0),
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            is_static: static_uid.is_some(),
            finished: matches!(phase, Some("Succeeded" | "Failed")),
            terminating: metadata.deletion_timestamp.is_some(),
            ..Self::default()
        };
        if let Some(pod_spec) = &pod.spec {
            spec::read(&mut facts, pod_spec)?;
            facts.resource_claims = ResourceClaim::all_of(pod, pod_spec);
        }
        facts.annotations = Annotations::read(metadata.annotations.as_ref(), &facts.containers);
        Ok(facts)
    }

    fn settle(&mut self) {
        self.admitted = self.desired.clone();
        self.applied = self.desired.clone();
        self.admitted_is_known = true;
    }
}

impl Resources {
    /// All that the node has, including what the kubelet keeps back from pods.
    pub fn capacity_of(node: &Node) -> Result<Self, Error> {
        let capacity = node.status.as_ref().and_then(|status| status.capacity.as_ref());
        let capacity = lists::requests(capacity, &"status.capacity")?;
        Ok(Self::from_fn(|resource| capacity.request(resource).unwrap_or(0)))
    }
}

impl Headroom {
    /// Of the node without its pods.
    pub fn of_node(node: &Node) -> Result<Self, Error> {
        let allocatable = node.status.as_ref().and_then(|status| status.allocatable.as_ref());
        let (allocatable, mut room) = (lists::requests(allocatable, &"status.allocatable")?, Self::default());
        room.add(Resources::from_fn(|resource| allocatable.request(resource).unwrap_or(0)), &allocatable.hugepages);
        Ok(room)
    }
}

impl Capacity {
    /// The node without its pods, counted by the rule of its kubelet's release.
    pub fn of_node(node: &Node) -> Result<Self, Error> {
        let version =
            node.status.as_ref().and_then(|it| it.node_info.as_ref()).map(|info| info.kubelet_version.as_str());
        let mut capacity = Self::new(Headroom::of_node(node)?.left());
        capacity.counting = Counting::of_version(version.unwrap_or_default());
        Ok(capacity)
    }
}
