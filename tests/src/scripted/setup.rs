//! What a scripted node is made of, and how long its parts wait.

use std::path::PathBuf;
use std::time::Duration;

pub(super) const NODE: &str = "node1";
pub(super) const NAMESPACE: &str = "default";
/// Far above what anything takes on an idle machine, so that a busy one only makes tests slower.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
pub(super) const PAUSE: Duration = Duration::from_millis(25);

/// The kubelet's cgroup driver, which here decides only the names: no systemd runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Cgroupfs,
    Systemd,
}

/// What a node is made of. The default has CPUs 0-7 and 8-15 on two NUMA nodes.
#[derive(Clone, Debug)]
pub struct Setup {
    pub numa_nodes: u32,
    pub cores_per_node: u32,
    pub threads_per_core: u32,
    pub gib_per_node: u32,
    pub driver: Driver,
    /// The kubelet's `cpuCFSQuota`.
    pub cpu_quota: bool,
    /// Where the node's folder is made.
    pub parent: PathBuf,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            numa_nodes: 2,
            cores_per_node: 8,
            threads_per_core: 1,
            gib_per_node: 16,
            driver: Driver::Cgroupfs,
            cpu_quota: true,
            parent: std::env::temp_dir(),
        }
    }
}

impl Setup {
    pub(super) fn cpus(&self) -> u32 {
        self.numa_nodes * self.cores_per_node * self.threads_per_core
    }

    pub(super) fn synthetic(&self) -> String {
        let Self { numa_nodes, cores_per_node, threads_per_core, gib_per_node, .. } = self;
        format!("pack:{numa_nodes} [numa(memory={gib_per_node}GiB)] core:{cores_per_node} pu:{threads_per_core}")
    }
}
