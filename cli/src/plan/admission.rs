//! What the scheduler and the kubelet check before numapod sees a pod: its requests fit beside the others'.

use std::collections::BTreeMap;

use numapod_podspec::PodFacts;
use numapod_podspec::quantity::{format_bytes, format_millis};
use numapod_topology::{CpuSet, Machine, MemoryKind};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    CpuMillis,
    MemoryBytes,
    HugepageBytes { page_bytes: u64 },
}

/// The node's allocatable resources that no pod has requested.
pub(super) struct Room(BTreeMap<Resource, u64>);

impl Room {
    pub(super) fn new(machine: &Machine, reserved: &CpuSet) -> Self {
        let mut room = Self([(Resource::CpuMillis, u64::from((machine.online() - reserved).count()) * 1000)].into());
        for node in machine.nodes().iter().filter(|node| node.memory_kind != MemoryKind::Gpu) {
            room.add(amounts(0, node.memory_bytes, node.hugepages.clone()));
        }
        room
    }

    /// Takes a pod's requests in place of those that it had. The error is the reason, and then nothing changes.
    pub(super) fn admit(&mut self, pod: &PodFacts, before: Option<&PodFacts>) -> Result<(), String> {
        let mut room = Self(self.0.clone());
        if let Some(before) = before {
            room.release(before);
        }
        for (resource, asked) in requests(pod) {
            let left = room.0.entry(resource).or_default();
            *left = left.checked_sub(asked).ok_or_else(|| shortfall(resource, asked, *left))?;
        }
        *self = room;
        Ok(())
    }

    pub(super) fn release(&mut self, pod: &PodFacts) {
        self.add(requests(pod));
    }

    fn add(&mut self, amounts: impl Iterator<Item = (Resource, u64)>) {
        for (resource, amount) in amounts {
            *self.0.entry(resource).or_default() += amount;
        }
    }
}

fn requests(pod: &PodFacts) -> impl Iterator<Item = (Resource, u64)> {
    let requests = pod.requests(&pod.desired);
    amounts(requests.cpu_millis, requests.memory_bytes, pod.hugepages(&pod.desired))
}

fn amounts(cpu_millis: u64, memory_bytes: u64, hugepages: BTreeMap<u64, u64>) -> impl Iterator<Item = (Resource, u64)> {
    let hugepages = hugepages.into_iter().map(|(page_bytes, bytes)| (Resource::HugepageBytes { page_bytes }, bytes));
    [(Resource::CpuMillis, cpu_millis), (Resource::MemoryBytes, memory_bytes)].into_iter().chain(hugepages)
}

fn shortfall(resource: Resource, asked: u64, left: u64) -> String {
    let (name, format): (String, fn(u64) -> String) = match resource {
        Resource::CpuMillis => ("cpu".to_owned(), format_millis),
        Resource::MemoryBytes => ("memory".to_owned(), format_bytes),
        Resource::HugepageBytes { page_bytes } => (format!("hugepages-{}", format_bytes(page_bytes)), format_bytes),
    };
    format!("does not fit the node: it requests {name} {}, and there is room for {}", format(asked), format(left))
}
