//! Whether a pod fits its node, as the scheduler and the kubelet judge it: by requests, beside those of the others.

use std::collections::BTreeMap;

use crate::quantity::format_bytes;
use crate::{Counting, PodFacts, Resource, Resources};

/// What a node has allocatable, less what pods have requested.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Headroom {
    resources: Resources,
    /// Bytes by page size.
    hugepages: BTreeMap<u64, u64>,
}

impl Headroom {
    /// Of CPU and memory, which are all that a resize can change.
    pub fn new(allocatable: Resources, requested: Resources) -> Self {
        Self { resources: allocatable.saturating_sub(requested), hugepages: BTreeMap::new() }
    }

    /// What a pod that requests `wanted` lacks, which is zero if it fits. It never lacks what it does not request.
    pub fn shortfall(&self, wanted: Resources) -> Resources {
        wanted.saturating_sub(self.resources)
    }

    pub fn left(&self) -> Resources {
        self.resources
    }

    /// Whether [`admit`](Self::admit) would take a pod with these requests.
    pub fn holds(&self, wanted: Resources, hugepages: &BTreeMap<u64, u64>) -> bool {
        self.shortfall(wanted).is_zero()
            && hugepages.iter().all(|(page, &asked)| asked <= self.hugepages.get(page).copied().unwrap_or(0))
    }

    /// Takes what the scheduler counts for a pod that is on the node, whether or not there is room.
    pub fn count(&mut self, pod: &PodFacts, counting: Counting) {
        self.resources = self.resources.saturating_sub(pod.committed(counting));
        for (page, bytes) in pod.hugepages(&pod.desired) {
            self.hugepages.entry(page).and_modify(|left| *left = left.saturating_sub(bytes));
        }
    }

    /// `hugepages` is bytes by page size.
    pub fn add(&mut self, resources: Resources, hugepages: &BTreeMap<u64, u64>) {
        self.resources = self.resources.saturating_add(resources);
        for (&page, &bytes) in hugepages {
            let left = self.hugepages.entry(page).or_default();
            *left = left.saturating_add(bytes);
        }
    }

    /// Takes a pod's desired requests in place of those that it had. The error is the reason, and then nothing changes.
    pub fn admit(&mut self, pod: &PodFacts, before: Option<&PodFacts>) -> Result<(), String> {
        let mut room = self.clone();
        if let Some(before) = before {
            room.release(before);
        }
        let wanted = pod.requests(&pod.desired);
        let shortfall = room.shortfall(wanted);
        if let Some(resource) = Resource::ALL.into_iter().find(|&resource| shortfall.get(resource) > 0) {
            let [asked, left] = [wanted, room.resources].map(|amounts| resource.format(amounts.get(resource)));
            return Err(refusal(resource.as_str(), &asked, &left));
        }
        room.resources = room.resources.saturating_sub(wanted);
        for (page, asked) in pod.hugepages(&pod.desired) {
            let left = room.hugepages.entry(page).or_default();
            *left = left.checked_sub(asked).ok_or_else(|| {
                refusal(&format!("hugepages-{}", format_bytes(page)), &format_bytes(asked), &format_bytes(*left))
            })?;
        }
        *self = room;
        Ok(())
    }

    /// Gives back what [`admit`](Self::admit) took.
    pub fn release(&mut self, pod: &PodFacts) {
        self.add(pod.requests(&pod.desired), &pod.hugepages(&pod.desired));
    }
}

fn refusal(resource: &str, asked: &str, left: &str) -> String {
    format!("does not fit the node: it requests {resource} {asked}, and there is room for {left}")
}
