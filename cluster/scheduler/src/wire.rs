//! kube-scheduler's calls to an extender that is `nodeCacheCapable`. Its Go types have no JSON tags, so the keys are
//! their fields' names, and what is unused arrives as null.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::seen_pod::SeenPod;

/// Borrowed from the request, which has thousands.
#[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(transparent)]
pub(crate) struct NodeName<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// For both filter and prioritize.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Candidates<'a> {
    pub pod: SeenPod,
    #[serde(borrow)]
    pub node_names: Vec<NodeName<'a>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Filtered<'a> {
    pub node_names: Vec<&'a str>,
    /// In `FailedNodes` they would be tried for preemption, which knows nothing of NUMA nodes and finds no victim.
    #[serde(serialize_with = "as_map")]
    pub failed_and_unresolvable_nodes: Vec<(&'a str, &'static str)>,
}

fn as_map<S: serde::Serializer>(pairs: &[(&str, &str)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct HostScore<'a> {
    pub host: &'a str,
    pub score: u8,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Bind {
    pub pod_name: String,
    pub pod_namespace: String,
    #[serde(rename = "PodUID")]
    pub pod_uid: String,
    pub node: String,
}

/// The reply to a bind, and to a filter that cannot be answered. Any status but 200 would lose the cause.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Outcome {
    pub error: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Preemption {
    pub pod: SeenPod,
    pub node_name_to_meta_victims: Option<BTreeMap<String, Victims>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Preempted {
    pub node_name_to_meta_victims: BTreeMap<String, Victims>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Victims {
    #[serde(rename = "Pods")]
    pub pods: Option<Vec<Victim>>,
    #[serde(rename = "NumPDBViolations", default)]
    violations: i64,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Victim {
    #[serde(rename = "UID")]
    pub uid: String,
}
