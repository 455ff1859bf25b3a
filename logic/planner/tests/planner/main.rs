//! The planner through its public interface.

#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod adoption;
mod choice;
mod churn;
mod devices;
mod driver;
mod exactness;
mod kinds;
mod memory;
mod oracle;
mod outlook;
mod queue;
mod random;
mod resize;
mod scenarios;
mod spread;
mod support;
