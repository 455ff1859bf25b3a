//! What the node has, and how it is divided.

use std::fmt;

use numapod_node::Allocation;
use numapod_planner::{MemoryUsage, NodeUsage};
use numapod_podspec::{Capacity, Resources, quantity};

use super::page::{Page, label};
use crate::publish::names::pending_parts;

/// The labels of kube-state-metrics.
const CPU: [(&str, &str); 2] = [("resource", "cpu"), ("unit", "core")];
const MEMORY: [(&str, &str); 2] = [("resource", "memory"), ("unit", "byte")];

pub(super) fn sums(page: &mut Page, capacity: Option<&Capacity>) -> fmt::Result {
    let series = |sum: fn(&Capacity) -> Resources| capacity.map(sum).into_iter().flat_map(by_resource);
    page.gauge("node_allocatable", "The Node's allocatable.", series(|sums| sums.allocatable))?;
    page.gauge("node_applied", "Sum of the requests in force.", series(|sums| sums.applied))?;
    page.gauge("node_committed", "Sum of the requests as the scheduler counts them.", series(|sums| sums.committed))?;
    let pending = capacity.into_iter().flat_map(pending_parts).flat_map(|(direction, reason, amount)| {
        by_resource(amount).map(|(labels, value)| ((labels, [("direction", direction), ("reason", reason)]), value))
    });
    page.gauge("node_pending", "Sum of desired less applied requests; positive in both directions.", pending)
}

pub(super) fn numa(page: &mut Page, allocation: Option<&Allocation>) -> fmt::Result {
    let nodes = || allocation.into_iter().flat_map(|allocation| &allocation.numa);
    let id = |node: &NodeUsage| label("numa_node", node.node);

    let cpus = nodes().flat_map(|node| {
        [
            ("reserved", &node.reserved),
            ("exclusive", &node.exclusive),
            ("pod_pool", &node.pod_pool),
            ("free", &node.free),
        ]
        .map(|(purpose, cpus)| ((id(node), [("use", purpose)]), cpus.count()))
    });
    page.gauge("numa_cpus", "CPUs of a NUMA node, by use.", cpus)?;

    let memory = nodes().flat_map(|node| by_use(node.memory).map(|(purpose, bytes)| ((id(node), purpose), bytes)));
    page.gauge(
        "numa_memory_bytes",
        "Ordinary memory of a NUMA node, planned for placed pods or left to plan.",
        memory,
    )?;

    let hugepages = nodes().flat_map(|node| {
        node.hugepages.iter().flat_map(move |(&page_bytes, &usage)| {
            let size = || label("size", quantity::format_bytes(page_bytes));
            by_use(usage).map(|(purpose, bytes)| ((id(node), (size(), purpose)), bytes))
        })
    });
    page.gauge(
        "numa_hugepages_bytes",
        "Hugepages of a NUMA node, planned for placed pods or left to plan.",
        hugepages,
    )?;

    let available = allocation.into_iter().flat_map(|allocation| &allocation.bound_available_bytes);
    page.gauge(
        "numa_available_memory_bytes",
        "Memory that the kernel has available on a NUMA node that a pod is bound to.",
        available.map(|(&node, &bytes)| (label("numa_node", node), bytes as f64)),
    )
}

pub(super) fn room(page: &mut Page, allocation: Option<&Allocation>) -> fmt::Result {
    let owed = allocation.map(|of| [([("state", "waiting")], of.waiting_cpus), ([("state", "short")], of.short_cpus)]);
    page.gauge("node_unplaced_cpus", "Exclusive CPUs that pods are owed.", owed.into_iter().flatten())?;

    let fit = allocation.map(|of| [(CPU, f64::from(of.largest_fit_cpus)), (MEMORY, of.largest_fit_bytes as f64)]);
    page.gauge("node_largest_fit", "The most that one NUMA node still has for a new pod.", fit.into_iter().flatten())?;

    page.single("node_pool_cpus", "CPUs in the node pool.", allocation.map(|of| of.node_pool.count()))?;
    let requested = allocation.map(|of| cores(of.node_pool_requested_millis));
    page.single("node_pool_requested_cpus", "CPU requests of the containers on the node pool.", requested)
}

fn by_resource(amount: Resources) -> [([(&'static str, &'static str); 2], f64); 2] {
    [(CPU, cores(amount.cpu_millis)), (MEMORY, amount.memory_bytes as f64)]
}

fn by_use(usage: MemoryUsage) -> [([(&'static str, &'static str); 1], f64); 2] {
    let free = usage.capacity_bytes.saturating_sub(usage.planned_bytes);
    [([("use", "planned")], usage.planned_bytes as f64), ([("use", "free")], free as f64)]
}

fn cores(millis: u64) -> f64 {
    millis as f64 / 1000.0
}
