//! The choices that a pod makes among nodes and kinds of CPU. Annotations and the configuration use these names.

use serde::{Deserialize, Serialize};

/// How each exclusive container, and the pod pool, is divided among NUMA nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spread {
    #[default]
    Off,
    /// The fewest nodes, in parts that differ by at most one core.
    Even,
    /// Such parts of every node that has CPUs for it.
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CoreKind {
    #[default]
    Any,
    Fastest,
}

/// Which exclusive containers get `isolcpus` CPUs. A pool never does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IsolatedCpus {
    /// Those of one CPU, while there are any.
    #[default]
    Auto,
    Only,
    Never,
}
