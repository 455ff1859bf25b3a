//! What the operator decides for a node.

use numapod_podspec::Rules;
use numapod_topology::CpuSet;
use serde::{Deserialize, Serialize};

/// How far numapod may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Places pods and repairs drift.
    Enforce,
    /// Writes nothing.
    Audit,
    /// Undoes all that numapod ever set, then audits.
    Release,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Audit => "audit",
            Self::Release => "release",
        }
    }
}

/// What becomes of the CPU quota of exclusive containers and their pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quota {
    #[default]
    Lift,
    Keep,
}

/// What keeps others off a pod set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    /// The cpusets of the other pods.
    #[default]
    Cpuset,
    /// Those, and a cpuset partition, which also holds against host processes.
    Partition,
}

/// Which pods have their limits repaired. The others are only audited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Repair {
    /// Those that have exclusive CPUs, from numapod or the kubelet.
    #[default]
    Placed,
    /// Every pod outside `namespaces.exclude`.
    All,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    /// `None` follows what the kubelet keeps back from pods.
    pub reserved_cpus: Option<CpuSet>,
    /// Whether every pod is kept off the reserved CPUs.
    pub strict_reservation: bool,
    pub rules: Rules,
    pub quota: Quota,
    pub reclaim: bool,
    pub isolation: Isolation,
    pub repair: Repair,
    /// The UID of the pod that the agent runs in, if it runs in one.
    pub own_pod: Option<String>,
}

impl Settings {
    pub(crate) fn is_own_pod(&self, uid: &str) -> bool {
        self.own_pod.as_deref() == Some(uid)
    }
}
