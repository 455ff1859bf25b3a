//! The node daemon: sources feed the one thread that owns the node, which carries out effects and publishes snapshots.

mod config;
mod handle;
mod health;

pub use config::{Config, DEFAULT_SOCKET, Paths};
