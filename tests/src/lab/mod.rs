//! Drives the lab of `tests/lab/lab`, and reads what its node really does.
//!
//! A test runs inside [`scenario`], says what it needs with [`Lab::arrange`], acts, and waits with
//! [`Cluster::until`] for a [`View`] of the pods, the cgroup files and `/proc` to show the result.
//! Nothing here asks numapod where a pod runs.

mod agent;
mod cluster;
mod kernel;
mod manifest;
mod metrics;
mod pod;
mod prometheus;
mod scheduler;
mod settings;
mod stage;
mod view;
mod wait;
mod watch;

pub use cluster::Cluster;
pub use kernel::{Cgroup, Kernel, quota_cpus};
pub use manifest::{Container, Manifest};
pub use metrics::Metrics;
pub use pod::{Pod, amount};
pub use prometheus::Prometheus;
pub use scheduler::Scheduler;
pub use settings::{DEVICE_PROGRAMS, RECORD, Settings};
pub use stage::{CpuPolicy, Lab, binary, repository, scenario};
pub use view::View;
pub use wait::{eventually, throughout, within};
pub use watch::{Change, Watch};

/// The name of the lab's one node.
pub const NODE: &str = "node1";
/// The namespace that numapod is installed in.
pub const AGENT_NAMESPACE: &str = "numapod-system";
/// For a test that needs a namespace besides `default`. [`Lab::open_other_namespace`] makes it.
pub const OTHER_NAMESPACE: &str = "other";
/// The one image that the lab has from the start.
pub const BUSYBOX: &str = "lab.test/busybox:1";
