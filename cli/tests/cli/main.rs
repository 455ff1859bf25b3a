//! The `numapod` binary, run as its users run it.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod agent;
mod bad_input;
mod capacity;
mod config_files;
mod custom_kinds;
mod devices;
mod doctor;
mod examples;
mod explain;
mod fleet;
mod frame;
mod manifests;
mod pictures;
mod placement;
mod scripted_agent;
mod scripted_systemd;
mod status;
mod steps;
mod support;
