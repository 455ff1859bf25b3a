//! The configuration file, which `plan` and `doctor` read too. Unknown keys are errors, so that a typo fails at start.

mod read;

use std::collections::BTreeSet;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use numapod_node::{Isolation, Mode, Quota, Repair, Settings};
use numapod_noise::steering::Steer;
use numapod_podspec::{Namespaces, Preferences, Rules, blank_as_default};
use numapod_topology::CpuSet;
use serde::{Deserialize, Serialize};

pub use read::*;

pub const DEFAULT_SOCKET: &str = "/run/numapod/numapod.sock";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The agent refuses to start without one, so that nobody enforces by accident.
    pub mode: Option<Mode>,
    /// Absent or empty: as many as the kubelet keeps back, from the lowest core.
    pub reserved_cpus: Option<CpuSet>,
    pub strict_reservation: bool,
    #[serde(deserialize_with = "blank_as_default")]
    pub namespaces: Namespaces,
    #[serde(deserialize_with = "blank_as_default")]
    pub vm_runtime_classes: Vec<String>,
    #[serde(deserialize_with = "Preferences::deserialize_defaults")]
    pub defaults: Preferences,
    pub quota: Quota,
    pub repair: Repair,
    pub reclaim: bool,
    pub isolation: Isolation,
    /// What is kept off exclusive CPUs, besides other pods.
    #[serde(deserialize_with = "blank_as_default")]
    pub steer: BTreeSet<Steer>,
    /// The default, `[::]`, stands for every address of either family, also on a node without IPv6.
    pub metrics_address: SocketAddr,
    pub node_placement: NodePlacement,
    #[serde(deserialize_with = "blank_as_default")]
    pub paths: Paths,
}

/// Whether the agent publishes its node in the API.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodePlacement {
    pub enabled: bool,
}

/// Where the agent finds the host's files, as seen from its own mount namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Paths {
    pub cgroup_mount: PathBuf,
    pub sys: PathBuf,
    pub proc_irq: PathBuf,
    /// The folder of irqbalance's socket.
    pub irqbalance: PathBuf,
    pub nri_socket: PathBuf,
    pub pod_resources_socket: PathBuf,
    pub system_bus: PathBuf,
    /// The agent's own gRPC socket. Its folder also holds the lock that keeps a second agent out, and steering's record.
    pub socket: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        let rules = Rules::default();
        Self {
            mode: None,
            reserved_cpus: None,
            strict_reservation: false,
            namespaces: rules.namespaces,
            vm_runtime_classes: rules.vm_runtime_classes,
            defaults: rules.defaults,
            quota: Quota::default(),
            repair: Repair::default(),
            reclaim: true,
            isolation: Isolation::default(),
            steer: BTreeSet::new(),
            metrics_address: (Ipv6Addr::UNSPECIFIED, 9847).into(),
            node_placement: NodePlacement { enabled: true },
            paths: Paths::default(),
        }
    }
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            cgroup_mount: "/sys/fs/cgroup".into(),
            sys: "/sys".into(),
            proc_irq: "/proc/irq".into(),
            irqbalance: "/run/irqbalance".into(),
            nri_socket: "/var/run/nri/nri.sock".into(),
            pod_resources_socket: "/var/lib/kubelet/pod-resources/kubelet.sock".into(),
            system_bus: "/run/dbus/system_bus_socket".into(),
            socket: DEFAULT_SOCKET.into(),
        }
    }
}

impl Paths {
    pub fn steering_record(&self) -> PathBuf {
        self.socket.with_file_name(numapod_noise::RECORD_FILE_NAME)
    }
}

impl Config {
    pub fn rules(&self) -> Rules {
        Rules {
            namespaces: self.namespaces.clone(),
            vm_runtime_classes: self.vm_runtime_classes.clone(),
            defaults: self.defaults,
        }
    }

    /// The CPUs that the operator named as reserved, if any.
    pub fn reserved(&self) -> Option<CpuSet> {
        self.reserved_cpus.clone().filter(|cpus| !cpus.is_empty())
    }

    /// `None` if no mode is set. `own_pod` is the UID of the pod that the agent runs in.
    pub fn settings(&self, own_pod: Option<String>) -> Option<Settings> {
        Some(Settings {
            mode: self.mode?,
            reserved_cpus: self.reserved(),
            strict_reservation: self.strict_reservation,
            rules: self.rules(),
            quota: self.quota,
            reclaim: self.reclaim,
            isolation: self.isolation,
            repair: self.repair,
            own_pod,
        })
    }
}
