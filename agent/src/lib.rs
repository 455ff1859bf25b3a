//! The node daemon: sources feed the one thread that owns the node, which carries out effects and publishes snapshots.

mod clock;
mod config;
mod daemon;
mod effects;
mod handle;
mod hardware;
mod health;
mod inbox;
mod kernel;
mod owner;
mod pod_api;
mod publish;
mod sources;

pub use config::{Config, DEFAULT_SOCKET, Paths};
pub use daemon::{Error, run};
