//! Releases the node when numapod is removed, and at no other time.
//!
//! An upgrade, a drain, a changed node selector and a removal all end the agent with the same SIGTERM. Only a removal
//! deletes its DaemonSet or its namespace, so that is the sign. Lost rights or a silent API server are no sign.

use std::cell::RefCell;
use std::pin::pin;
use std::time::Duration;
use std::{fmt, future};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Client};
use numapod_service::events;
use tokio::time::{sleep, timeout};

use crate::handle::Handle;
use crate::inbox::{Inbox, Message};

/// The reason of the event, on the DaemonSet, by which an agent confirms that its node is released.
pub const NODE_RELEASED: &str = "NodeReleased";

/// How long after SIGTERM the news of a deletion may still come.
const NEWS_LIMIT: Duration = Duration::from_secs(3);
/// With the other waits, this stays within the pod's `terminationGracePeriodSeconds` of 60.
const RELEASE_LIMIT: Duration = Duration::from_secs(50);
const CALL_LIMIT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const CONFIRM_ATTEMPTS: u32 = 5;

#[derive(Clone, Debug)]
pub struct DaemonSetName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for DaemonSetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What is known of the DaemonSet. The strings are its UID.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Seen {
    /// Its absence proves nothing, as the name may be wrong.
    #[default]
    Never,
    Live(String),
    /// Deleted with `--cascade=orphan`, which is the way to replace a DaemonSet and keep its pods.
    Orphaning,
    Deleted(String),
}

impl Seen {
    /// `found` is `None` if there is no such DaemonSet.
    fn then(self, found: Option<&ObjectMeta>) -> Self {
        let uid = |found: &ObjectMeta| found.uid.clone().unwrap_or_default();
        match (self, found) {
            (Self::Deleted(uid), _) | (Self::Live(uid), None) => Self::Deleted(uid),
            (seen, None) => seen,
            (_, Some(found)) if found.deletion_timestamp.is_none() => Self::Live(uid(found)),
            (_, Some(found)) if found.finalizers.iter().flatten().any(|name| name == "orphan") => Self::Orphaning,
            (Self::Orphaning, Some(_)) => Self::Orphaning,
            (_, Some(found)) => Self::Deleted(uid(found)),
        }
    }
}

enum Deleted {
    DaemonSet {
        uid: String,
    },
    /// Kubernetes deletes a namespace's pods before its DaemonSets.
    Namespace,
}

pub(crate) struct Removal<'a> {
    pub client: Client,
    pub name: &'a DaemonSetName,
    pub handle: &'a Handle,
    pub inbox: &'a Inbox,
}

