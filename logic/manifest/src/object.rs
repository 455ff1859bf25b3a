//! Manifests to Kubernetes objects: documents and lists are unwrapped, and kinds that make no pods are skipped.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;

use crate::document::{self, Document};
use crate::input::Input;
use crate::json::Json;
use crate::place::{Fault, Place};
use crate::unplanned::{self, Unplanned};
use crate::workload::{self, Replicas};

/// The API server's limit.
const MAX_KIND_BYTES: usize = 63;
/// Over all objects that make pods. A container or a volume takes kilobytes once decoded, however short its text.
const MAX_LIST_ENTRIES: usize = 500_000;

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
    pub kind: String,
    /// Its kind is not one of Kubernetes' own, so its rules are not known.
    pub is_custom: bool,
    pub pod: Pod,
    /// `None` for a Pod.
    pub replicas: Option<u32>,
    /// What had to be assumed about a custom kind.
    pub assumption: Option<&'static str>,
    pub place: Place<'a>,
    /// Where the pod's `spec` is found.
    pub pod_place: Place<'a>,
}

/// What some files hold, in order.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    pub objects: Vec<Object<'a>>,
    pub unplanned: Vec<Unplanned>,
    pub empty_files: Vec<&'a str>,
    list_entries: usize,
}

/// The API server leaves these off the items of a list, such as a `PodList`, so a list passes on its own.
#[derive(Default)]
struct Type {
    kind: Option<String>,
    api_version: Option<String>,
}

impl<'a> Contents<'a> {
    pub(crate) fn read(inputs: &'a [Input]) -> Result<Self> {
        let mut contents = Self::default();
        for input in inputs {
            let documents = document::read(input)?;
            if documents.is_empty() {
                contents.empty_files.push(&input.name);
            }
            for Document { content, origin } in documents {
                contents.collect(content.json(), &Type::default(), Place::new(input, origin))?;
            }
        }
        Ok(contents)
    }

    fn collect(&mut self, json: Json<'_>, implied: &Type, place: Place<'a>) -> Result<(), Fault<'a>> {
        // kubectl would keep the last of some files that were joined, and lose the others in silence.
        if json.all("kind").count() > 1
            && let Some(key) = ["apiVersion", "metadata"].into_iter().find(|key| json.all(key).count() > 1)
        {
            return Err(place.join(key).fault("comes twice; put a line of --- between objects"));
        }
        let Some(kind) = json.get("kind").and_then(Json::text).or_else(|| implied.kind.clone()) else {
            return Err(place.fault("this is not a Kubernetes object: it has no kind"));
        };
        let api_version = json.get("apiVersion").and_then(Json::text);

        // For kubectl, anything with items is a list.
        if let Some(items) = json.get("items").filter(|items| items.is_list()) {
            let item_kind = kind.strip_suffix("List").filter(|kind| !kind.is_empty());
            let implied = Type { api_version: item_kind.and(api_version), kind: item_kind.map(str::to_owned) };
            for (index, item) in items.items().enumerate() {
                self.collect(item, &implied, place.join(&format!("items[{index}]")))?;
            }
            return Ok(());
        }

        if kind.len() > MAX_KIND_BYTES || !kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(place.join("kind").fault(format!("{kind:?} is not the name of a kind")));
        }
        let api_version = api_version.as_deref().or(implied.api_version.as_deref());
        let group = api_version.map(|version| version.rsplit_once('/').unwrap_or_default().0);
        let file = &place.input.name;
        let is_custom = !is_built_in(&kind, group, &place)?;
        if !is_custom || json.get("spec.template.spec.containers").is_some_and(Json::is_list) {
            self.list_entries += json.maps_in_lists();
            if self.list_entries > MAX_LIST_ENTRIES {
                let what = "containers, volumes, variables and other list entries";
                return Err(place.fault(format!("the plan is past the limit of {MAX_LIST_ENTRIES} {what}")));
            }
            match Object::read(kind.clone(), is_custom, json, place) {
                Ok(object) => self.objects.push(object),
                Err(fault) if is_custom => self.unplanned.push(Unplanned::new(file, kind, json, fault)),
                Err(fault) => return Err(fault),
            }
        } else if unplanned::asks_for_resources(json, group) {
            self.unplanned.push(Unplanned::new(file, kind, json, "it has no pod template at spec.template"));
        }
        Ok(())
    }
}

/// Whether it is one of [`KINDS`]. A near miss is a fault.
fn is_built_in<'a>(kind: &str, group: Option<&str>, place: &Place<'a>) -> Result<bool, Fault<'a>> {
    let Some(&(known, known_group)) = KINDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(kind)) else {
        return Ok(false);
    };
    match group {
        // A custom resource: its group must have a dot.
        Some(group) if group.contains('.') => Ok(false),
        Some(group) if group != known_group => {
            let version = format!("{known_group}/v1");
            Err(place.join("apiVersion").fault(format!("a {known} has {}", version.trim_start_matches('/'))))
        }
        _ if known != kind => Err(place.join("kind").fault(format!("{kind} is spelled {known}"))),
        _ => Ok(true),
    }
}

impl<'a> Object<'a> {
    fn read(kind: String, is_custom: bool, json: Json<'_>, place: Place<'a>) -> Result<Self, Fault<'a>> {
        if kind == "Pod" && !is_custom {
            let (pod, pod_place) = (place.decode(json)?, place.clone());
            return Ok(Self { kind, is_custom, pod, replicas: None, assumption: None, place, pod_place });
        }
        let Replicas { pod, count, is_default, pod_place } = workload::read(&kind, json, &place)?;
        let assumption = match is_custom {
            true if unplanned::asks_for_more(json) => Some("only the pods of spec.template are planned"),
            true if is_default => Some("it has no spec.replicas, so one pod is planned"),
            _ => None,
        };
        Ok(Self { kind, is_custom, pod, replicas: Some(count), assumption, place, pod_place })
    }
}
