//! Objects that ask for resources, but whose pods cannot be told from the manifest.

use std::fmt;

use crate::json::Json;

// Compact JSON spells these in one way only, and in a string their quotes would be escaped.
const POD_TEMPLATE: &str = r#""containers":[{"#;
/// How operators name a size, or a template that is elsewhere.
const REQUESTS: [&str; 7] =
    [r#""cpu":"#, r#""cores":"#, r#""memory":"#, r#""hugepages-"#, r#"/gpu":"#, r#""limits":{""#, r#""workloadRef":"#];

pub(crate) struct Unplanned {
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
    pub warning: String,
}

impl Unplanned {
    pub(crate) fn new(file: &str, kind: String, object: Json<'_>, cause: impl fmt::Display) -> Self {
        let name = object.get("metadata.name").and_then(Json::text).unwrap_or_default();
        let namespace = object.get("metadata.namespace").and_then(Json::text);
        Self { warning: warning(file, &kind, &name, cause), kind, namespace, name }
    }
}

pub(crate) fn warning(file: &str, kind: &str, name: &str, cause: impl fmt::Display) -> String {
    format!(
        "{file}: {kind} {name:?} is not planned: {cause}; \
         give its pods instead, from `kubectl get pods -o yaml` or written as a Deployment"
    )
}

/// Whether its spec asks for anything beside the pods of `spec.template`.
pub(crate) fn asks_for_more(object: Json<'_>) -> bool {
    let requests = |path| {
        let text = object.get(path).map_or("", |part| part.0);
        REQUESTS.iter().map(|key| text.matches(key).count()).sum::<usize>()
    };
    pod_templates(object) > 1 || requests("spec") > requests("spec.template")
}

fn pod_templates(object: Json<'_>) -> usize {
    object.0.matches(POD_TEMPLATE).count()
}

pub(crate) fn asks_for_resources(object: Json<'_>, group: Option<&str>) -> bool {
    // Kubernetes' own kinds and numapod's name CPU and memory in quotas, defaults and bounds, which make no pods.
    let is_known =
        group.is_some_and(|group| !group.contains('.') || group.ends_with(".k8s.io") || group == "numapod.io");
    pod_templates(object) > 0 || !is_known && REQUESTS.iter().any(|key| object.0.contains(key))
}
