//! Chooses CPUs and memory nodes for pods, and says why.
//!
//! Pure: no I/O, clock or randomness, so the same calls give the same plan. [`Allocator`] keeps the
//! claims on one machine, and changes reach it through [`Allocator::apply`]; [`check`] judges them
//! without any of its logic. `docs/placement.md` gives the rules and the method.

mod allocator;
mod batches;
mod bytes;
mod check;
mod choices;
mod decide;
mod demand;
mod devices;
mod distribute;
mod draft;
mod driver;
mod explain;
mod foresee;
mod geometry;
mod grow;
mod keep;
mod memory;
mod outlook;
mod page;
mod pick;
mod placement;
mod queue;
mod reason;
mod reserved;
mod search;
mod spread;
mod take;
mod usage;

pub use allocator::{Allocator, InvalidClaim};
pub use bytes::format_bytes_rounded;
pub use check::{Fault, Violation, check};
pub use choices::{CoreKind, IsolatedCpus, Spread};
pub use demand::{Demand, Rank};
pub use devices::{DeviceCounts, Devices};
pub use driver::Change;
pub use foresee::DeviceRequest;
pub use outlook::{Fit, Outlook};
pub use page::Page;
pub use placement::{Charge, Claim, Found, Placement, State};
pub use reason::Reason;
pub use reserved::reserved_cpus;
pub use usage::{LargestFit, MemoryUsage, NodeUsage};
