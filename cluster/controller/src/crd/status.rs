//! What the controller has decided and is waiting for. This is its only memory: a new leader goes on from here.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::Size;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PolicyStatus {
    /// The generation of the policy that this status is about.
    pub observed_generation: i64,
    /// How many unfinished pods the selector matches.
    pub selected: usize,
    /// How many of them have a change that is not in force yet.
    pub resizing: usize,
    /// How many of them wait for a person.
    pub paused: usize,
    /// The latest decision or outcome, in one line.
    pub last_decision: String,
    /// Ready sums up the others: Supported, Conflict, Paused, DataValid, Blocked and HpaOverlap.
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
    /// One record for each pod, by name.
    pub pods: Vec<Record>,
}

fn conditions_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": ["type", "status", "reason", "message", "lastTransitionTime"],
            "properties": {
                "type": {"type": "string"},
                "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
                "reason": {"type": "string"},
                "message": {"type": "string"},
                "lastTransitionTime": {"type": "string", "format": "date-time"},
                "observedGeneration": {"type": "integer", "format": "int64"},
            },
        },
    })
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub name: String,
    pub uid: String,
    /// The pod's generation when it was last looked at. An older copy of the pod is not acted on.
    pub generation: i64,
    /// The size in the pod's spec at that time.
    pub size: Size,
    /// What the pod is doing or waiting for.
    pub state: State,
    /// The cause of the state, and the next step.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The latest change, or in Recommend mode the present recommendation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// Set while the pod waits for a person to resume it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// Since when the pod has waited for its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub queued_since: Option<Timestamp>,
    /// Resizes in a row that were withdrawn or refused.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schemars(range(max = 255))]
    pub failures: u8,
    /// The controller's own bookkeeping.
    /// Shrinks in a row that had to be grown back soon. Each doubles the wait before the next shrink.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schemars(range(max = 255))]
    pub reversals: u8,
    /// Sizes that the node can never hold. They are not sent again until the pod is resumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub infeasible: Vec<Size>,
}

impl Record {
    pub(crate) fn is_in_flight(&self) -> bool {
        self.change.as_ref().is_some_and(|change| change.outcome.is_in_flight())
    }

    pub(crate) fn has_open_change(&self) -> bool {
        self.change.as_ref().is_some_and(|change| change.outcome.is_open())
    }
}

fn is_zero(count: &u8) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum State {
    #[default]
    Steady,
    Recommended,
    Queued,
    Resizing,
    Verifying,
    Backoff,
    Blocked,
    Waiting,
    InvalidData,
    NotResizable,
    Unsupported,
    Conflict,
    Paused,
}

impl State {
    /// An event reason.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Steady => "Steady",
            Self::Recommended => "Recommended",
            Self::Queued => "Queued",
            Self::Resizing => "Resizing",
            Self::Verifying => "Verifying",
            Self::Backoff => "Backoff",
            Self::Blocked => "Blocked",
            Self::Waiting => "Waiting",
            Self::InvalidData => "InvalidData",
            Self::NotResizable => "NotResizable",
            Self::Unsupported => "Unsupported",
            Self::Conflict => "Conflict",
            Self::Paused => "Paused",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Change {
    pub action: Action,
    pub from: Size,
    pub to: Size,
    /// The readings or the event that led to the change.
    pub cause: String,
    pub outcome: Outcome,
    /// Why the change did not come about, in the words of whoever stopped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// When the change was decided.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub decided_at: Timestamp,
    /// When it reached its outcome.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub outcome_at: Timestamp,
    /// The controller's own bookkeeping.
    /// The restart count that the pod's containers may reach together: those before the change, and those it plans.
    #[serde(default)]
    pub restarts_allowed: u64,
    /// The controller's own bookkeeping.
    /// The pod's OOM kills before the change, if known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom_kills: Option<f64>,
    /// The controller's own bookkeeping.
    /// Guards that have been breached since before the change, and so say nothing against it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excused_guards: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Action {
    Resize,
    Withdraw,
    Rollback,
}

impl Action {
    /// Part of event reasons and metric labels.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Resize => "Resize",
            Self::Withdraw => "Withdraw",
            Self::Rollback => "Rollback",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Outcome {
    Recommended,
    // Recorded here, and perhaps not sent yet.
    Decided,
    // In the pod's spec, and not in force yet.
    Sent,
    // In force, and watched by the guards.
    Applied,
    Succeeded,
    // Not in force by the deadline.
    Expired,
    Infeasible,
    // The API server said no.
    Refused,
    Unsupported,
    // A guard, a restart or an OOM kill spoke against it.
    Failed,
    // The pod stopped being this policy's to change.
    Abandoned,
}

impl Outcome {
    /// Part of event reasons and metric labels.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Recommended => "Recommended",
            Self::Decided => "Decided",
            Self::Sent => "Sent",
            Self::Applied => "Applied",
            Self::Succeeded => "Succeeded",
            Self::Expired => "Expired",
            Self::Infeasible => "Infeasible",
            Self::Refused => "Refused",
            Self::Unsupported => "Unsupported",
            Self::Failed => "Failed",
            Self::Abandoned => "Abandoned",
        }
    }

    /// Whether the change takes one of the policy's `maxConcurrent` places.
    pub(crate) fn is_in_flight(self) -> bool {
        matches!(self, Self::Decided | Self::Sent)
    }

    pub(crate) fn is_open(self) -> bool {
        self.is_in_flight() || self == Self::Applied
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pause {
    pub reason: PauseReason,
    pub cause: String,
    /// The controller's own bookkeeping.
    /// The pod's resize.numapod.io/resume annotation when it was paused. Any other value resumes it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub resume_token: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum PauseReason {
    GuardBreached,
    Restarted,
    OomKilled,
    RetriesSpent,
    InvalidData,
    Edited,
    UndoFailed,
}

impl PauseReason {
    /// Opens the message of a Paused event.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::GuardBreached => "GuardBreached",
            Self::Restarted => "Restarted",
            Self::OomKilled => "OomKilled",
            Self::RetriesSpent => "RetriesSpent",
            Self::InvalidData => "InvalidData",
            Self::Edited => "Edited",
            Self::UndoFailed => "UndoFailed",
        }
    }
}
