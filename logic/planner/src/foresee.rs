//! Which devices the kubelet is likely to give a pod, for those who plan it before the kubelet has.
//!
//! The kubelet and the device plugin choose. Plugins prefer devices that lie together, so that is what is assumed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use numapod_topology::{NodeId, NodeSet};

use crate::allocator::Allocator;
use crate::demand::Demand;
use crate::devices::DeviceCounts;

/// So many devices of one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceRequest<'a> {
    /// `None` for those that only an init container uses.
    pub container: Option<&'a str>,
    pub resource: &'a str,
    pub count: u32,
}

impl Allocator {
    /// The devices that the pod has, or else those that it would get, as far as any are free. Their nodes are written
    /// into `demand`.
    pub fn foresee_devices(&self, key: &str, requests: &[DeviceRequest], demand: &mut Demand) -> DeviceCounts {
        // Only counts are kept, so which container has which of its own devices is foreseen too.
        let own = self.devices().pods.get(key);
        let mut free = own.cloned().unwrap_or_else(|| self.devices().free());
        let (mut taken, free_cpus, cpus) = (DeviceCounts::new(), self.free(), demand.cpus());
        let lacks_cpus = |node| (&self.geometry().cpus_near(&NodeSet::from_iter([node])) & &free_cpus).count() < cpus;
        for &DeviceRequest { container, resource, count: mut lacking } in requests {
            let Some(nodes) = free.get_mut(resource) else { continue };
            while lacking > 0 {
                let merit = |node: NodeId, left: u32| {
                    (Reverse(left.min(lacking)), !demand.device_nodes.contains(node), lacks_cpus(node), left)
                };
                let best =
                    nodes.iter_mut().filter(|(_, left)| **left > 0).min_by_key(|(node, left)| merit(**node, **left));
                let Some((&node, left)) = best else { break };
                let count = lacking.min(*left);
                (*left, lacking) = (*left - count, lacking - count);
                *taken.entry(resource.into()).or_default().entry(node).or_default() += count;
                demand.device_nodes.insert(node);
                if let Some(container) = container {
                    demand.container_device_nodes.entry(container.into()).or_default().insert(node);
                }
            }
        }
        demand.device_nodes.extend(own.into_iter().flat_map(BTreeMap::values).flat_map(BTreeMap::keys).copied());
        own.cloned().unwrap_or(taken)
    }

    /// Notes one pod's devices. With none, those that it had are free again.
    pub fn set_pod_devices(&mut self, key: &str, counts: DeviceCounts) {
        if counts.is_empty() && !self.devices().pods.contains_key(key) {
            return;
        }
        let mut devices = self.devices().clone();
        devices.pods.insert(key.into(), counts);
        devices.pods.retain(|_, counts| !counts.is_empty());
        self.set_devices(devices);
    }
}
