//! The node as a state machine: events in; cgroup writes, effects and findings out. It does no I/O and reads no clock.
//!
//! One cycle goes `observe` (record events), `allocate` (claims, first rebuilt by `adopt`), `promise` (the wanted
//! value of every file), `review` (how the kernel differs) and `order` (the writes).

mod adopt;
mod allocate;
mod cgroup;
mod clock;
mod condition;
mod deviation;
mod early;
mod event;
mod exposure;
mod findings;
mod kubelet;
mod limits;
mod node;
mod observe;
mod order;
mod pod;
mod promise;
mod reclaim;
mod repair;
mod report;
mod resize;
mod review;
mod settings;
mod snapshot;

pub use event::{Effect, Event, Phase, PodRef, Probe, RuntimeContainer, Severity, Write, WriteOutcome};
pub use kubelet::{Assignment, ContainerAssignment, KubeletReport};
pub use node::{Admission, Node, NodeResources};
pub use settings::{Isolation, Mode, Quota, Repair, Settings};
pub use snapshot::{
    Allocation, Counters, DurationHistogram, Finding, FindingKind, KubeletPolicy, PodReport, PreemptionCause,
    ResizeOutcome, Snapshot,
};
