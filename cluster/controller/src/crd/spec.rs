//! What a policy asks for, and the rules by which the API server refuses nonsense.

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use numapod_podspec::Resource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::PolicyStatus;

/// Resizes the selected pods in place, from their load.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "numapod.io", version = "v1alpha1", kind = "PodResizePolicy", namespaced, shortname = "prp")]
#[kube(status = "PolicyStatus", doc = "Resizes the selected pods in place, from their load.")]
#[kube(
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Pods","type":"integer","jsonPath":".status.selected"}"#,
    printcolumn = r#"{"name":"Resizing","type":"integer","jsonPath":".status.resizing"}"#,
    printcolumn = r#"{"name":"Paused","type":"integer","jsonPath":".status.paused"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Last decision","type":"string","priority":1,"jsonPath":".status.lastDecision"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.signals.all(s, s.resource == 'cpu' ? has(self.cpu) : has(self.memory))",
        "message": "a signal's resource needs its bounds, in spec.cpu or spec.memory",
    },
    {
        "rule": "has(self.container) ? has(oldSelf.container) && self.container == oldSelf.container : !has(oldSelf.container)",
        "message": "container cannot be changed; create another policy",
    },
]))]
pub(crate) struct PolicySpec {
    /// The pods to resize, in the policy's namespace.
    #[schemars(schema_with = "selector_schema")]
    pub selector: LabelSelector,
    /// Recommend only reports; Apply resizes.
    #[serde(default)]
    pub mode: Mode,
    /// The container or sidecar to resize. Omit it to resize the pod-level budget, spec.resources.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub container: Option<String>,
    /// Bounds of the CPU request. A limit keeps its ratio to the request.
    pub cpu: Option<Bounds>,
    /// Bounds of the memory request. A limit keeps its ratio to the request.
    pub memory: Option<Bounds>,
    /// How long a signal must stay past its threshold.
    #[serde(default = "Duration::minutes::<2>")]
    pub window: Duration,
    /// The least time between two changes of a pod. Guards watch a change this long, or for the window if longer.
    #[serde(default = "Duration::minutes::<5>")]
    pub cooldown: Duration,
    /// Any signal can grow its resource; all of a resource's signals must agree to shrink it.
    #[schemars(length(min = 1, max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub signals: Vec<Signal>,
    /// A guard that is breached after a change rolls it back and pauses the pod.
    #[serde(default)]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub guards: Vec<Guard>,
    /// Whether to make changes that a container's resizePolicy turns into a restart.
    #[serde(default)]
    pub allow_restarts: bool,
    /// How many of the policy's pods may be resizing at once.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 100))]
    pub max_concurrent: u32,
    /// A resize that is still deferred, in progress or short after this long is withdrawn.
    #[serde(default = "Duration::minutes::<10>")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "duration(self) > duration('0s')", "message": "must be above zero"}]))]
    pub deadline: Duration,
    /// How often a withdrawn or refused resize is tried again before the pod is paused.
    #[serde(default = "number::<3>")]
    #[schemars(range(max = 10))]
    pub max_retries: u32,
    /// Memory never shrinks below the working set plus this share of it.
    #[serde(default = "number::<20>")]
    #[schemars(range(max = 1000))]
    pub memory_margin_percent: u32,
    /// Samples older than this are stale. Keep it above the scrape interval.
    #[serde(default = "Duration::minutes::<2>")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "duration(self) > duration('0s')", "message": "must be above zero"}]))]
    pub max_sample_age: Duration,
    /// A pod whose data stays missing, stale, NaN or ambiguous this long is paused.
    #[serde(default = "Duration::minutes::<30>")]
    pub invalid_data_timeout: Duration,
}

