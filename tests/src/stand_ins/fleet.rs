//! Stand-ins as the nodes of a real API server. Each hears of its pods in a random order, as an agent does, publishes
//! at most once a second, and confirms the end of a pod that is deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use numapod_fleet::{HEARTBEAT, NodePlacement};
use numapod_podspec::PodFacts;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::StandIn;

/// The stand-ins have it, with the value `yes`. So must their pods, as a label and in their node selector.
pub(super) const LABEL: &str = "lab.test/stand-in";
const REQUESTS_AT_ONCE: usize = 16;

/// All that the nodes know.
#[derive(Default)]
pub struct Seen {
    pub nodes: BTreeMap<String, StandIn>,
    /// These nodes' agents do nothing, and say nothing.
    pub dead: BTreeSet<String>,
    /// By name, with the node that it is bound to.
    pub pods: BTreeMap<String, (PodFacts, Option<String>)>,
    /// Each pod that did not get its CPUs as its node heard of it, and that node.
    pub waited: Vec<(String, String)>,
    /// Each pod that was deleted from a node, and that node.
    pub deleted: Vec<(String, String)>,
    /// By node, the pods that have changed since its last turn.
    news: BTreeMap<String, Vec<PodFacts>>,
}

impl Seen {
    pub fn bound(&self) -> usize {
        self.pods.values().filter(|(_, node)| node.is_some()).count()
    }

    /// Whether every node has heard of all its pods.
    pub fn is_settled(&self) -> bool {
        self.news.is_empty()
    }

    fn note(&mut self, pod: &Pod, is_gone: bool) {
        let mut facts = PodFacts::read(pod).expect("the test's pods can be read");
        facts.terminating |= is_gone;
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        if let Some(node) = &node {
            self.news.entry(node.clone()).or_default().push(facts.clone());
        }
        if is_gone {
            self.deleted.extend(node.map(|node| (pod.name_any(), node)));
            self.pods.remove(&pod.name_any());
        } else {
            self.pods.insert(pod.name_any(), (facts, node));
        }
    }

    /// A node's turn. Gives the pods that have ended, unless nothing has changed.
    fn hear(&mut self, name: &str, rng: &mut fastrand::Rng) -> Option<Vec<String>> {
        let (mut news, node) = (self.news.remove(name)?, self.nodes.get_mut(name)?);
        rng.shuffle(&mut news);
        let ending = BTreeMap::from_iter(news.iter().filter(|pod| pod.terminating).map(|pod| (&pod.uid, &pod.name)));
        ending.keys().for_each(|uid| node.release(uid));
        for pod in news.iter().filter(|pod| !ending.contains_key(&pod.uid)) {
            if node.allocator.claim(&pod.uid).is_none() && !node.admit(pod) {
                self.waited.push((pod.name.clone(), name.into()));
            }
        }
        Some(ending.into_values().filter(|pod| self.pods.contains_key(*pod)).cloned().collect())
    }
}

/// Dropping it deletes its nodes and their pods.
pub struct Fleet {
    runtime: Runtime,
    client: Client,
    seen: Arc<Mutex<Seen>>,
}

fn lock(seen: &Mutex<Seen>) -> MutexGuard<'_, Seen> {
    seen.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Fleet {
    /// Its pods are those of the namespace `default`.
    pub fn start(kubeconfig: &Path, count: usize, machine: &str) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let client = runtime.block_on(async {
            let (file, options) = (Kubeconfig::read_from(kubeconfig)?, KubeConfigOptions::default());
            anyhow::Ok(Client::try_from(kube::Config::from_custom_kubeconfig(file, &options).await?)?)
        })?;
        let this = Self { runtime, client, seen: Arc::default() };
        let model = StandIn::new("", machine);
        for number in 0..count {
            let stand_in = StandIn { name: format!("stand-in-{number:03}"), ..model.clone() };
            let mut node: Node = serde_json::from_value(stand_in.node())?;
            node.labels_mut().insert(LABEL.into(), "yes".into());
            let node = this.runtime.block_on(Api::all(this.client.clone()).create(&PostParams::default(), &node))?;
            this.seen().nodes.insert(stand_in.name.clone(), stand_in);
            this.runtime.spawn(run_node(this.client.clone(), this.seen.clone(), node, number as u64));
        }
        this.runtime.spawn(follow_pods(this.client.clone(), this.seen.clone()));
        Ok(this)
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        lock(&self.seen)
    }

    pub fn create(&self, pods: impl IntoIterator<Item = Value>) -> Result<()> {
        let api = &Api::<Pod>::default_namespaced(self.client.clone());
        let create =
            async |pod| anyhow::Ok(api.create(&PostParams::default(), &serde_json::from_value(pod)?).await.map(drop)?);
        self.runtime.block_on(stream::iter(pods).map(Ok).try_for_each_concurrent(REQUESTS_AT_ONCE, create))
    }

    pub fn delete_pods(&self) -> Result<()> {
        let api = Api::<Pod>::default_namespaced(self.client.clone());
        self.runtime.block_on(api.delete_collection(&at_once(), &ListParams::default().labels(LABEL)))?;
        Ok(())
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        let (nodes, ours) = (Api::<Node>::all(self.client.clone()), ListParams::default().labels(LABEL));
        let deleted =
            self.delete_pods().and_then(|()| Ok(self.runtime.block_on(nodes.delete_collection(&at_once(), &ours))?));
        if let Err(error) = deleted {
            eprintln!("cannot delete the stand-ins: {error:#}");
        }
    }
}

fn at_once() -> DeleteParams {
    DeleteParams::default().grace_period(0)
}

async fn follow_pods(client: Client, seen: Arc<Mutex<Seen>>) {
    let events = watcher(Api::<Pod>::default_namespaced(client), watcher::Config::default().labels(LABEL));
    let mut events = pin!(events.default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => lock(&seen).note(&pod, false),
            Ok(watcher::Event::Delete(pod)) => lock(&seen).note(&pod, true),
            _ => {}
        }
    }
}

async fn run_node(client: Client, seen: Arc<Mutex<Seen>>, node: Node, seed: u64) {
    let (placements, pods) = (Api::<NodePlacement>::all(client.clone()), Api::<Pod>::default_namespaced(client));
    let (name, params, mut rng) = (node.name_any(), PostParams::default(), fastrand::Rng::with_seed(seed));
    let mut written = None::<Instant>;
    loop {
        tokio::time::sleep(Duration::from_millis(rng.u64(1000..2000))).await;
        if lock(&seen).dead.contains(&name) {
            continue;
        }
        let ended = lock(&seen).hear(&name, &mut rng);
        if ended.is_none() && written.is_some_and(|at| at.elapsed() < HEARTBEAT.unsigned_abs()) {
            continue;
        }
        // The scheduler hears that a pod is gone before its node says so.
        for pod in ended.unwrap_or_default() {
            while pods.delete(&pod, &at_once()).await.is_err() && lock(&seen).pods.contains_key(&pod) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        let status = lock(&seen).nodes[&name].status();
        let mut object = NodePlacement::new(&name, &node.uid().unwrap_or_default(), &status);
        let write = async {
            let Some(old) = placements.get_metadata_opt(&name).await? else {
                return placements.create(&params, &object).await;
            };
            object.metadata.resource_version = old.resource_version();
            placements.replace(&name, &params, &object).await
        };
        written = write.await.ok().map(|_| Instant::now());
    }
}
