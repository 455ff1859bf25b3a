//! Watches this node's pods, and its Node. Only a pod's facts are kept, never the object.

use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Client, ResourceExt};
use numapod_node::{Event, NodeResources};
use numapod_podspec::{Capacity, Resources};

use super::seen_pod::SeenPod;
use super::{Feed, back_off, with_causes};
use crate::health::Source;

/// Small, since a page is parsed on the thread that also answers NRI, and its peak stays in the resident set.
const PAGE_SIZE: u32 = 25;
/// A watch on a server that hangs is merely silent, so the server is asked for its version now and then.
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

pub(crate) async fn run(client: Client, node_name: &str, feed: Feed) -> Infallible {
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let Err(problem) = tokio::select! {
            result = watch_pods(&client, node_name, &feed) => result,
            result = watch_node(&client, node_name, &feed) => result,
            result = ping(&client, &feed) => result,
        };
        feed.health.down(Source::Api, problem);
        feed.send(Event::ApiConnected(false)).await;
        failures = if started.elapsed() > Duration::from_secs(60) { 0 } else { failures + 1 };
        back_off(failures, LONGEST_RETRY).await;
    }
}

async fn watch_pods(client: &Client, node_name: &str, feed: &Feed) -> Result<Infallible, String> {
    let config = watcher::Config::default().fields(&format!("spec.nodeName={node_name}")).page_size(PAGE_SIZE);
    let mut changes = pin!(watcher(Api::<SeenPod>::all(client.clone()), config));
    let mut listed = Vec::new();
    while let Some(change) =
        changes.try_next().await.map_err(|error| format!("cannot watch pods: {}", with_causes(&error)))?
    {
        match change {
            watcher::Event::Init => listed.clear(),
            watcher::Event::InitApply(pod) => {
                listed.extend(pod.uid());
                send_pod(pod, feed).await;
            }
            watcher::Event::InitDone => {
                feed.send(Event::PodsListed(std::mem::take(&mut listed))).await;
                feed.send(Event::ApiConnected(true)).await;
                feed.health.up(Source::Api);
            }
            watcher::Event::Apply(pod) => send_pod(pod, feed).await,
            watcher::Event::Delete(pod) => {
                let uid = pod.uid().unwrap_or_default();
                // A victim of preemption may be marked and deleted in one step.
                send_pod(pod, feed).await;
                feed.send(Event::PodDeleted(uid)).await;
            }
        }
    }
    Err("the watch on pods ended".into())
}

/// A pod that cannot be read keeps what was known of it, and otherwise runs on the node pool.
async fn send_pod(pod: SeenPod, feed: &Feed) {
    match pod.facts {
        Ok(facts) => feed.send(Event::Pod(facts)).await,
        Err(ref error) => {
            let pod = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
            tracing::warn!(pod, error = error.to_string(), "cannot read the pod");
        }
    }
}

async fn watch_node(client: &Client, node_name: &str, feed: &Feed) -> Result<Infallible, String> {
    let config = watcher::Config::default().fields(&format!("metadata.name={node_name}"));
    let mut changes = pin!(watcher(Api::<Node>::all(client.clone()), config));
    let mut is_found = false;
    while let Some(change) =
        changes.try_next().await.map_err(|error| format!("cannot watch the Node: {}", with_causes(&error)))?
    {
        match change {
            watcher::Event::InitApply(node) | watcher::Event::Apply(node) => {
                is_found = true;
                let resources = read_node(&node).map_err(|error| format!("cannot read Node {node_name}: {error}"))?;
                feed.send(Event::NodeResources(resources)).await;
            }
            watcher::Event::InitDone if !is_found => return Err(format!("there is no Node named {node_name:?}")),
            _ => {}
        }
    }
    Err("the watch on the Node ended".into())
}

fn read_node(node: &Node) -> Result<NodeResources, numapod_podspec::Error> {
    let Capacity { allocatable, counting, .. } = Capacity::of_node(node)?;
    Ok(NodeResources { capacity: Resources::capacity_of(node)?, allocatable, counting })
}

async fn ping(client: &Client, feed: &Feed) -> Result<Infallible, String> {
    loop {
        tokio::time::sleep(PING_INTERVAL).await;
        match tokio::time::timeout(PING_TIMEOUT, client.apiserver_version()).await {
            // A refusal is an answer too.
            Ok(Ok(_) | Err(kube::Error::Api(_))) => feed.health.heard(Source::Api),
            Ok(Err(error)) => return Err(format!("cannot reach the API server: {}", with_causes(&error))),
            Err(_) => return Err(format!("the API server gave no answer in {} s", PING_TIMEOUT.as_secs())),
        }
    }
}
