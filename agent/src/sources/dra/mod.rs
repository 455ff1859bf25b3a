//! DRA: the devices in this node's ResourceSlices, and those that a ResourceClaim was given.
//!
//! PodResources would not do, as it lists only the devices that a driver chooses to name.

mod location;
mod objects;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Client, ResourceExt};
use numapod_node::{AllocatedDevice, Event};
use numapod_service::request;

use self::objects::Slice;
use super::{Feed, back_off, with_causes};

/// Kubernetes 1.33 has only the betas, and only if they are turned on.
const VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1beta1"];
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// For a cluster without DRA, or an agent without the right to it.
const REFUSED_RETRY: Duration = Duration::from_secs(300);

fn resource(version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", version, kind))
}

/// The first answer that is not 404, with the version that gave it.
async fn in_any_version<T, F: Future<Output = kube::Result<T>>>(
    call: impl Fn(&'static str) -> F,
) -> Result<(&'static str, T), request::Error> {
    let [newest, older @ ..] = VERSIONS;
    let mut result = request::within(TIMEOUT, call(newest)).await.map(|answer| (newest, answer));
    for version in older {
        if result.as_ref().is_err_and(|error| error.code() == Some(404)) {
            result = request::within(TIMEOUT, call(version)).await.map(|answer| (version, answer));
        }
    }
    result
}

/// Asking again soon would not help.
fn is_refusal(code: Option<u16>) -> bool {
    matches!(code, Some(403 | 404))
}

/// `None` after a failure that may pass.
pub(crate) async fn read_claim(
    client: Client,
    namespace: String,
    name: String,
) -> Option<Result<Vec<AllocatedDevice>, String>> {
    let get = move |version| {
        let claims =
            Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource(version, "ResourceClaim"));
        let name = name.clone();
        async move { claims.get(&name).await }
    };
    match in_any_version(get).await {
        Ok((_, claim)) => Some(objects::allocated_devices(&claim.data)),
        Err(error) if is_refusal(error.code()) => Some(Err(error.to_string())),
        Err(error) => {
            tracing::warn!("cannot read a ResourceClaim, and will try again: {error}");
            None
        }
    }
}

pub(crate) async fn watch_slices(client: Client, node_name: &str, sys: &Path, feed: Feed) -> Infallible {
    let selector = format!("spec.nodeName={node_name}");
    let api = |version| Api::<DynamicObject>::all_with(client.clone(), &resource(version, "ResourceSlice"));
    let params = &ListParams::default().fields(&selector).match_any();
    let (mut failures, mut is_logged) = (0, false);
    loop {
        let list = |version| async move { api(version).list_metadata(params).await };
        let code = match in_any_version(list).await {
            Ok((version, _)) => Some(follow(api(version), &selector, sys, &feed).await),
            Err(error) => error.code(),
        };
        if is_refusal(code) {
            // So that no pod waits for them. Its condition then names its devices.
            feed.send(Event::ResourceSlicesRefused).await;
            if code == Some(403) && !std::mem::replace(&mut is_logged, true) {
                tracing::warn!("DRA devices are not aligned, as the agent may not list and watch ResourceSlices");
            }
            tokio::time::sleep(REFUSED_RETRY).await;
        } else {
            failures += 1;
            back_off(failures, LONGEST_RETRY).await;
        }
    }
}

/// Ends with the status code of a refusal. After any other failure the watch resumes.
async fn follow(api: Api<DynamicObject>, selector: &str, sys: &Path, feed: &Feed) -> u16 {
    let mut changes = watcher(api, watcher::Config::default().fields(selector).any_semantic()).boxed().fuse();
    let (mut slices, mut failures) = (BTreeMap::new(), 0);
    loop {
        let change = changes.select_next_some().await;
        let is_whole = !matches!(change, Ok(watcher::Event::Init | watcher::Event::InitApply(_)));
        match change {
            Ok(watcher::Event::Init) => slices.clear(),
            Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => {
                slices.insert(object.name_any(), Slice::read(&object.data, |place| place.node(sys)));
            }
            Ok(watcher::Event::Delete(object)) => drop(slices.remove(&object.name_any())),
            Ok(watcher::Event::InitDone) => {}
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                | watcher::Error::WatchError(status),
            ) if is_refusal(Some(status.code)) => return status.code,
            Err(error) => {
                tracing::debug!("cannot watch ResourceSlices: {}", with_causes(&error));
                failures += 1;
                back_off(failures, LONGEST_RETRY).await;
                continue;
            }
        }
        if is_whole {
            failures = 0;
            feed.send(Event::ResourceSlices(objects::current_devices(slices.values()))).await;
        }
    }
}
