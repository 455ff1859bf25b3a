//! The owners of a pod's owners. An autoscaler names the topmost, such as a CronJob or an operator's resource.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};

use crate::selected_pod::{SelectedPod, Workload};

/// An object seldom changes its owner.
const LIFETIME: Duration = Duration::from_secs(300);
/// Far above a ReplicaSet, its Deployment and an operator's resource. It also ends a cycle.
const MAX_OWNERS: usize = 16;

/// Of one namespace.
#[derive(Default)]
pub(crate) struct Owners {
    known: HashMap<Workload, Vec<Workload>>,
    since: Option<Instant>,
}

impl Owners {
    /// Every owner at any level, up to the first custom resource.
    pub(super) async fn of(&mut self, client: &kube::Client, pod: &SelectedPod) -> Result<Vec<Workload>, String> {
        if self.since.is_none_or(|since| since.elapsed() > LIFETIME) {
            *self = Self { known: HashMap::new(), since: Some(Instant::now()) };
        }
        let (mut found, mut next) = (pod.owners.clone(), 0);
        while let Some(owner) = found.get(next).filter(|_| next < MAX_OWNERS).cloned() {
            if !self.known.contains_key(&owner) {
                let above = read(client, &pod.facts.namespace, &owner).await;
                let above = above.map_err(|error| format!("cannot read {} {}: {error}", owner.kind, owner.name))?;
                self.known.insert(owner.clone(), above);
            }
            found.extend_from_slice(&self.known[&owner]);
            next += 1;
        }
        Ok(found)
    }
}

async fn read(client: &kube::Client, namespace: &str, workload: &Workload) -> kube::Result<Vec<Workload>> {
    let group = match workload.kind.as_str() {
        "ReplicaSet" | "Deployment" | "StatefulSet" | "DaemonSet" => "apps",
        "Job" | "CronJob" => "batch",
        _ => return Ok(Vec::new()),
    };
    // Anyone who creates a pod chooses this name, and it becomes part of a URL.
    if !workload.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.')) {
        return Ok(Vec::new());
    }
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &workload.kind));
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
    Ok(api.get_metadata_opt(&workload.name).await?.map(|object| Workload::owners_of(&object)).unwrap_or_default())
}
