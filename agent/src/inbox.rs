//! What the sources send to the owner of the node.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use numapod_cgroupv2::Change;
use numapod_node::{Admission, Event, RuntimeContainer, Snapshot};
use tokio::sync::{mpsc, oneshot};

/// A full inbox holds the sources back. None of them can harm a pod by waiting.
pub(crate) const CAPACITY: usize = 256;

/// A container that has been held this long has no time left for a slow systemd.
const URGENT_AFTER: Duration = Duration::from_millis(300);

pub(crate) type Inbox = mpsc::Sender<Message>;

/// Since when the runtime has been waiting for the agent, if it is. It makes one call at a time.
#[derive(Clone, Default)]
pub(crate) struct Urgency(Arc<Mutex<Option<Instant>>>);

impl Urgency {
    /// Counts the runtime as waiting until `wait` ends or is dropped.
    pub(crate) async fn during<T>(&self, wait: impl Future<Output = T>) -> T {
        struct Waiting<'a>(&'a Urgency);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.set(None);
            }
        }
        self.set(Some(Instant::now()));
        let _waiting = Waiting(self);
        wait.await
    }

    fn set(&self, since: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = since;
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|since| since.elapsed() >= URGENT_AFTER)
    }
}

pub(crate) enum Message {
    Event(Event),
    Cgroups(Vec<Change>),
    /// Every running container, when the runtime connects.
    Synchronized(Vec<RuntimeContainer>),
    Hook(Hook),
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
