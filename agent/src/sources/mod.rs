//! The tasks that tell the owner what is so. Each reconnects for as long as the agent runs, and then misses
//! nothing: it resumes where it was, or starts from a full listing.

pub(crate) mod cluster;
pub(crate) mod dra;
pub(crate) mod kubelet;
pub(crate) mod runtime;
mod seen_pod;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::watch;

use crate::health::Health;
use crate::inbox::{CallsInFlight, Inbox, Message};

const FIRST_RETRY: Duration = Duration::from_millis(250);

/// A source's way to the owner, and to the agent's health.
#[derive(Clone)]
pub(crate) struct Feed {
    pub inbox: Inbox,
    pub health: Health,
    /// Set once a hook is in the inbox, so that the owner breaks off a long list of writes.
    pub has_hook: Arc<AtomicBool>,
    pub calls_in_flight: CallsInFlight,
    /// `None` while there is no Node.
    pub node_uid: watch::Sender<Option<String>>,
}

impl Feed {
    async fn send(&self, event: numapod_node::Event) {
        let _stopping = self.inbox.send(Message::Event(event)).await;
    }
}

/// Waits longer after each of `failures` in a row. The jitter keeps a cluster's agents from returning all at once.
pub(crate) async fn back_off(failures: u32, longest: Duration) {
    // The jitter adds up to as much again.
    let waits = ExponentialBuilder::new().with_min_delay(FIRST_RETRY / 2).with_max_delay(longest / 2).with_jitter();
    let wait = waits.without_max_times().build().nth(failures.min(16) as usize);
    tokio::time::sleep(wait.unwrap_or(longest)).await;
}

/// An error with its causes, which is where transport errors keep what happened.
fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
