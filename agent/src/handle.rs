//! What the publishing side may ask of the running agent. Nothing here can block the task that owns the node.

use std::sync::Arc;
use std::time::{Duration, Instant};

use numapod_cgroupv2::Tree;
use numapod_node::Snapshot;
use numapod_podresources_proto as podresources;
use tokio::sync::{mpsc, oneshot, watch};

use crate::health::Health;
use crate::interrupts::Interrupts;
use crate::steering::Steering;

/// The owner wakes at least every 2 s, so a longer silence than this means that it hangs.
const LIVENESS_LIMIT: Duration = Duration::from_secs(60);
const CHECK_TIMEOUT: Duration = Duration::from_secs(4);
const AUDIT_TIMEOUT: Duration = Duration::from_secs(20);

/// The kubelet's latest PodResources answers, unchanged.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KubeletAnswer {
    pub list: podresources::ListPodResourcesResponse,
    pub allocatable: podresources::AllocatableResourcesResponse,
}

#[derive(Clone)]
pub(crate) struct Handle {
    pub node_name: Arc<str>,
    /// A receiver holds only the latest, so a slow reader costs nothing.
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    /// `None` until the kubelet has answered, and while it is unreachable.
    pub kubelet: watch::Receiver<Option<Arc<KubeletAnswer>>>,
    /// For usage figures; `None` until the kubelet's cgroups exist. Its reads block.
    pub cgroups: watch::Receiver<Option<Tree>>,
    pub interrupts: Interrupts,
    /// The snapshots have its problems among their warnings, and are `released` only once it has ended.
    pub steering: watch::Receiver<Steering>,
    pub health: Health,
    pub heartbeat: watch::Receiver<Instant>,
    pub audits: mpsc::Sender<oneshot::Sender<Arc<Snapshot>>>,
}

impl Handle {
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Waits the few seconds that it takes to tell drift from a resize, so that an answer is no false all-clear.
    pub(crate) async fn finish_checks(&self) {
        let mut snapshots = self.snapshots.clone();
        let _in_time = tokio::time::timeout(CHECK_TIMEOUT, snapshots.wait_for(|snapshot| !snapshot.is_checking)).await;
    }

    /// A snapshot taken after a fresh read of every cgroup; `None` if the agent is too busy to give one.
    pub(crate) async fn audit(&self) -> Option<Arc<Snapshot>> {
        let (reply, answer) = oneshot::channel();
        self.audits.try_send(reply).ok()?;
        let snapshot = tokio::time::timeout(AUDIT_TIMEOUT, answer).await.ok()?.ok()?;
        Some(self.steering.borrow().add_to(snapshot))
    }

    /// Waits until every steered mask is put back. The caller bounds the wait.
    pub(crate) async fn steering_released(&self) {
        let _stopping = self.steering.clone().wait_for(|steering| !steering.is_in_force).await.map(drop);
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.heartbeat.borrow().elapsed() < LIVENESS_LIMIT
    }

    /// Ready once placements are adopted. A source that is lost later degrades the agent but leaves it ready.
    pub(crate) fn is_ready(&self) -> bool {
        self.is_alive() && self.snapshots.borrow().allocation.is_some()
    }
}