impl Removal<'_> {
    /// Ends when the agent may: at `stop`, or in a removal once the node is released or the time is up.
    pub(crate) async fn run(self, stop: impl Future<Output = ()>) {
        let stop = stop.shared();
        let Some(deleted) = self.deletion_before(stop.clone()).await else { return };
        tracing::info!(daemonset = %self.name, "numapod is being removed, so the node is released");
        let time_is_up = stop.clone().then(|()| sleep(RELEASE_LIMIT));
        tokio::select! {
            () = self.release(&deleted) => stop.await,
            () = time_is_up => tracing::error!("the release did not end in time: run `numapod release` on this node"),
        }
    }

    async fn deletion_before(&self, stop: impl Future<Output = ()>) -> Option<Deleted> {
        let seen = RefCell::default();
        let last_look = async {
            stop.await;
            let look = async {
                match self.look(&seen).await {
                    Ok(deleted) => deleted,
                    // Its rights may have gone with the DaemonSet. A watch that is open outlives them.
                    Err(_) => future::pending().await,
                }
            };
            let unknown = |_| tracing::warn!("cannot tell whether numapod is being removed, so nothing is released");
            timeout(NEWS_LIMIT, look).await.map_err(unknown).ok().flatten()
        };
        tokio::select! {
            deleted = self.watch(&seen) => Some(deleted),
            deleted = last_look => deleted,
        }
    }

    fn daemon_sets(&self) -> Api<PartialObjectMeta<DaemonSet>> {
        Api::namespaced(self.client.clone(), &self.name.namespace)
    }

    async fn watch(&self, seen: &RefCell<Seen>) -> Deleted {
        // RBAC can limit a watch to one name only through this selector.
        let config = watcher::Config::default().fields(&format!("metadata.name={}", self.name.name));
        let mut changes = pin!(watcher(self.daemon_sets(), config).default_backoff());
        let (mut listed, mut is_failing) = (None, false);
        while let Some(change) = changes.next().await {
            let was_failing = std::mem::replace(&mut is_failing, change.is_err());
            let deleted = match change {
                Ok(watcher::Event::Init) => {
                    (listed, is_failing) = (None, was_failing);
                    None
                }
                Ok(watcher::Event::InitApply(found)) => {
                    listed = Some(found.metadata);
                    None
                }
                Ok(watcher::Event::InitDone) => {
                    if listed.is_none() && *seen.borrow() == Seen::Never {
                        tracing::warn!("there is no DaemonSet {}, so a removal will not release this node", self.name);
                    }
                    note(seen, listed.as_ref())
                }
                Ok(watcher::Event::Apply(found)) => note(seen, Some(&found.metadata)),
                Ok(watcher::Event::Delete(last)) => note(seen, Some(&last.metadata)).or_else(|| note(seen, None)),
                Err(_) if was_failing => None,
                Err(error) => {
                    tracing::warn!("cannot watch DaemonSet {}, so a removal may be missed: {error}", self.name);
                    None
                }
            };
            if let Some(deleted) = deleted {
                return deleted;
            }
        }
        future::pending().await
    }

    /// Reads the server's latest state, since SIGTERM can overtake the watch.
    async fn look(&self, seen: &RefCell<Seen>) -> kube::Result<Option<Deleted>> {
        let found = self.daemon_sets().get_opt(&self.name.name).await?;
        if let Some(deleted) = note(seen, found.as_ref().map(|found| &found.metadata)) {
            return Ok(Some(deleted));
        }
        let namespaces = Api::<PartialObjectMeta<Namespace>>::all(self.client.clone());
        let namespace = namespaces.get_opt(&self.name.namespace).await?;
        Ok(namespace.and_then(|namespace| namespace.metadata.deletion_timestamp).map(|_| Deleted::Namespace))
    }

    async fn release(&self, deleted: &Deleted) {
        let _stopping = self.inbox.send(Message::Event(numapod_node::Event::Release)).await;
        let mut snapshots = self.handle.snapshots.clone();
        let _stopping = snapshots.wait_for(|snapshot| snapshot.cgroups_released).await.map(drop);
        self.handle.steering_released().await;
        while timeout(RETRY_PAUSE, snapshots.wait_for(|snapshot| snapshot.released)).await.is_err() {
            if self.has_lost_its_rights().await {
                return tracing::warn!(
                    "the cgroups are released; pods keep their conditions, as the agent's rights are gone"
                );
            }
        }
        if let Deleted::DaemonSet { uid } = deleted {
            self.confirm(uid).await;
        }
    }

    async fn has_lost_its_rights(&self) -> bool {
        timeout(CALL_LIMIT, self.daemon_sets().get(&self.name.name)).await.is_ok_and(|answer| is_refused(&answer))
    }

    /// Helm's uninstall hook waits for this event from every node.
    async fn confirm(&self, uid: &str) {
        let node = &self.handle.node_name;
        let event = || events::Event {
            regarding: ObjectReference {
                api_version: Some("apps/v1".into()),
                kind: Some("DaemonSet".into()),
                namespace: Some(self.name.namespace.clone()),
                name: Some(self.name.name.clone()),
                uid: Some(uid.into()),
                ..ObjectReference::default()
            },
            related: Some(ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Node".into()),
                name: Some(node.to_string()),
                ..ObjectReference::default()
            }),
            is_warning: false,
            reason: NODE_RELEASED.into(),
            message: format!("Nothing of numapod's is left on node {node}"),
        };
        for _ in 0..CONFIRM_ATTEMPTS {
            match timeout(CALL_LIMIT, events::publish(&self.client, "numapod", node, event())).await {
                // With its rights gone, no hook is waiting.
                Ok(answer) if answer.is_ok() || is_refused(&answer) => return,
                _ => sleep(RETRY_PAUSE).await,
            }
        }
        tracing::warn!("the node is released, but the API server took no event to say so");
    }
}

fn note(seen: &RefCell<Seen>, found: Option<&ObjectMeta>) -> Option<Deleted> {
    seen.replace(seen.take().then(found));
    match &*seen.borrow() {
        Seen::Deleted(uid) => Some(Deleted::DaemonSet { uid: uid.clone() }),
        _ => None,
    }
}

fn is_refused<T>(answer: &kube::Result<T>) -> bool {
    matches!(answer, Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn live(uid: &str) -> Option<ObjectMeta> {
        Some(ObjectMeta { uid: Some(uid.into()), ..ObjectMeta::default() })
    }

    fn deleting(finalizer: &str) -> Option<ObjectMeta> {
        let deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        Some(ObjectMeta { deletion_timestamp, finalizers: Some(vec![finalizer.into()]), ..live("a")? })
    }

    fn after(sightings: &[Option<ObjectMeta>]) -> Seen {
        sightings.iter().fold(Seen::Never, |seen, found| seen.then(found.as_ref()))
    }

    #[test]
    fn a_deletion_counts_in_the_background_and_in_the_foreground() {
        assert_eq!(after(&[live("a"), None, live("b")]), Seen::Deleted("a".into()));
        assert_eq!(after(&[deleting("foregroundDeletion")]), Seen::Deleted("a".into()));
    }

    #[test]
    fn a_wrong_name_a_successor_and_an_orphaning_deletion_do_not() {
        assert_eq!(after(&[None, None]), Seen::Never);
        assert_eq!(after(&[live("a"), live("b")]), Seen::Live("b".into()));
        assert_eq!(after(&[live("a"), deleting("orphan"), deleting("other"), None]), Seen::Orphaning);
        assert_eq!(after(&[deleting("orphan"), None, live("b"), None]), Seen::Deleted("b".into()));
    }
}
