//! One container's cgroup, and what the runtime and the pod's status have said of it.

use jiff::Timestamp;
use numapod_cgroupv2::{CgroupId, CgroupState};

use super::cgroup::Cgroup;
use crate::event::{Phase, RuntimeContainer, RuntimeResources};

#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub cgroup: Cgroup,
    /// Unknown for the pause container, and until the runtime or the status names it.
    pub name: Option<String>,
    /// Its place in the spec's containers.
    pub index: Option<usize>,
    /// Its program has run, so its pages are somewhere.
    pub started: bool,
    /// Unknown unless numapod saw it start.
    pub at_start: Option<AtStart>,
    /// Unknown until the runtime has spoken of it.
    pub has_devices: Option<bool>,
    /// Those of its newest size, which the runtime may be about to apply.
    pub cpu_shares: Option<u64>,
    pub resources: RuntimeResources,
    /// When its `assigned.cpuset` last changed.
    pub assigned_written: Option<Timestamp>,
    /// When the runtime began an update with no new size, until it says that it is done.
    pub updating_since: Option<Timestamp>,
}

/// Its files as the runtime had just written them, before numapod could have changed any.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AtStart {
    pub has_quota: bool,
    oom_group: bool,
    swap_max: Option<Option<u64>>,
}

impl Container {
    pub(super) fn new(cgroup: Cgroup) -> Self {
        Self {
            cgroup,
            name: None,
            index: None,
            started: false,
            at_start: None,
            has_devices: None,
            cpu_shares: None,
            resources: RuntimeResources::default(),
            assigned_written: None,
            updating_since: None,
        }
    }

    pub(super) fn hear(&mut self, seen: RuntimeContainer) {
        if seen.phase == Phase::Starting && self.name.is_none() {
            let CgroupState { cpu_max, oom_group, swap_max, .. } = self.cgroup.state;
            self.at_start = Some(AtStart { has_quota: cpu_max.quota_us.is_some(), oom_group, swap_max });
        }
        self.name = Some(seen.name);
        self.started |= seen.phase != Phase::Starting;
        self.has_devices = self.has_devices.max(Some(seen.has_devices));
        self.cpu_shares = seen.cpu_shares.or(self.cpu_shares);
        self.resources = seen.resources;
        // Up to containerd 2.1, NRI leaves out the OCI spec's `unified`, where the kubelet asks for both. The swap
        // limit that it does pass is overridden there.
        if self.resources.oom_group.is_none() {
            self.resources.oom_group = self.at_start.map(|files| files.oom_group);
            self.resources.swap_max = self.at_start.and_then(|files| files.swap_max);
        }
    }

    pub(crate) fn id(&self) -> &str {
        match &self.cgroup.id {
            CgroupId::Container(_, id) => id,
            _ => "",
        }
    }

    /// gVisor makes a cgroup for each container, but runs nothing in it.
    pub(crate) fn is_found(&self) -> bool {
        self.index.is_some() && self.cgroup.was_populated
    }

    pub(crate) fn is_running(&self) -> bool {
        self.started && self.cgroup.state.populated
    }

    /// The runtime waits for numapod before it lets the program run.
    pub(crate) fn is_starting(&self) -> bool {
        self.name.is_some() && !self.started
    }
}
