#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod constraints;
mod devices;
mod moves;
mod published;
#[path = "../../../planner/tests/planner/random.rs"]
mod random;
mod support;
