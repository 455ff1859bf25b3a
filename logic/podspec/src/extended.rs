//! The extended resources that a pod asks for, which is how device plugins' devices are requested.

use std::collections::BTreeMap;

use numapod_planner::DeviceRequest;

use crate::container::ContainerKind;
use crate::facts::PodFacts;

/// Extended resources are those with a domain other than Kubernetes' own.
pub fn is_extended_resource(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

impl PodFacts {
    /// By container. An init container hands its devices on, so only what it needs beyond the others' counts.
    pub fn device_requests(&self) -> Vec<DeviceRequest<'_>> {
        let mut requests = Vec::new();
        let (mut running, mut peaks) = (BTreeMap::<&str, u32>::new(), BTreeMap::<&str, u32>::new());
        for container in &self.containers {
            for (resource, count) in &container.extended_resources {
                let (running, peak) = (running.entry(resource).or_default(), peaks.entry(resource).or_default());
                *peak = running.saturating_add(*count).max(*peak);
                if container.kind != ContainerKind::Init {
                    *running = running.saturating_add(*count);
                    requests.push(DeviceRequest { container: Some(&container.name), resource, count: *count });
                }
            }
        }
        let beyond = peaks.into_iter().zip(running.into_values()).filter(|((_, peak), running)| peak > running);
        requests.extend(beyond.map(|((resource, peak), running)| DeviceRequest {
            container: None,
            resource,
            count: peak - running,
        }));
        requests
    }
}
