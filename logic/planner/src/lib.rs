//! Chooses CPUs and memory nodes for pods, and says why.
//!
//! Pure: no I/O, clock or randomness, so the same calls give the same plan. [`Allocator`] keeps the
//! claims on one machine; [`check`] judges them without any of its logic. `docs/placement.md` gives
//! the rules and the method.

mod allocator;
mod batches;
mod bytes;
mod carve;
mod check;
mod decide;
mod demand;
mod driver;
mod explain;
mod geometry;
mod grow;
mod holding;
mod memory;
mod placement;
mod reason;
mod reserved;
mod search;
mod usage;

pub use allocator::Allocator;
pub use bytes::format_bytes_rounded;
// For the checker's own tests, which need placements that no allocator would make.
#[doc(hidden)]
pub use check::{Entry, check_placements};
pub use check::{Fault, Violation, check};
pub use demand::{Demand, Rank};
pub use driver::Change;
pub use placement::{Charge, Claim, Found, Page, Placement, State};
pub use reason::Reason;
pub use reserved::{default_reserved, node_pool, reserved_cpus};
pub use usage::{LargestFit, MemoryUsage, NodeUsage};
