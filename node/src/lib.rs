//! The node as a state machine: events in; cgroup writes, effects and findings out.

mod settings;
mod snapshot;

pub use settings::{Isolation, Mode, Quota, Settings};
pub use snapshot::{
    Allocation, Counters, DurationHistogram, Finding, FindingKind, KubeletPolicy, PodReport, PreemptionCause,
    ResizeOutcome, Snapshot,
};
