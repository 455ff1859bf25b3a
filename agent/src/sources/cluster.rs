//! Watches this node's pods, and its Node. Only a pod's facts are kept, never the object.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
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
/// A watch that resumes says nothing. It has, if it has not failed again by then and the server answers.
const RESUME_TIME: Duration = Duration::from_secs(1);

pub(crate) async fn run(client: Client, node_name: &str, feed: Feed) -> Infallible {
    let (mut watches, mut failures) = (None, 0);
    loop {
        let started = Instant::now();
        let Err(failure) = watch(&mut watches, &client, node_name, &feed).await;
        watches = watches.filter(|_| failure.can_resume);
        feed.health.down(Source::Api, failure.problem);
        feed.send(Event::ApiConnected(false)).await;
        failures = if started.elapsed() > Duration::from_secs(60) { 0 } else { failures + 1 };
        back_off(failures, LONGEST_RETRY).await;
    }
}

async fn watch(
    watches: &mut Option<Watches>,
    client: &Client,
    node_name: &str,
    feed: &Feed,
) -> Result<Infallible, Failure> {
    let watches = match watches {
        Some(watches) => watches,
        None => watches.insert(Watches::new(client, node_name, page_size(client).await?)),
    };
    watches.follow(client, node_name, feed).await
}

/// Kubernetes 1.33 reads each page but the first from etcd, going through the whole cluster's pods.
async fn page_size(client: &Client) -> Result<Option<u32>, Failure> {
    let minor = minor_version(client).await?;
    Ok(Some(PAGE_SIZE).filter(|_| !minor.is_ok_and(|minor| minor.trim_end_matches('+') == "33")))
}

struct Failure {
    problem: String,
    can_resume: bool,
}

impl Failure {
    fn of_watch(what: &str, error: &watcher::Error) -> Self {
        Self { problem: format!("cannot watch {what}: {}", with_causes(error)), can_resume: true }
    }
}

/// They outlive a failure, and go on from their last version. A list from every node would burden a big cluster.
struct Watches {
    pods: BoxStream<'static, watcher::Result<watcher::Event<SeenPod>>>,
    node: BoxStream<'static, watcher::Result<watcher::Event<Node>>>,
    /// The UIDs so far, until a list of the pods is complete.
    listing: Option<Vec<String>>,
    is_node_found: bool,
}

impl Watches {
    fn new(client: &Client, node_name: &str, page_size: Option<u32>) -> Self {
        let selecting = |field: &str| watcher::Config::default().fields(&format!("{field}={node_name}"));
        Self {
            pods: watcher(Api::all(client.clone()), watcher::Config { page_size, ..selecting("spec.nodeName") })
                .boxed(),
            node: watcher(Api::all(client.clone()), selecting("metadata.name")).boxed(),
            listing: Some(Vec::new()),
            is_node_found: false,
        }
    }

    async fn follow(&mut self, client: &Client, node_name: &str, feed: &Feed) -> Result<Infallible, Failure> {
        let mut is_resuming = self.listing.is_none();
        let ping_next = |is_resuming| Box::pin(ping(client, if is_resuming { RESUME_TIME } else { PING_INTERVAL }));
        let mut answer = ping_next(is_resuming);
        loop {
            tokio::select! {
                Some(change) = self.pods.next() => {
                    self.take_pod(change.map_err(|error| Failure::of_watch("pods", &error))?, feed).await;
                }
                Some(change) = self.node.next() => {
                    let change = change.map_err(|error| Failure::of_watch("the Node", &error))?;
                    let taken = self.take_node(change, node_name, feed).await;
                    taken.map_err(|problem| Failure { problem, can_resume: false })?;
                }
                answered = &mut answer => {
                    // Watches that have noticed nothing of an outage may be on connections that are dead.
                    let is_serving = answered.map_err(|it| Failure { can_resume: it.can_resume && is_resuming, ..it })?;
                    feed.health.heard(Source::Api);
                    if is_resuming && is_serving {
                        is_resuming = false;
                        if self.listing.is_none() {
                            report_connected(feed).await;
                        }
                    }
                    answer = ping_next(is_resuming);
                }
            }
        }
    }

    async fn take_pod(&mut self, change: watcher::Event<SeenPod>, feed: &Feed) {
        match change {
            watcher::Event::Init => self.listing = Some(Vec::new()),
            watcher::Event::InitApply(pod) => {
                self.listing.get_or_insert_default().extend(pod.uid());
                send_pod(pod, feed).await;
            }
            watcher::Event::InitDone => {
                feed.send(Event::PodsListed(self.listing.take().unwrap_or_default())).await;
                report_connected(feed).await;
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

    async fn take_node(&mut self, change: watcher::Event<Node>, name: &str, feed: &Feed) -> Result<(), String> {
        match change {
            watcher::Event::InitApply(node) | watcher::Event::Apply(node) => {
                self.is_node_found = true;
                feed.node_uid.send_replace(node.uid());
                let resources = read_node(&node).map_err(|error| format!("cannot read Node {name}: {error}"))?;
                feed.send(Event::NodeResources(resources)).await;
            }
            watcher::Event::InitDone if !self.is_node_found => return Err(format!("there is no Node named {name:?}")),
            watcher::Event::Delete(_) => drop(feed.node_uid.send_replace(None)),
            _ => {}
        }
        Ok(())
    }
}

async fn report_connected(feed: &Feed) {
    feed.send(Event::ApiConnected(true)).await;
    feed.health.up(Source::Api);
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

fn read_node(node: &Node) -> Result<NodeResources, numapod_podspec::Error> {
    let Capacity { allocatable, counting, .. } = Capacity::of_node(node)?;
    Ok(NodeResources { capacity: Resources::capacity_of(node)?, allocatable, counting })
}

/// False if the server answers that it cannot serve.
async fn ping(client: &Client, after: Duration) -> Result<bool, Failure> {
    tokio::time::sleep(after).await;
    Ok(minor_version(client).await?.err().is_none_or(|code| code < 500))
}

/// The inner error is the status code of a server that answers, and refuses.
async fn minor_version(client: &Client) -> Result<Result<String, u16>, Failure> {
    let failure = |problem, can_resume| Err(Failure { problem, can_resume });
    match tokio::time::timeout(PING_TIMEOUT, client.apiserver_version()).await {
        Ok(Ok(version)) => Ok(Ok(version.minor)),
        Ok(Err(kube::Error::Api(status))) => Ok(Err(status.code)),
        Ok(Err(error)) => failure(format!("cannot reach the API server: {}", with_causes(&error)), true),
        // Where packets are lost, a watch is never told that it has ended.
        Err(_) => failure(format!("the API server gave no answer in {} s", PING_TIMEOUT.as_secs()), false),
    }
}
