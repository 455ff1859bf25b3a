//! The kubelet's answers to a resize that is not in force yet.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PendingReason {
    /// The node has no room now. The kubelet tries again.
    Deferred,
    /// The kubelet will never accept it.
    Infeasible,
    /// Accepted, and not yet in force.
    InProgress,
    /// The kubelet has not answered the latest spec.
    Unobserved,
}

impl PendingReason {
    pub const ALL: [Self; 4] = [Self::Deferred, Self::Infeasible, Self::InProgress, Self::Unobserved];

    /// The metric label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deferred => "deferred",
            Self::Infeasible => "infeasible",
            Self::InProgress => "in_progress",
            Self::Unobserved => "unobserved",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PendingResize {
    pub reason: PendingReason,
    /// Known only where the kubelet has set a condition.
    pub since: Option<Timestamp>,
    /// The kubelet's words.
    pub message: String,
    /// The kubelet's last attempt to apply it ended in an error.
    pub failed: bool,
}

/// The kubelet's two conditions. Both are present when a newer resize waits behind one that is being applied.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResizeConditions {
    /// `PodResizePending`: Deferred or Infeasible.
    pub pending: Option<PendingResize>,
    /// `PodResizeInProgress`.
    pub in_progress: Option<PendingResize>,
}