fn selector_schema(_: &mut SchemaGenerator) -> Schema {
    let value = json!({"type": "string", "maxLength": 63, "pattern": "^[-_.A-Za-z0-9]*$"});
    let expression = json!({
        "type": "object",
        "required": ["key", "operator"],
        "properties": {
            "key": {"type": "string", "maxLength": 317},
            "operator": {"type": "string", "maxLength": 12, "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
            "values": {"type": "array", "maxItems": 1000, "items": value},
        },
        "x-kubernetes-validations": [{
            "rule": "self.operator.endsWith('In') == (has(self.values) && size(self.values) > 0)",
            "message": "In and NotIn need values; Exists and DoesNotExist take none",
        }],
    });
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {"type": "object", "maxProperties": 64, "additionalProperties": value},
            "matchExpressions": {"type": "array", "maxItems": 64, "items": expression},
        },
    })
}

fn number<const N: u32>() -> u32 {
    N
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Mode {
    #[default]
    Recommend,
    Apply,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))", "message": "min must not be above max"},
    {"rule": "quantity(string(self.min)).isGreaterThan(quantity('0'))", "message": "min must be above zero"},
    {"rule": "quantity(string(self.step)).isGreaterThan(quantity('0'))", "message": "step must be above zero"},
]))]
pub(crate) struct Bounds {
    /// The smallest request.
    pub min: Quantity,
    /// The largest request.
    pub max: Quantity,
    /// How much one change adds or takes. Rounded up to whole CPUs where they are exclusive.
    pub step: Quantity,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.query) != has(self.builtin)", "message": "set either query or builtin"},
    {"rule": "has(self.growAbove) || has(self.shrinkBelow)", "message": "set growAbove, shrinkBelow or both"},
    {
        "rule": "!has(self.growAbove) || !has(self.shrinkBelow) || self.shrinkBelow < self.growAbove",
        "message": "shrinkBelow must be below growAbove",
    },
    {
        "rule": "!has(self.builtin) || self.builtin.startsWith('Cpu') == (self.resource == 'cpu')",
        "message": "CpuUsage and CpuThrottling are for cpu; WorkingSet and OomKills are for memory",
    },
]))]
pub(crate) struct Signal {
    /// Names the signal in status, events and logs.
    #[schemars(length(max = 32), pattern(r"^[A-Za-z0-9][-_A-Za-z0-9]*$"))]
    pub name: String,
    /// The resource that this signal decides.
    #[schemars(with = "String", length(max = 6), extend("enum" = ["cpu", "memory"]))]
    pub resource: Resource,
    /// PromQL that gives one series for each pod label. $namespace, $container and $policy are filled in.
    #[schemars(length(min = 1, max = 4096))]
    pub query: Option<String>,
    /// A signal from the agent's metrics. CpuUsage and WorkingSet are shares of the request, CpuThrottling is the share of throttled periods, OomKills counts recent kills.
    pub builtin: Option<Builtin>,
    /// The resource grows when the signal stays above this.
    pub grow_above: Option<f64>,
    /// The signal agrees to shrink when it stays below this. If omitted, it agrees unless it is above growAbove.
    pub shrink_below: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Builtin {
    CpuUsage,
    CpuThrottling,
    WorkingSet,
    OomKills,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.min) || has(self.max)", "message": "set min, max or both"},
    {"rule": "!has(self.min) || !has(self.max) || self.min <= self.max", "message": "min must not be above max"},
]))]
pub(crate) struct Guard {
    /// Names the guard in status, events and logs.
    #[schemars(length(max = 32), pattern(r"^[A-Za-z0-9][-_A-Za-z0-9]*$"))]
    pub name: String,
    /// PromQL, as for a signal.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
    /// The guard is breached below this.
    pub min: Option<f64>,
    /// The guard is breached above this.
    pub max: Option<f64>,
}

/// A Kubernetes quantity, which YAML may give as a number.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged)]
pub(crate) enum Quantity {
    Text(String),
    Number(serde_json::Number),
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$";
        json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 24, "pattern": pattern})
    }
}

/// Hours, minutes and seconds, such as `1h30m` or `90s`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Duration(pub String);

impl Duration {
    fn minutes<const N: u32>() -> Self {
        Self(format!("{N}m"))
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = "^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$";
        json_schema!({"type": "string", "minLength": 2, "maxLength": 18, "pattern": pattern})
    }
}
