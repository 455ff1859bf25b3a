//! What the node and the namespace allow. The API server has the last word; these checks spare it a doomed request,
//! and let a recommendation be one that could be applied.

use std::collections::HashMap;

use kube::core::{Selector, SelectorExt};
use numapod_fleet::{Node, Resize};
use numapod_podspec::{ContainerKind, Headroom, PodFacts, PodSize, Resource, Resources};

use crate::selected_pod::{Part, SelectedPod};

/// The two sums of a resource that a quota can bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Requests,
    Limits,
}

/// One entry of a ResourceQuota.
#[derive(Clone, Debug)]
pub(crate) struct Quota {
    pub(crate) name: String,
    pub(crate) resource: Resource,
    pub(crate) usage: Usage,
    pub(crate) left: u64,
    /// Matches the `quota_scopes` of the pods that it covers.
    pub(crate) scopes: Selector,
}

/// One entry of a LimitRange.
#[derive(Clone, Debug)]
pub(crate) struct LimitRange {
    pub(crate) name: String,
    pub(crate) resource: Resource,
    /// It bounds the pod's totals, not each container.
    pub(crate) per_pod: bool,
    pub(crate) min: Option<u64>,
    pub(crate) max: Option<u64>,
    pub(crate) has_default_request: bool,
    pub(crate) has_default_limit: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Room {
    /// By node name.
    pub(crate) allocatable: HashMap<String, Resources>,
    /// By node name, for the nodes that have a `NodePlacement`. The error says why it cannot be gone by.
    pub(crate) placements: HashMap<String, Result<Node, String>>,
    pub(crate) quotas: Vec<Quota>,
    pub(crate) limit_ranges: Vec<LimitRange>,
    /// How many more pods may start a resize.
    pub(crate) places: usize,
}

impl Room {
    pub(super) fn check(&self, pod: &SelectedPod, part: Part, to: &PodSize, resource: Resource) -> Result<(), String> {
        let facts = &pod.facts;
        let requests = total(facts, to, resource, Usage::Requests);
        if let Some(&allocatable) = self.allocatable.get(&pod.node)
            && Headroom::new(allocatable, Resources::default()).shortfall(facts.requests(to)).get(resource) > 0
            && growth(facts, to, resource, Usage::Requests) > 0
        {
            let [requests, allocatable] = [requests, allocatable.get(resource)].map(|amount| resource.format(amount));
            return Err(format!(
                "the pod would request {requests}, and node {} has {allocatable} allocatable",
                pod.node
            ));
        }
        for quota in
            self.quotas.iter().filter(|quota| quota.resource == resource && quota.scopes.matches(&pod.quota_scopes))
        {
            let needed = growth(facts, to, resource, quota.usage);
            if needed > quota.left {
                let [needed, left] = [needed, quota.left].map(|amount| resource.format(amount));
                return Err(format!("ResourceQuota {} has {left} left, and {needed} is needed", quota.name));
            }
        }
        for range in self.limit_ranges.iter().filter(|range| range.resource == resource) {
            let (request, limit) = match part {
                _ if range.per_pod => (requests, total(facts, to, resource, Usage::Limits)),
                Part::Container(_) => {
                    let size = part.of(to);
                    (size.request(resource).unwrap_or(0), size.limit(resource).unwrap_or(0))
                }
                Part::Budget => continue,
            };
            let below = range.min.filter(|&min| request < min).map(|min| ("minimum", min));
            if let Some((end, bound)) =
                below.or(range.max.filter(|&max| request.max(limit) > max).map(|max| ("maximum", max)))
            {
                return Err(format!("LimitRange {} has a {end} of {}", range.name, resource.format(bound)));
            }
        }
        self.limit_ranges.iter().try_for_each(|range| range.check_defaults(facts))?;
        if resource == Resource::Cpu { self.check_exclusive_cpus(pod, to) } else { Ok(()) }
    }

    /// The kubelet admits a growth by the node's sums, which say nothing of NUMA nodes or whole cores.
    fn check_exclusive_cpus(&self, pod: &SelectedPod, to: &PodSize) -> Result<(), String> {
        let cpus = |size: &PodSize| pod.facts.container_requests(size).cpu_millis;
        let grows = growth(&pod.facts, to, Resource::Cpu, Usage::Requests) > 0 || cpus(to) > cpus(&pod.facts.desired);
        let Some(node) = self.placements.get(&pod.node).filter(|_| grows && pod.is_placed()) else { return Ok(()) };
        let node =
            node.as_ref().map_err(|cause| format!("the free CPUs of node {} are unknown, as {cause}", pod.node))?;
        match node.judge_resize(&pod.facts, to) {
            Resize::Fits => Ok(()),
            Resize::Short(reason) | Resize::Never(reason) => Err(format!("the pod would be short: {reason}")),
        }
    }

    /// Counts a decided growth, so that the pods after it do not plan with the same quota or CPUs.
    pub(super) fn take(&mut self, pod: &SelectedPod, to: &PodSize) {
        self.places = self.places.saturating_sub(1);
        if let Some(Ok(node)) = self.placements.get_mut(&pod.node) {
            node.grow(&pod.facts, to);
        }
        for quota in self.quotas.iter_mut().filter(|quota| quota.scopes.matches(&pod.quota_scopes)) {
            quota.left = quota.left.saturating_sub(growth(&pod.facts, to, quota.resource, quota.usage));
        }
    }
}

impl LimitRange {
    /// Any resize has the defaults filled in, for every container, and no later resize can take them off.
    fn check_defaults(&self, pod: &PodFacts) -> Result<(), String> {
        let containers = pod.containers.iter().zip(&pod.desired.containers);
        for (container, size) in containers.filter(|(container, _)| container.kind != ContainerKind::Ephemeral) {
            let added = if self.has_default_limit && size.limit(self.resource).is_none() {
                "limit"
            } else if self.has_default_request && size.request(self.resource).is_none() {
                "request"
            } else {
                continue;
            };
            let (range, container, resource) = (&self.name, &container.name, self.resource.as_str());
            return Err(format!("LimitRange {range} would also give container {container} a {resource} {added}"));
        }
        Ok(())
    }
}

fn growth(pod: &PodFacts, to: &PodSize, resource: Resource, usage: Usage) -> u64 {
    total(pod, to, resource, usage).saturating_sub(total(pod, &pod.desired, resource, usage))
}

fn total(pod: &PodFacts, size: &PodSize, resource: Resource, usage: Usage) -> u64 {
    match (usage, resource) {
        (Usage::Requests, _) => pod.requests(size).get(resource),
        (Usage::Limits, Resource::Cpu) => pod.limits(size).pod.cpu_limit_millis.unwrap_or(0),
        (Usage::Limits, Resource::Memory) => pod.limits(size).pod.memory_limit_bytes.unwrap_or(0),
    }
}
