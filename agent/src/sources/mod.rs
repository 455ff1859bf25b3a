//! The tasks that tell the owner what is so. Each reconnects for as long as the agent runs, and starts from a full
//! listing when it does.

pub(crate) mod cluster;
pub(crate) mod kubelet;
pub(crate) mod runtime;
mod seen_pod;

use std::time::Duration;

use crate::health::Health;
use crate::inbox::{Inbox, Message, Urgency};

const FIRST_RETRY: Duration = Duration::from_millis(250);

/// A source's way to the owner, and to the agent's health.
#[derive(Clone)]
pub(crate) struct Feed {
    pub inbox: Inbox,
    pub health: Health,
    pub urgency: Urgency,
}

impl Feed {
    async fn send(&self, event: numapod_node::Event) {
        let _stopping = self.inbox.send(Message::Event(event)).await;
    }
}

/// Waits longer after each of `failures` in a row. The jitter keeps a cluster's agents from returning all at once.
async fn back_off(failures: u32, longest: Duration) {
    let wait = FIRST_RETRY.saturating_mul(1 << failures.min(16)).min(longest);
    tokio::time::sleep(wait.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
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
