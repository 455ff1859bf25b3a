//! What else runs on exclusive CPUs. [`watching`] names it, and [`steering`] moves what can be moved.
//!
//! No path is built in: every root is an argument.

mod affinity;
mod counts;
pub mod mask;
mod record;
#[cfg(feature = "scripted")]
pub mod scripted;
pub mod steering;
mod totals;
pub mod watching;

pub use counts::InterruptCounts;
pub use record::FILE_NAME as RECORD_FILE_NAME;
pub use totals::InterruptTotals;
