//! What the runtime tells a plugin, as plain data.

use std::{collections::BTreeMap, sync::Arc};

pub const CPUS_VARIABLE: &str = "NUMAPOD_CPUS";

/// The moments at which the plugin is called. The runtime waits for the answer before it goes on.
///
/// Each has its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// Also comes again, with the same UID, when a sandbox is created anew.
    RunPodSandbox = 1,
    /// The container has no cgroup yet.
    CreateContainer = 4,
    /// The cgroup exists, and the program has not run.
    StartContainer = 6,
    PostStartContainer = 7,
    /// The runtime is about to apply new resources.
    UpdateContainer = 8,
    PostUpdateContainer = 9,
}

impl EventKind {
    pub const ALL: [Self; 6] = [
        Self::RunPodSandbox,
        Self::CreateContainer,
        Self::StartContainer,
        Self::PostStartContainer,
        Self::UpdateContainer,
        Self::PostUpdateContainer,
    ];

    /// The event's name, which is also that of its method.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RunPodSandbox => "RunPodSandbox",
            Self::CreateContainer => "CreateContainer",
            Self::StartContainer => "StartContainer",
            Self::PostStartContainer => "PostStartContainer",
            Self::UpdateContainer => "UpdateContainer",
            Self::PostUpdateContainer => "PostUpdateContainer",
        }
    }

    /// The subscription to all of these. Every NRI version knows them; a bit that it did not know would fail the
    /// registration.
    pub(crate) fn mask() -> i32 {
        Self::ALL.into_iter().map(|kind| 1 << (kind as i32 - 1)).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub pod: Pod,
    /// Present in every event but [`EventKind::RunPodSandbox`].
    pub container: Option<Container>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// The UID that the kubelet knows, and that names the cgroup. For a static pod it is not the mirror pod's.
    pub uid: String,
    pub name: String,
    pub namespace: String,
    /// As they were when the sandbox was created. Empty in a synchronization, where a whole node's could take
    /// many megabytes.
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub id: String,
    pub pod_uid: Arc<str>,
    pub name: String,
    /// Its program has started and not exited. A paused container counts.
    pub running: bool,
    /// It shows any sign of a device: a device node, a CDI device, an OCI hook or a `*_VISIBLE_DEVICES` variable.
    pub has_devices: bool,
    /// It has the variable [`CPUS_VARIABLE`], and so the adjustment that comes with it.
    pub is_adjusted: bool,
    /// In [`EventKind::UpdateContainer`], those about to be applied, and `None` if the update has no size.
    pub cpu_shares: Option<u64>,
    /// As its OCI spec has them now. In [`EventKind::UpdateContainer`], those from before the update.
    pub resources: Resources,
}

/// What the OCI runtime is asked to write to a container's cgroup, after the adjustments of other plugins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub cpu_shares: Option<u64>,
    /// `None` is no quota.
    pub cpu_quota_us: Option<u64>,
    pub cpu_period_us: Option<u64>,
    /// `None` is no limit.
    pub memory_limit_bytes: Option<u64>,
    /// A list in the kernel's form, unchecked. Empty if none is asked for.
    pub cpus: String,
    pub mems: String,
    /// Page size and limit, in bytes, by rising page size.
    pub hugepage_limits: Vec<(u64, u64)>,
    /// `memory.oom.group`, if it is asked for.
    pub oom_group: Option<bool>,
    /// `memory.swap.max`, if it is asked for. The inner `None` is `max`.
    pub swap_max_bytes: Option<Option<u64>>,
}
