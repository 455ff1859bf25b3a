//! numapod's own condition on a pod.

use numapod_topology::CpuSet;
use serde::{Deserialize, Serialize};

/// The type of numapod's pod condition.
pub const CONDITION: &str = "numapod.io/Placed";

/// The message is the only memory of the loss that outlives an agent, so this text must not change.
const LOST_CPUS: &str = "It lost its exclusive CPUs: ";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ConditionReason {
    Placed,
    Waiting,
    Short,
    NotEligible,
    /// numapod has let go of the node.
    Released,
}

impl ConditionReason {
    pub const ALL: [Self; 5] = [Self::Placed, Self::Waiting, Self::Short, Self::NotEligible, Self::Released];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Placed => "Placed",
            Self::Waiting => "Waiting",
            Self::Short => "Short",
            Self::NotEligible => "NotEligible",
            Self::Released => "Released",
        }
    }
}

/// The content of [`CONDITION`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlacedCondition {
    /// Its status. On a pod that gates on the condition it stays true once it was, whatever the reason.
    pub is_true: bool,
    pub reason: ConditionReason,
    pub message: String,
}

impl PlacedCondition {
    /// For a pod that had exclusive CPUs, and is no longer eligible.
    pub fn lost_cpus(cause: &str, is_true: bool) -> Self {
        Self { is_true, reason: ConditionReason::NotEligible, message: format!("{LOST_CPUS}{cause}") }
    }

    /// The CPUs of a placed or short pod, with which the message begins: `CPUs 2-5 on NUMA node 0`.
    pub fn cpus(&self) -> Option<CpuSet> {
        self.message.strip_prefix("CPUs ")?.split_once(" on ")?.0.parse().ok()
    }

    pub fn is_lost_cpus(&self) -> bool {
        self.reason == ConditionReason::NotEligible && self.message.starts_with(LOST_CPUS)
    }
}
