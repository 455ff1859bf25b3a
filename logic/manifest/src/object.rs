//! Manifests to Kubernetes objects: documents and lists are unwrapped, and kinds that make no pods are skipped.
//!
//! An object remembers where it came from, so that a fault found later still names its file, line and field.

use std::fmt;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::document::{DUPLICATE_KEYS, Document};
use crate::input::Input;
use crate::locate::line_of;

const MAX_REPLICAS: u32 = 10_000;

/// The kinds that make pods, with their API groups. Operators reuse these names in groups of their own.
const KINDS: [(&str, &str); 8] = [
    ("Pod", ""),
    ("ReplicationController", ""),
    ("Deployment", "apps"),
    ("ReplicaSet", "apps"),
    ("StatefulSet", "apps"),
    ("DaemonSet", "apps"),
    ("Job", "batch"),
    ("CronJob", "batch"),
];

/// A Pod, or a workload's template with the workload's name and namespace.
pub(crate) struct Object<'a> {
    pub kind: &'static str,
    pub pod: Pod,
    /// `None` for a Pod.
    pub replicas: Option<u32>,
    pub place: Place<'a>,
    /// Where the pod's `spec` is found.
    pub pod_place: Place<'a>,
}

/// A value in a file.
#[derive(Clone)]
pub(crate) struct Place<'a> {
    input: &'a Input,
    document: usize,
    /// Such as `items[2].spec`; empty for the document itself.
    path: String,
}

impl Place<'_> {
    pub(crate) fn join(&self, field: &str) -> Self {
        let dot = if self.path.is_empty() || field.starts_with('[') { "" } else { "." };
        Self { path: format!("{}{dot}{field}", self.path), ..*self }
    }

    pub(crate) fn error(&self, cause: impl fmt::Display) -> anyhow::Error {
        let line = line_of(self.input, self.document, &self.path).map(|line| format!("line {line}: "));
        let colon = if self.path.is_empty() { "" } else { ": " };
        anyhow!("{}: {}{}{colon}{cause}", self.input.name, line.unwrap_or_default(), self.path)
    }

    fn decode<'v, T: Deserialize<'v>>(&self, value: &'v Value) -> Result<T> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let cause = error.inner().to_string();
            // YAML reads `off`, `true` and `1.0` as something other than text, and the API server refuses them too.
            let wants_quotes = cause.ends_with("expected a string") && cause.contains('`');
            self.join(&error.path().to_string()).error(cause + if wants_quotes { "; put it in quotes" } else { "" })
        })
    }
}

/// The objects of one file that make pods, in order.
pub(crate) fn read(input: &Input) -> Result<Vec<Object<'_>>> {
    let mut objects = Vec::new();
    for (document, Document { mut value, repeated_key }) in input.documents(DUPLICATE_KEYS)?.into_iter().enumerate() {
        let place = Place { input, document, path: String::new() };
        if let Some(key) = repeated_key {
            return Err(place.join(&key).error("comes twice; put a line of --- between objects"));
        }
        drop_nulls(&mut value);
        collect(value, None, place, &mut objects)?;
    }
    Ok(objects)
}

/// A template that leaves a value blank means that it is absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The API server leaves `kind` off the items of a `PodList`, so a list passes on the one that it implies.
fn collect<'a>(mut value: Value, implied: Option<&str>, place: Place<'a>, objects: &mut Vec<Object<'a>>) -> Result<()> {
    let Some(kind) = value["kind"].as_str().or(implied).map(str::to_owned) else {
        return Err(place.error("this is not a Kubernetes object: it has no kind"));
    };
    if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(place.join("kind").error(format!("{kind:?} is not the name of a kind")));
    }
    if let (Some(item_kind), Some(Value::Array(items))) = (kind.strip_suffix("List"), value.get_mut("items")) {
        let implied = Some(item_kind).filter(|kind| !kind.is_empty());
        for (index, item) in std::mem::take(items).into_iter().enumerate() {
            collect(item, implied, place.join(&format!("items[{index}]")), objects)?;
        }
        return Ok(());
    }

    let group = value["apiVersion"].as_str().map(|version| version.rsplit_once('/').unwrap_or_default().0);
    let Some(&(known, known_group)) = KINDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&kind)) else {
        return Ok(());
    };
    match group {
        // A custom resource: its group must have a dot.
        Some(group) if group.contains('.') => return Ok(()),
        Some(group) if group != known_group => {
            let version = format!("{known_group}/v1");
            return Err(place.join("apiVersion").error(format!("a {known} has {}", version.trim_start_matches('/'))));
        }
        _ if known != kind => return Err(place.join("kind").error(format!("{kind} is spelled {known}"))),
        _ => {}
    }
    objects.push(if known == "Pod" {
        Object { kind: known, pod: place.decode(&value)?, replicas: None, pod_place: place.clone(), place }
    } else {
        workload(known, &value, place)?
    });
    Ok(())
}

#[derive(Deserialize)]
struct Workload {
    #[serde(default)]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: WorkloadSpec,
}

/// The fields that say how many pods of what shape run at once, over all kinds of workload.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkloadSpec {
    replicas: Option<u32>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    #[serde(default)]
    suspend: bool,
    template: Option<PodTemplateSpec>,
    job_template: Option<Box<Workload>>,
}

fn workload<'a>(kind: &'static str, value: &Value, place: Place<'a>) -> Result<Object<'a>> {
    let Workload { metadata, spec: mut outer } = place.decode(value)?;
    let suspended = outer.suspend;
    let (spec, spec_place) = match outer.job_template.take() {
        Some(job) => (job.spec, place.join("spec.jobTemplate.spec")),
        None => (outer, place.join("spec")),
    };
    let (field, replicas) = match kind {
        "DaemonSet" => ("", 1),
        "Job" | "CronJob" if suspended => ("", 0),
        "Job" | "CronJob" => ("parallelism", spec.parallelism.unwrap_or(1).min(spec.completions.unwrap_or(u32::MAX))),
        _ => ("replicas", spec.replicas.unwrap_or(1)),
    };
    if replicas > MAX_REPLICAS {
        return Err(spec_place.join(field).error(format!("{replicas} is past the limit of {MAX_REPLICAS} replicas")));
    }
    let template = spec.template.unwrap_or_default();
    let metadata = ObjectMeta { annotations: template.metadata.and_then(|template| template.annotations), ..metadata };
    let pod = Pod { metadata, spec: template.spec, status: None };
    Ok(Object { kind, pod, replicas: Some(replicas), pod_place: spec_place.join("template"), place })
}
