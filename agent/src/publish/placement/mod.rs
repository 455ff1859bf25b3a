//! Keeps this node's `NodePlacement` up to date. Nothing else in the agent depends on that.

mod content;

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::core::Request;
use kube::{Client, Resource};
use numapod_fleet::{HEARTBEAT, HOW_TO_TURN_ON, NodePlacement, Packed, Status};
use numapod_node::Mode;
use numapod_podspec::Rules;
use numapod_service::request::{self, within};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::content::content;
pub use self::content::{NodeReport, PodDetails};
use crate::handle::Handle;
use crate::sources::back_off;

const LEAST_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Publisher {
    client: Client,
    handle: Handle,
    rules: Rules,
    node_uid: watch::Receiver<Option<String>>,
    resource_version: Option<String>,
    /// What was last sent, whether or not it arrived.
    sent: Option<Status>,
    has_written: bool,
}

impl Publisher {
    pub(crate) fn new(client: Client, handle: Handle, rules: Rules, node_uid: watch::Receiver<Option<String>>) -> Self {
        Self { client, handle, rules, node_uid, resource_version: None, sent: None, has_written: false }
    }

    pub(crate) async fn run(&mut self) -> Infallible {
        let mut snapshots = self.handle.snapshots.clone();
        let (mut written, mut failures, mut due) = (None, 0, Instant::now());
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let (handle, rules) = (self.handle.clone(), self.rules.clone());
            let uid = self.node_uid.borrow().clone();
            let unless = written.filter(|_| Instant::now() < due);
            // This takes milliseconds, and the runtime's thread answers NRI.
            let prepare = move || pack(content(&snapshot, &handle, &rules)?, uid.as_deref()?, unless);
            if let Ok(Some((status, digest))) = tokio::task::spawn_blocking(prepare).await {
                if let Err(error) = self.write(status).await {
                    log_failure(&error, failures == 0);
                    (written, failures) = (None, failures + 1);
                    sleep(LEAST_INTERVAL).await;
                    back_off(failures, HEARTBEAT.unsigned_abs()).await;
                    continue;
                }
                (written, failures, due) = (Some(digest), 0, Instant::now() + HEARTBEAT.unsigned_abs());
                sleep(LEAST_INTERVAL).await;
            }
            let until = due.max(Instant::now() + LEAST_INTERVAL);
            if let Ok(Err(_owner_has_ended)) = timeout_at(until, snapshots.changed()).await {
                return std::future::pending().await;
            }
        }
    }

    /// Takes the node out of the scheduler's choice at once. Otherwise that happens when the heartbeat is stale.
    /// A node that is released is to have no agent, so its object goes.
    pub(crate) async fn stop(&mut self) {
        let Some(last) = self.sent.take() else { return };
        if self.handle.snapshot().mode == Mode::Release {
            let request = collection().delete(&self.handle.node_name, &Default::default());
            let _at_best = timeout(LAST_WRITE_TIMEOUT, self.send(request)).await;
        } else if self.has_written {
            let _at_best = timeout(LAST_WRITE_TIMEOUT, self.write(Status { stopped: true, ..last })).await;
        }
    }

    async fn write(&mut self, mut status: Status) -> Result<(), request::Error> {
        status.heartbeat = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        let uid = self.node_uid.borrow().clone().unwrap_or_default();
        let mut object = NodePlacement::new(&self.handle.node_name, &uid, &status);
        self.sent = Some(status);
        let collection = collection();
        let (name, params) = (&*self.handle.node_name, PostParams::default());
        object.metadata.resource_version = match self.resource_version.take() {
            Some(known) => Some(known),
            None => match self.send(collection.get(name, &Default::default())).await {
                Err(error) if error.code() == Some(404) => None,
                found => found?,
            },
        };
        let body = serde_json::to_vec(&object).map_err(kube::Error::SerdeError)?;
        let request = match object.metadata.resource_version {
            Some(_) => collection.replace(name, &params, body),
            None => collection.create(&params, body),
        };
        (self.resource_version, self.has_written) = (self.send(request).await?, true);
        Ok(())
    }

    /// Gives the object's resource version. The rest of the reply is not worth parsing.
    async fn send(
        &self,
        request: Result<hyper::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Option<String>, request::Error> {
        #[derive(Deserialize)]
        struct Reply {
            metadata: ObjectMeta,
        }
        let request = request.map_err(kube::Error::BuildRequest)?;
        Ok(within(TIMEOUT, self.client.request::<Reply>(request)).await?.metadata.resource_version)
    }
}

fn collection() -> Request {
    Request::new(NodePlacement::url_path(&(), None))
}

/// The whole status and its digest, `unless` that is the digest.
fn pack((mut status, report): (Status, NodeReport), node_uid: &str, unless: Option<u64>) -> Option<(Status, u64)> {
    let report = serde_json::to_vec(&report).ok()?;
    // The kernel's free memory moves all the time, so it only rides along. Free hugepages move with pods.
    let free_memory = status.claims.free_memory.clone();
    status.claims.free_memory.values_mut().for_each(|free| free.bytes = 0);
    let mut hasher = DefaultHasher::new();
    (node_uid, serde_json::to_vec(&status).ok()?, &report).hash(&mut hasher);
    let digest = Some(hasher.finish()).filter(|&digest| Some(digest) != unless)?;
    (status.claims.free_memory, status.report) = (free_memory, Packed::of_json(&report).ok()?);
    Some((status, digest))
}

fn log_failure(error: &request::Error, is_first: bool) {
    match error.code() {
        _ if !is_first => {}
        Some(404) => {
            tracing::info!("no NodePlacement is published, as the cluster lacks the resource: {HOW_TO_TURN_ON}")
        }
        _ => tracing::warn!("cannot write this node's NodePlacement, and will try again: {error}"),
    }
}
