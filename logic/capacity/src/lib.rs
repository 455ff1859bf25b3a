//! A cluster's capacity, its pending resizes, and who could be preempted for them. No I/O and no clock.
//!
//! The caller adds nodes, budgets and pods to an [`Inventory`]. A [`Report`] or an audit of [`Priorities`] is made
//! from that.

mod budgets;
mod inventory;
mod preemption;
mod priorities;
mod report;
mod resizes;
mod slim_pod;
mod text;

pub use budgets::Budgets;
pub use inventory::Inventory;
pub use preemption::{Outcome, Preemption, Victim};
pub use priorities::{ClassReport, Evictable, Priorities};
pub use report::{LostCpusReport, NodeReport, Pending, Report, Sums, UnplacedReport};
pub use resizes::{Clock, Placement, Progress, ResizeReport};
pub use slim_pod::SlimPod;
pub use text::{amount, amounts};
