//! Sends one change through `pods/resize`: the controller's only write to a pod.
//!
//! It is sent only if a dry run shows that admission leaves it as it is, and if no pod could be evicted for it.

use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Api, ListParams, Patch, PatchParams};
use kube::core::Status;
use numapod_capacity::{Inventory, SlimPod};
use numapod_podspec::{ContainerKind, PodFacts, PodSize, Resources};
use numapod_service::list;
use numapod_service::request::{Error, within};
use serde_json::{Value, json};

use crate::context::{Context, FIELD_MANAGER};
use crate::crd::{Change, Outcome};
use crate::decision::{Answer, NO_LOWER_MEMORY_LIMIT, NO_POD_LEVEL_RESIZE};
use crate::selected_pod::{Part, SelectedPod};
use crate::version::Version;

/// After a conflict, which is mostly the kubelet writing the pod's status.
const RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(2);
const TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 250;

/// `None` if the pod is no longer as it was decided on, or keeps changing. The next evaluation then looks again.
pub(crate) async fn send(
    context: &Context,
    version: Version,
    pod: &SelectedPod,
    part: Part,
    change: &Change,
) -> Result<Option<Answer>, Error> {
    let pods = Api::<Pod>::namespaced(context.client.clone(), &pod.facts.namespace);
    let size = part.resized(&pod.facts, change.to);
    let mut resource_version = pod.resource_version.clone();
    let mut pauses = RETRIES.build();
    loop {
        let patch = json!({"metadata": {"resourceVersion": resource_version}, "spec": spec(pod, part, change)});
        match attempt(context, &pods, version, pod, &size, &Patch::Strategic(patch)).await {
            Ok(answer) => return Ok(Some(answer)),
            Err(error) if error.code() == Some(409) => {}
            Err(error) => return Err(error),
        }
        let Some(pause) = pauses.next() else { return Ok(None) };
        tokio::time::sleep(pause).await;
        match pods.get_opt(&pod.facts.name).await?.and_then(SelectedPod::read) {
            Some(fresh) if fresh.facts.uid == pod.facts.uid && fresh.facts.desired == pod.facts.desired => {
                resource_version = fresh.resource_version;
            }
            _ => return Ok(None),
        }
    }
}

async fn attempt(
    context: &Context,
    pods: &Api<Pod>,
    version: Version,
    pod: &SelectedPod,
    size: &PodSize,
    patch: &Patch<Value>,
) -> Result<Answer, Error> {
    let name = &pod.facts.name;
    let parameters = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    let dry_run = parameters.clone().dry_run();
    match within(TIMEOUT, pods.patch_resize(name, &dry_run, patch)).await.map(|tried| alteration(&tried, size)) {
        Ok(None) => {}
        Ok(Some(cause)) => return Ok(Answer::Rejected(Outcome::Refused, cause)),
        Err(error) => return rejection(error),
    }

    let (_alone, _among_others);
    if pod.facts.is_critical() || version.scheduler_may_preempt() {
        _alone = context.sending.write().await;
        if let Some(cause) = eviction_risk(&context.client, pod, pod.facts.requests(size)).await? {
            return Ok(Answer::WouldEvict(cause));
        }
    } else {
        _among_others = context.sending.read().await;
    }
    match within(TIMEOUT, pods.patch_resize(name, &parameters, patch)).await {
        Ok(resized) => Ok(Answer::Accepted { generation: resized.metadata.generation.unwrap_or(0) }),
        Err(error) => rejection(error),
    }
}

/// How the pod that admission gave back differs from the size that was asked for.
fn alteration(tried: &Pod, wanted: &PodSize) -> Option<String> {
    let tried = match PodFacts::read(tried) {
        Ok(tried) => tried,
        Err(error) => return Some(format!("admission would make the pod unreadable: {error}")),
    };
    let mut containers = tried.containers.iter().zip(tried.desired.containers.iter().zip(&wanted.containers));
    let altered = match containers.find(|(_, (got, wanted))| got != wanted) {
        Some((container, _)) => format!("container {}", container.name),
        None if tried.desired.pod != wanted.pod => "spec.resources".into(),
        None => return None,
    };
    Some(format!("admission would give {altered} another size; check the namespace's LimitRanges and the webhooks"))
}

/// From the node's pods as they are now, since a watch can lag.
async fn eviction_risk(client: &kube::Client, pod: &SelectedPod, requests: Resources) -> Result<Option<String>, Error> {
    let on_node =
        |field: &str, more: &str| ListParams::default().fields(&format!("{field}={}{more}", pod.node)).limit(PAGE_SIZE);
    let mut inventory = Inventory::default();
    let nodes = on_node("metadata.name", "");
    list::for_each::<Node, Node>(client, None, nodes, TIMEOUT, |node| inventory.add_node(&node)).await?;
    let unfinished = on_node("spec.nodeName", ",status.phase!=Succeeded,status.phase!=Failed");
    list::for_each::<Pod, SlimPod>(client, None, unfinished, TIMEOUT, |pod| inventory.add_pod(&pod)).await?;
    Ok(inventory.eviction_risk(&pod.node, &pod.facts, requests))
}

/// Names only what changes, so that the rest stays with its own field manager.
fn spec(pod: &SelectedPod, part: Part, change: &Change) -> Value {
    let mut resources = json!({});
    for resource in change.from.differences(change.to) {
        for (list, amount) in [("requests", change.to.request(resource)), ("limits", change.to.limit(resource))] {
            if let Some(amount) = amount {
                resources[list][resource.as_str()] = resource.format(amount).into();
            }
        }
    }
    match part {
        Part::Budget => json!({"resources": resources}),
        Part::Container(index) => {
            let container = &pod.facts.containers[index];
            let list = if container.kind == ContainerKind::App { "containers" } else { "initContainers" };
            json!({list: [{"name": container.name, "resources": resources}]})
        }
    }
}

/// The error stays one unless it is the API server's last word on this change.
fn rejection(error: Error) -> Result<Answer, Error> {
    match error {
        Error::Client(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 404 | 422) => {
            let (outcome, cause) = refusal(&status);
            Ok(Answer::Rejected(outcome, cause.to_owned()))
        }
        error => Err(error),
    }
}

fn refusal(status: &Status) -> (Outcome, &str) {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    // The refusal for a missing feature gate has no cause of its own, and its words differ between versions.
    let lacks_gate = ["pod-level resources cannot be resized", "InPlacePodLevelResourcesVerticalScaling"];
    if causes.any(|cause| cause.reason == "NodeCapacity") {
        (Outcome::Infeasible, &status.message)
    } else if lacks_gate.iter().any(|words| status.message.contains(words)) {
        (Outcome::Unsupported, NO_POD_LEVEL_RESIZE)
    } else if status.message.contains("memory limits cannot be decreased") {
        (Outcome::Unsupported, NO_LOWER_MEMORY_LIMIT)
    } else {
        (Outcome::Refused, &status.message)
    }
}
