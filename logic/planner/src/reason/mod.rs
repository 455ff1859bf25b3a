//! Why a pod is where it is. Deciding records only numbers; [`text`] puts them into words when asked.

mod text;

use numapod_topology::{NodeId, NodeSet};

use crate::choices::{CoreKind, IsolatedCpus, Spread};
use crate::page::Page;

/// Displays as one line, which stays the same until the claim is decided again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reason {
    pub(crate) summary: Summary,
    /// One for each domain, as they stood at the last search.
    pub(crate) notes: Vec<Note>,
    pub(crate) choices: Choices,
}

/// What the pod and the node chose, which the line names where that is not the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Choices {
    pub spread: Spread,
    pub core_kind: CoreKind,
    pub isolated_cpus: IsolatedCpus,
    pub is_strict_reservation: bool,
}

impl Reason {
    pub(crate) fn is_untried(&self) -> bool {
        matches!(self.summary, Summary::Owed { cause: Cause::NotTriedYet, .. })
    }

    /// Whether the pod might have fitted with less memory.
    pub(crate) fn blames_memory(&self) -> bool {
        match self.summary {
            Summary::Owed { cause: Cause::Memory { .. }, .. } => true,
            Summary::Owed {
                cause: Cause::SingleNode { .. } | Cause::OwnNodeFull { .. } | Cause::Uneven { .. },
                ..
            } => self.notes.iter().any(|note| matches!(note.verdict, Verdict::TooLittleMemory { .. })),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Summary {
    #[default]
    NeedsNothing,
    Placed {
        cpus: u32,
        nodes: NodeSet,
        history: History,
        memory: MemoryRemark,
    },
    /// `has` is zero for a waiting pod.
    Owed {
        has: u32,
        asked: u32,
        cause: Cause,
    },
}

/// How a pod came by its CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum History {
    Chosen(Rule),
    Resized { from: u32 },
    Adopted,
    Mended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MemoryRemark {
    Local,
    Elsewhere(NodeSet),
    Spilled(NodeSet),
    Unplanned { page: Page, bytes: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Devices,
    OwnDevices,
    KubeletMemory,
    HomeIsFull,
    OnlyNode,
    FewestNodes,
    EqualParts,
    EveryNode,
    Nearest,
    WholeCores,
    FewestL3,
    CoreKind,
    FreeDevices,
    TightestFit,
    LowestId,
}

/// Why a pod lacks CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    EmptyPool {
        budget: u32,
    },
    OverBudget {
        budget: u32,
        exclusive: u32,
    },
    TooLarge {
        asked: u32,
        most: u32,
    },
    TooFewIsolated {
        asked: u32,
        most: u32,
    },
    SpreadOnSingleNode,
    /// No container means the pod pool. `kept` is the most that it has on one node.
    Uneven {
        spread: Spread,
        container: Option<String>,
        cpus: u32,
        kept: u32,
    },
    NeverWhole {
        container: String,
        cpus: u32,
        widths: Vec<u32>,
    },
    Isolated {
        container: String,
    },
    Cpus {
        lacking: u32,
        free: u32,
    },
    WholeCores {
        lacking: u32,
        free: u32,
    },
    Memory {
        page: Page,
        bytes: u64,
    },
    SingleNode {
        cpus: u32,
        memory: Vec<(Page, u64)>,
        largest: u32,
    },
    OwnNodeFull {
        lacking: u32,
        nodes: NodeSet,
        free: u32,
        whole: bool,
    },
    NotTriedYet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    /// `None` for the CPUs in no node.
    pub node: Option<NodeId>,
    pub free: u32,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Chosen,
    Lost(Rule),
    NoCpus,
    AwayFromHome,
    NotANode,
    NotOwn,
    TooFewCpus { needed: u32 },
    TooLittleMemory { page: Page, room: u64, needed: u64 },
    NoWholeCores,
}
