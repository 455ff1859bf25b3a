//! What the agent decides, as a pipeline: events in; cgroup writes, effects and findings out. It does no I/O and reads
//! no clock.
//!
//! Start with `cycle`, which calls the six stages in their order: `observed`, `claims`, `desired`, `diff`, `order` and
//! `report`. A stage borrows what the earlier ones returned, and imports none of the later ones.

mod awaited;
mod claims;
mod clock;
mod cpusets;
mod cycle;
mod desired;
mod diff;
mod effect;
mod event;
#[cfg(test)]
mod fixture;
mod history;
mod observed;
mod order;
mod preview;
mod report;
mod settings;
mod snapshot;

pub use cycle::Node;
pub use effect::{Action, Admission, Assigned, Effect, PodRef, Probe, Severity, Write};
pub use event::{
    AllocatedDevice, Answer, Assignment, ContainerAssignment, DeviceId, Event, KubeletReport, NodeResources, Phase,
    RuntimeContainer, RuntimeResources, WriteOutcome,
};
pub use settings::{Isolation, Mode, Quota, Repair, Settings};
pub use snapshot::{
    Allocation, ContainerPreview, Counters, DurationHistogram, Finding, FindingKind, KubeletPolicy, PodPreview,
    PodReport, PreemptionCause, RepairPreview, ResizeOutcome, Snapshot,
};
