//! Scripted peers, and the end-to-end tests on the lab.

pub mod api_server;
pub mod extender;
pub mod lab;
mod loopback;
pub mod prometheus;
#[cfg(feature = "scripted")]
pub mod scripted;
#[cfg(feature = "stand-ins")]
pub mod stand_ins;
