//! Stage 4. Compares the kernel with the desired values, and decides which differences are written and which reported.
//!
//! Placing, repairing and releasing are one thing here. They differ only in what is said afterwards. `cpusets` and
//! `limits` name the files that differ, `retry` keeps their history, and `verdict` says what is done about each.

mod change;
mod compare;
mod cpusets;
mod findings;
mod limits;
mod record;
mod retry;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use change::{Change, Diff};
pub(crate) use compare::diff;
pub(crate) use findings::{finding, shown};
