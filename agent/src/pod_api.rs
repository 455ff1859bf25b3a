//! The agent's calls to the API server about one pod. It writes nothing but its own condition, and events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use numapod_node::{PodRef, Severity};
use numapod_podspec::{CONDITION, PlacedCondition};
use numapod_service::{events, request};
use serde_json::json;

const COMPONENT: &str = "numapod";
const TIMEOUT: Duration = Duration::from_secs(10);
/// The scheduler marks its victim first, and records the event after the deletion.
const PREEMPTION_EVENT_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} pod {pod}: {cause}")]
pub(crate) struct Error {
    action: &'static str,
    pod: String,
    cause: String,
}

#[derive(Clone)]
pub(crate) struct PodApi {
    pub client: Client,
    pub node_name: Arc<str>,
}

impl PodApi {
    /// A strategic merge, which leaves every other condition alone. The UID keeps it off a namesake.
    pub(crate) async fn set_condition(
        &self,
        pod: &PodRef,
        condition: Option<PlacedCondition>,
        transition: bool,
    ) -> Result<(), Error> {
        let mut entry = match condition {
            None => json!({"type": CONDITION, "$patch": "delete"}),
            Some(PlacedCondition { is_true, reason, message }) => {
                let status = if is_true { "True" } else { "False" };
                json!({"type": CONDITION, "status": status, "reason": reason.as_str(), "message": message})
            }
        };
        if transition && entry["status"].is_string() {
            entry["lastTransitionTime"] = json!(Time(Timestamp::now()));
        }
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [entry]}}));
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let params = PatchParams { field_manager: Some(COMPONENT.into()), ..PatchParams::default() };
        call("set the condition of", pod, pods.patch_status(&pod.name, &params, &patch)).await.map(drop)
    }

    pub(crate) async fn announce(
        &self,
        pod: &PodRef,
        severity: Severity,
        reason: &str,
        message: String,
    ) -> Result<(), Error> {
        let event = events::Event {
            regarding: events::pod(&pod.namespace, &pod.name, &pod.uid),
            related: None,
            is_warning: severity == Severity::Warning,
            reason: reason.into(),
            message,
        };
        call("record an event for", pod, events::publish(&self.client, COMPONENT, &self.node_name, event))
            .await
            .map(drop)
    }

    /// Read from the server's latest state, unlike the watch. A list, since the agent may not `get` pods.
    pub(crate) async fn generation(&self, pod: &PodRef) -> Result<Option<i64>, Error> {
        let params = ListParams::default().fields(&format!("metadata.name={}", pod.name));
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let found = call("read", pod, pods.list(&params)).await?.into_iter().flatten();
        let mut same = found.map(|found| found.metadata).filter(|found| found.uid.as_ref() == Some(&pod.uid));
        Ok(same.next().map(|found| found.generation.unwrap_or_default()))
    }

    /// The scheduler's event is the only link from a victim to its preemptor: `Preempted by pod UID on node NAME`.
    pub(crate) async fn find_preemptor(&self, victim: &PodRef, marked: Instant) -> Result<Option<String>, Error> {
        tokio::time::sleep_until((marked + PREEMPTION_EVENT_DELAY).into()).await;
        let params =
            ListParams::default().fields(&format!("involvedObject.uid={},reason=Preempted", victim.uid)).limit(10);
        let events = Api::<Event>::namespaced(self.client.clone(), &victim.namespace);
        let events = call("read the events of", victim, events.list(&params)).await?;
        let preemptor = |event: &Event| {
            Some(event.message.as_ref()?.strip_prefix("Preempted by pod ")?.split(' ').next()?.to_owned())
        };
        Ok(events.iter().flatten().find_map(preemptor))
    }
}

/// `None` if the pod, or its namespace, has gone meanwhile.
async fn call<T>(
    action: &'static str,
    pod: &PodRef,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>, Error> {
    match request::within(TIMEOUT, request).await {
        Ok(answer) => Ok(Some(answer)),
        Err(error) if error.code() == Some(404) => Ok(None),
        Err(error) => Err(Error { action, pod: format!("{}/{}", pod.namespace, pod.name), cause: error.to_string() }),
    }
}
