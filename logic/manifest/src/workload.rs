//! How many pods a workload runs at once, and of what shape.

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::json::Json;
use crate::place::{Fault, Place};

const MAX_REPLICAS: u32 = 10_000;

pub(crate) struct Replicas<'a> {
    /// The template, with the workload's name and namespace.
    pub pod: Pod,
    pub count: u32,
    /// The count is 1 for want of `spec.replicas`.
    pub is_default: bool,
    pub pod_place: Place<'a>,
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

pub(crate) fn read<'a>(kind: &str, json: Json<'_>, place: &Place<'a>) -> Result<Replicas<'a>, Fault<'a>> {
    let Workload { metadata, spec: mut outer } = place.decode(json)?;
    let suspended = outer.suspend;
    let (spec, spec_place) = match outer.job_template.take().filter(|_| outer.template.is_none()) {
        Some(job) => (job.spec, place.join("spec.jobTemplate.spec")),
        None => (outer, place.join("spec")),
    };
    let (field, count) = match (kind, spec.replicas) {
        ("DaemonSet", _) => ("", 1),
        ("Job" | "CronJob", _) if suspended => ("", 0),
        ("Job" | "CronJob", None) => {
            ("parallelism", spec.parallelism.unwrap_or(1).min(spec.completions.unwrap_or(u32::MAX)))
        }
        (_, replicas) => ("replicas", replicas.unwrap_or(1)),
    };
    if count > MAX_REPLICAS {
        return Err(spec_place.join(field).fault(format!("{count} is past the limit of {MAX_REPLICAS} replicas")));
    }
    let is_default = field == "replicas" && spec.replicas.is_none();
    let template = spec.template.unwrap_or_default();
    let metadata = ObjectMeta { annotations: template.metadata.and_then(|template| template.annotations), ..metadata };
    let pod = Pod { metadata, spec: template.spec, status: None };
    Ok(Replicas { pod, count, is_default, pod_place: spec_place.join("template") })
}
