//! What the planner is told of devices. Those of device plugins and of DRA claims count alike.

use numapod_planner::{Demand, Devices};

use crate::observed::{Observed, Pod, count_devices};

pub(super) fn add_device_nodes(demand: &mut Demand, pod: &Pod) {
    let mut add = |container: Option<&str>, node| {
        demand.device_nodes.insert(node);
        if let Some(name) = container.filter(|&name| demand.exclusive.iter().any(|(other, _)| other == name)) {
            demand.container_device_nodes.entry(name.to_owned()).or_default().insert(node);
        }
    };
    for container in pod.assignment.iter().flat_map(|assignment| &assignment.containers) {
        container.device_nodes.iter().for_each(|&node| add(Some(&container.name), node));
    }
    for claim in pod.facts().into_iter().flat_map(|facts| &facts.resource_claims) {
        for device in pod.devices.of(&claim.name).into_iter().flatten().flatten() {
            let Some(node) = device.node else { continue };
            add(None, node);
            claim.containers(&device.allocated.request).for_each(|container| add(Some(container), node));
        }
    }
}

/// Whether it may soon be known where one of its claims' devices is. A restarted kubelet deletes every ResourceSlice,
/// and the drivers publish them again.
pub(super) fn awaits_claims(pod: &Pod, observed: &Observed) -> bool {
    let mut claims = pod.facts().into_iter().flat_map(|facts| &facts.resource_claims);
    let is_published = |id| observed.slices.contains_key(id) || observed.are_slices_refused;
    claims.any(|claim| pod.devices.of(&claim.name).is_none())
        || pod.devices.all().any(|device| device.node.is_none() && !is_published(&device.allocated.id))
}

pub(super) fn devices(observed: &Observed) -> Devices {
    let published = observed.slices.iter().map(|(id, node)| (id, *node));
    let allocatable = count_devices(observed.kubelet.devices.clone(), published);
    let pods = observed.pods.iter().filter(|(_, pod)| !allocatable.is_empty() && !pod.is_over());
    let pods = pods.map(|(uid, pod)| {
        let assigned = pod.assignment.as_ref().map(|assignment| assignment.devices.clone()).unwrap_or_default();
        (uid, count_devices(assigned, pod.devices.all().map(|device| (&device.allocated.id, device.node))))
    });
    let pods = pods.filter(|(_, counts)| !counts.is_empty()).map(|(uid, counts)| (uid.to_string(), counts)).collect();
    Devices { allocatable, pods }
}
