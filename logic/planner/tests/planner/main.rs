//! The planner through its public interface.

#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod adoption;
mod choice;
mod churn;
mod driver;
mod exactness;
mod memory;
mod oracle;
mod outlook;
mod random;
mod resize;
mod scenarios;
mod support;
