//! What the sources send to the owner of the node.

use std::sync::Arc;

use numapod_cgroupv2::{CgroupId, Change};
use numapod_node::{Admission, Answer, Event, RuntimeContainer, Snapshot};
use tokio::sync::{RwLock, RwLockReadGuard, mpsc, oneshot};

/// A full inbox holds the sources back. None of them can harm a pod by waiting.
pub(crate) const CAPACITY: usize = 256;

pub(crate) type Inbox = mpsc::Sender<Message>;

/// The calls to systemd that have yet to put back the files which they made it reset.
#[derive(Clone, Default)]
pub(crate) struct CallsInFlight(Arc<RwLock<()>>);

impl CallsInFlight {
    pub(crate) async fn begin(&self) -> RwLockReadGuard<'_, ()> {
        self.0.read().await
    }

    /// Waits until there are none, and lets no other begin.
    pub(crate) async fn finish(&self) {
        std::mem::forget(self.0.write().await);
    }
}

pub(crate) enum Message {
    Event(Event),
    Cgroups(Vec<Change>),
    /// Every running container, when the runtime connects.
    Synchronized(Vec<RuntimeContainer>),
    Hook(Hook),
    /// A container's folder for `/run/numapod` has been made: the pod's UID, and the container's name.
    Exposed(Arc<str>, String),
    /// A call to systemd has ended.
    Answered(CgroupId, Answer),
    Audit(oneshot::Sender<Arc<Snapshot>>),
}

/// The runtime holds a container until this is answered, or the sender gives up.
pub(crate) struct Hook {
    pub pod_uid: Arc<str>,
    pub container: Option<RuntimeContainer>,
    /// Keep the answer back while it is [`Admission::Undecided`].
    pub awaits_decision: bool,
    /// Sent once the pod's cgroups are written.
    pub reply: oneshot::Sender<Admission>,
}
