//! Sends one change through `pods/resize`: the controller's only write to a pod.

use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, Patch, PatchParams};
use kube::core::Status;
use numapod_podspec::ContainerKind;
use serde_json::{Value, json};

use crate::context::FIELD_MANAGER;
use crate::crd::{Change, Outcome};
use crate::decision::Answer;
use crate::selected_pod::{Part, SelectedPod};

/// After a conflict, which is mostly the kubelet writing the pod's status.
const RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(2);

/// `None` if the pod is no longer as it was decided on, or keeps changing. The next evaluation then looks again.
pub(crate) async fn send(
    pods: &Api<Pod>,
    pod: &SelectedPod,
    part: Part,
    change: &Change,
) -> kube::Result<Option<Answer>> {
    let name = &pod.facts.name;
    let parameters = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    let mut version = pod.resource_version.clone();
    let mut pauses = RETRIES.build();
    loop {
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": spec(pod, part, change)});
        match pods.patch_resize(name, &parameters, &Patch::Strategic(patch)).await {
            Ok(resized) => return Ok(Some(Answer::Accepted { generation: resized.metadata.generation.unwrap_or(0) })),
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 404 | 422) => {
                return Ok(Some(Answer::Rejected(rejection(&status), status.message)));
            }
            Err(error) => return Err(error),
        }
        let Some(pause) = pauses.next() else { return Ok(None) };
        tokio::time::sleep(pause).await;
        match pods.get_opt(name).await?.and_then(SelectedPod::read) {
            Some(fresh) if fresh.facts.uid == pod.facts.uid && fresh.facts.desired == pod.facts.desired => {
                version = fresh.resource_version;
            }
            _ => return Ok(None),
        }
    }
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

fn rejection(status: &Status) -> Outcome {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    // The refusal for a missing feature gate has no cause of its own, and its words differ between versions.
    let lacks_gate = ["pod-level resources cannot be resized", "InPlacePodLevelResourcesVerticalScaling"];
    if causes.any(|cause| cause.reason == "NodeCapacity") {
        Outcome::Infeasible
    } else if lacks_gate.iter().any(|words| status.message.contains(words)) {
        Outcome::Unsupported
    } else {
        Outcome::Refused
    }
}
