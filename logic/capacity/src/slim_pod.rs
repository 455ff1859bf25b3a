//! The fields of a Pod that bear on capacity.
//!
//! Most of a real pod is managed fields, environment, probes and volumes. Skipping those unparsed more than halves
//! the time of a report.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, PodStatus, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct SlimPod {
    metadata: Metadata,
    spec: Spec,
    status: Option<PodStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    generation: Option<i64>,
    deletion_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    priority: Option<i32>,
    priority_class_name: Option<String>,
    preemption_policy: Option<String>,
    runtime_class_name: Option<String>,
    overhead: Option<BTreeMap<String, Quantity>>,
    resources: Option<ResourceRequirements>,
    init_containers: Option<Vec<SlimContainer>>,
    containers: Vec<SlimContainer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SlimContainer {
    name: String,
    resources: Option<ResourceRequirements>,
    restart_policy: Option<String>,
}

impl From<SlimPod> for Pod {
    fn from(SlimPod { metadata, spec, status }: SlimPod) -> Self {
        let Metadata { namespace, name, uid, generation, deletion_timestamp, labels, annotations } = metadata;
        let metadata = ObjectMeta {
            namespace,
            name,
            uid,
            generation,
            deletion_timestamp,
            labels,
            annotations,
            ..ObjectMeta::default()
        };
        let spec = PodSpec {
            node_name: spec.node_name,
            priority: spec.priority,
            priority_class_name: spec.priority_class_name,
            preemption_policy: spec.preemption_policy,
            runtime_class_name: spec.runtime_class_name,
            overhead: spec.overhead,
            resources: spec.resources,
            init_containers: spec.init_containers.map(containers),
            containers: containers(spec.containers),
            ..PodSpec::default()
        };
        Self { metadata, spec: Some(spec), status }
    }
}

fn containers(slim: Vec<SlimContainer>) -> Vec<Container> {
    let full = |SlimContainer { name, resources, restart_policy }| Container {
        name,
        resources,
        restart_policy,
        ..Container::default()
    };
    slim.into_iter().map(full).collect()
}
