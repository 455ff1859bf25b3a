//! What a pod is doing or waiting for, and why. Each step works it out once, and stores it as the record's state.

use crate::crd::State;

pub(crate) const NO_POD_LEVEL_RESIZE: &str = "this cluster cannot resize pods that have spec.resources: that needs \
    Kubernetes 1.36, or 1.35 with the feature gate InPlacePodLevelResourcesVerticalScaling";
pub(crate) const NO_LOWER_MEMORY_LIMIT: &str =
    "this cluster cannot lower a memory limit in place: that needs Kubernetes 1.34, or resizePolicy: RestartContainer";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Steady,
    Recommended,
    Queued(String),
    Resizing(String),
    Verifying,
    Backoff(String),
    Blocked(String),
    Waiting(String),
    InvalidData(String),
    NotResizable(String),
    Unsupported(&'static str),
    Conflict(String),
    Paused,
}

impl Phase {
    /// With its cause, or an empty one.
    pub(super) fn state(&self) -> (State, &str) {
        match self {
            Self::Steady => (State::Steady, ""),
            Self::Recommended => (State::Recommended, ""),
            Self::Queued(cause) => (State::Queued, cause),
            Self::Resizing(cause) => (State::Resizing, cause),
            Self::Verifying => (State::Verifying, ""),
            Self::Backoff(cause) => (State::Backoff, cause),
            Self::Blocked(cause) => (State::Blocked, cause),
            Self::Waiting(cause) => (State::Waiting, cause),
            Self::InvalidData(cause) => (State::InvalidData, cause),
            Self::NotResizable(cause) => (State::NotResizable, cause),
            Self::Unsupported(cause) => (State::Unsupported, cause),
            Self::Conflict(cause) => (State::Conflict, cause),
            Self::Paused => (State::Paused, ""),
        }
    }

    /// Whether entering it deserves a warning event.
    pub(super) fn is_trouble(&self) -> bool {
        matches!(
            self,
            Self::Blocked(_) | Self::Conflict(_) | Self::InvalidData(_) | Self::NotResizable(_) | Self::Unsupported(_)
        )
    }
}
