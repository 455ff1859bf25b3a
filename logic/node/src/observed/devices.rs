//! The devices of device plugins and of DRA claims, and the NUMA nodes that they are on.

use std::collections::BTreeMap;

use numapod_planner::DeviceCounts;
use numapod_topology::NodeId;

use crate::event::{AllocatedDevice, DeviceId};

/// The devices in this node's ResourceSlices.
pub(crate) type Slices = BTreeMap<DeviceId, Option<NodeId>>;

/// A device of one of a pod's claims.
#[derive(Clone, Debug)]
pub(crate) struct ClaimedDevice {
    pub allocated: AllocatedDevice,
    pub node: Option<NodeId>,
}

/// By the claim's name: its devices, or why it cannot be read.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClaimedDevices(BTreeMap<String, Result<Vec<ClaimedDevice>, String>>);

impl ClaimedDevices {
    pub(crate) fn of(&self, claim: &str) -> Option<&Result<Vec<ClaimedDevice>, String>> {
        self.0.get(claim)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &ClaimedDevice> {
        self.0.values().flatten().flatten()
    }

    /// An allocation cannot change while a pod uses it, so a later failure takes nothing back.
    pub(super) fn set(&mut self, claim: String, devices: Result<Vec<AllocatedDevice>, String>) {
        if self.of(&claim).is_none_or(Result::is_err) {
            let unlocated = |allocated| ClaimedDevice { allocated, node: None };
            self.0.insert(claim, devices.map(|devices| devices.into_iter().map(unlocated).collect()));
        }
    }

    /// A node that was found stays, as the kubelet deletes the slices of a driver that restarts.
    pub(super) fn locate(&mut self, slices: &Slices) {
        for device in self.0.values_mut().flatten().flatten() {
            device.node = slices.get(&device.allocated.id).copied().flatten().or(device.node);
        }
    }
}

/// Adds DRA devices to `counts`, under their driver's name.
pub(crate) fn count<'a>(
    mut counts: DeviceCounts,
    devices: impl Iterator<Item = (&'a DeviceId, Option<NodeId>)>,
) -> DeviceCounts {
    for (id, node) in devices.filter_map(|(id, node)| Some((id, node?))) {
        *counts.entry(id.driver.clone()).or_default().entry(node).or_default() += 1;
    }
    counts
}
