//! The node daemon: sources feed the one thread that owns the node, which carries out effects and publishes snapshots.

mod clock;
mod daemon;
mod effects;
mod expose;
mod handle;
mod hardware;
mod health;
mod inbox;
mod interrupts;
mod kernel;
mod owner;
mod pod_api;
mod publish;
mod release;
mod removal;
mod sources;
mod steering;
mod systemd;

pub use daemon::{Error, Identity, run};
pub use health::Source;
pub use publish::{NodeReport, PodDetails, policy_name};
pub use release::{Release, release};
pub use removal::{DaemonSetName, NODE_RELEASED};
