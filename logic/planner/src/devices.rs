//! The machine's devices, counted by NUMA node. The kubelet hands them out; the planner only keeps CPUs near them.

use std::collections::BTreeMap;

use numapod_topology::{NodeId, NodeSet};
use serde::{Deserialize, Serialize};

use crate::geometry::Geometry;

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

/// By domain, a core for each free device. One pod may take a GPU and a NIC, so the most plentiful resource counts.
pub(crate) fn device_cpus(geometry: &Geometry, free: &DeviceCounts) -> Vec<u32> {
    let mut most = Vec::new();
    for nodes in free.values() {
        let mut cpus = vec![0_u32; geometry.domains.len()];
        for (&node, &count) in nodes {
            let domains = geometry.domains_of(&geometry.cpus_near(&NodeSet::from_iter([node])));
            let each = count.div_ceil(u32::try_from(domains.len()).unwrap_or(1).max(1));
            for domain in domains {
                cpus[domain] = cpus[domain].saturating_add(each.saturating_mul(geometry.core_width()));
            }
        }
        most.resize(cpus.len(), 0);
        most.iter_mut().zip(cpus).for_each(|(most, cpus)| *most = cpus.max(*most));
    }
    most
}

/// How many of the `taken` CPUs the free devices of these domains would miss, with `left` still free there.
pub(crate) fn stranded_cpus(device_cpus: &[u32], domains: &[usize], taken: u32, left: u32) -> u32 {
    let needed = domains.iter().filter_map(|&domain| device_cpus.get(domain));
    needed.fold(0_u32, |sum, &cpus| sum.saturating_add(cpus)).saturating_sub(left).min(taken)
}
