//! Chooses CPUs and memory nodes for pods, and says why.
//!
//! Pure: no I/O, clock or randomness, so the same calls give the same plan. [`Allocator`] keeps the
//! claims on one machine; [`check`] judges them without any of its logic. `docs/placement.md` gives
//! the rules and the method.

mod allocator;
mod carve;
mod check;
mod decide;
mod demand;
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
pub use check::{Entry, Fault, Violation, check, check_placements};
pub use demand::{Demand, Rank};
pub use placement::{Charge, Claim, Found, Page, Placement, State};
pub use reason::Reason;
pub use reserved::default_reserved;
pub use usage::{LargestFit, MemoryUsage, NodeUsage};
