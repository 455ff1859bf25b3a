//! The machine's devices, counted by NUMA node. The kubelet hands them out; the planner only keeps CPUs near them.

use std::collections::BTreeMap;

use numapod_topology::NodeId;
use serde::{Deserialize, Serialize};

/// By resource name or DRA driver, and then by NUMA node. A device whose node is unknown is left out.
pub type DeviceCounts = BTreeMap<String, BTreeMap<NodeId, u32>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Devices {
    /// Those in use included.
    pub allocatable: DeviceCounts,
    /// By the key of each pod that has some, whether or not it has a claim.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pods: BTreeMap<String, DeviceCounts>,
}

impl Devices {
    pub fn is_empty(&self) -> bool {
        self.allocatable.is_empty() && self.pods.is_empty()
    }

    /// Those that no pod has.
    pub fn free(&self) -> DeviceCounts {
        let mut free = self.allocatable.clone();
        for (resource, nodes) in self.pods.values().flatten() {
            for (node, count) in nodes {
                if let Some(left) = free.get_mut(resource).and_then(|nodes| nodes.get_mut(node)) {
                    *left = left.saturating_sub(*count);
                }
            }
        }
        free
    }
}
