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

impl Limits {
    /// No limit stays none, and one that comes from the pod-level `budget` already includes the claims.
    fn add_claimed(&mut self, claimed: &Size, own: &Size, budget: Option<&Size>) {
        let limits = [(Resource::Cpu, &mut self.cpu_limit_millis), (Resource::Memory, &mut self.memory_limit_bytes)];
        for (resource, limit) in limits {
            if own.effective_limit(resource).is_some() || budget.is_none_or(|it| it.effective_limit(resource).is_none())
            {
                *limit = limit.map(|limit| limit.saturating_add(claimed.request(resource).unwrap_or(0)));
            }
        }
        for (&page, &bytes) in &claimed.hugepages {
            if own.hugepages.contains_key(&page) || budget.is_none_or(|budget| !budget.hugepages.contains_key(&page)) {
                let limit = self.hugepages.entry(page).or_default();
                *limit = limit.saturating_add(bytes);
            }
        }
    }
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
        let mut pod = Limits {
            // A BestEffort pod gets the least shares even when it has overhead.
            cpu_request_millis: if self.qos == Qos::BestEffort { 0 } else { self.requests(size).cpu_millis },
            cpu_limit_millis: self.pod_limit(size, Resource::Cpu),
            memory_limit_bytes: self.pod_limit(size, Resource::Memory),
            hugepages: self.hugepages(size),
        };
        let mut containers: Vec<Limits> =
            size.containers.iter().map(|container| container_limits(container, size.pod.as_ref())).collect();
        if let Some(claimed) = &self.claimed.pod {
            let budget = size.pod.as_ref();
            if self.qos != Qos::BestEffort && budget.is_none_or(|budget| budget.cpu_request.is_none()) {
                pod.cpu_request_millis = pod.cpu_request_millis.saturating_add(claimed.cpu_request.unwrap_or(0));
            }
            pod.add_claimed(claimed, &Size::default(), budget);
            for ((limits, own), claimed) in containers.iter_mut().zip(&size.containers).zip(&self.claimed.containers) {
                limits.add_claimed(claimed, own, budget);
            }
        }
        PodLimits { pod, containers }
    }

    /// False while the pod's status has another CPU limit than the admitted one. From Kubernetes 1.36 the kubelet reads
    /// it from the pod's quota, and repeats the last value for as long as there is none.
    pub fn status_shows_cpu_limit(&self) -> bool {
        let Some(shown) = self.status_cpu_limit else { return true };
        let admitted = self.limits(&self.admitted).pod.cpu_limit_millis;
        admitted.is_none_or(|limit| Resource::Cpu.limit_reads_back_as(limit, shown))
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
