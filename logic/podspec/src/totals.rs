//! A pod's totals by Kubernetes' counting rules, and the limits that the kubelet derives from them.
//!
//! The rules are those of `resource/helpers.go` in kubernetes/component-helpers, and of the kubelet's
//! `ResourceConfigForPod` and `generateLinuxContainerResources`.

use std::collections::BTreeMap;

use crate::{ContainerKind, PodFacts, PodSize, Qos, Resource, Resources, Size};

/// What the kubelet writes to one cgroup, before any rounding.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limits {
    /// What the CPU shares come from.
    pub cpu_request_millis: u64,
    pub cpu_limit_millis: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    /// Bytes by page size. Any other size is limited to zero.
    pub hugepages: BTreeMap<u64, u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodLimits {
    /// With overhead.
    pub pod: Limits,
    /// Parallel to [`PodFacts::containers`].
    pub containers: Vec<Limits>,
}

impl PodFacts {
    /// What the pod takes of its node's allocatable at `size`, overhead included.
    pub fn requests(&self, size: &PodSize) -> Resources {
        Resources::from_fn(|resource| {
            let own = size.pod.as_ref().and_then(|pod| pod.request(resource));
            let total = own.unwrap_or_else(|| self.peak(size, |size| size.request(resource)));
            total.saturating_add(self.overhead.request(resource).unwrap_or(0))
        })
    }

    /// The containers' requests alone: the least that `spec.resources` may ask for.
    pub fn container_requests(&self, size: &PodSize) -> Resources {
        Resources::from_fn(|resource| self.peak(size, |size| size.request(resource)))
    }

    /// The pod's hugepages at `size`: bytes by page size, overhead included.
    pub fn hugepages(&self, size: &PodSize) -> BTreeMap<u64, u64> {
        let mut totals = BTreeMap::new();
        for &page in size.blocks().chain([&self.overhead]).flat_map(|block| block.hugepages.keys()) {
            let amount = |size: &Size| size.hugepages.get(&page).copied();
            totals.entry(page).or_insert_with(|| {
                let total = size.pod.as_ref().and_then(amount).unwrap_or_else(|| self.peak(size, amount));
                total.saturating_add(amount(&self.overhead).unwrap_or(0))
            });
        }
        totals.retain(|_, bytes| *bytes > 0);
        totals
    }

    pub fn limits(&self, size: &PodSize) -> PodLimits {
        let pod = Limits {
            // A BestEffort pod gets the least shares even when it has overhead.
            cpu_request_millis: if self.qos == Qos::BestEffort { 0 } else { self.requests(size).cpu_millis },
            cpu_limit_millis: self.pod_limit(size, Resource::Cpu),
            memory_limit_bytes: self.pod_limit(size, Resource::Memory),
            hugepages: self.hugepages(size),
        };
        let containers = size.containers.iter().map(|container| container_limits(container, size.pod.as_ref()));
        PodLimits { pod, containers: containers.collect() }
    }

    fn pod_limit(&self, size: &PodSize, resource: Resource) -> Option<u64> {
        let own = size.pod.as_ref().and_then(|pod| pod.effective_limit(resource));
        let limit = own.or_else(|| self.sum_of_limits(size, resource))?;
        Some(limit.saturating_add(self.overhead.request(resource).unwrap_or(0)))
    }

    /// `None` unless every container, init containers too, has a limit.
    pub(crate) fn sum_of_limits(&self, size: &PodSize, resource: Resource) -> Option<u64> {
        let all_limited = self.sized(size).all(|(container, size)| {
            container.kind == ContainerKind::Ephemeral || size.effective_limit(resource).is_some()
        });
        Some(self.peak(size, |size| size.limit(resource))).filter(|&sum| all_limited && sum > 0)
    }

    /// The most that the containers need at one time: all apps and sidecars, or an init container with the sidecars
    /// that started before it.
    fn peak(&self, size: &PodSize, amount: impl Fn(&Size) -> Option<u64>) -> u64 {
        let (mut running, mut peak) = (0_u64, 0_u64);
        for (container, size) in self.sized(size) {
            let with_it = running.saturating_add(amount(size).unwrap_or(0));
            match container.kind {
                ContainerKind::App | ContainerKind::Sidecar => running = with_it,
                ContainerKind::Init => peak = peak.max(with_it),
                ContainerKind::Ephemeral => {}
            }
        }
        peak.max(running)
    }
}

/// A container inherits each limit that only its pod sets, and without a CPU request takes its shares from the limit.
fn container_limits(container: &Size, pod: Option<&Size>) -> Limits {
    let limit = |resource| container.effective_limit(resource).or_else(|| pod?.effective_limit(resource));
    let pod_hugepages = pod.into_iter().flat_map(|pod| &pod.hugepages);
    Limits {
        cpu_request_millis: container.cpu_request.or(limit(Resource::Cpu)).unwrap_or(0),
        cpu_limit_millis: limit(Resource::Cpu),
        memory_limit_bytes: limit(Resource::Memory),
        hugepages: pod_hugepages.chain(&container.hugepages).map(|(&page, &bytes)| (page, bytes)).collect(),
    }
}
