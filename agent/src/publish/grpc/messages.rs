//! A snapshot in the terms of `numapod.v1`.

use jiff::Timestamp;
use numapod_api::v1;
use numapod_node::{Allocation, Finding, PodReport, Snapshot};
use numapod_planner::{MemoryUsage, NodeUsage};
use numapod_podspec::{Capacity, PodState, Resources};
use numapod_topology::{Machine, MemoryKind, NumaNode};

use crate::handle::Handle;
use crate::health::SourceStatus;
use crate::publish::names::{pending_parts, policy_name};
use crate::publish::trust::Trust;

pub(crate) fn status(snapshot: &Snapshot, handle: &Handle) -> v1::Status {
    let source = |status: SourceStatus| v1::Source {
        name: status.source.as_str().into(),
        problem: status.problem.unwrap_or_default(),
    };
    v1::Status {
        node: handle.node_name.to_string(),
        version: env!("CARGO_PKG_VERSION").into(),
        mode: snapshot.mode.as_str().into(),
        kubelet_policy: policy_name(snapshot.policy).into(),
        ready: handle.is_ready(),
        released: snapshot.released,
        sources: handle.health.sources().into_iter().map(source).collect(),
        warnings: snapshot.warnings.clone(),
        findings: snapshot.findings.iter().map(finding).collect(),
        unjudged: unjudged(&Trust::of(snapshot, handle)),
    }
}

pub(super) fn topology(machine: &Machine) -> v1::Topology {
    let node = |node: &NumaNode| v1::NumaNode {
        id: node.id.0,
        cpus: node.cpus.to_string(),
        memory_bytes: node.memory_bytes,
        memory_kind: match node.memory_kind {
            MemoryKind::Dram => "dram",
            MemoryKind::Hbm => "hbm",
            MemoryKind::Nvm => "nvm",
            MemoryKind::Gpu => "gpu",
            MemoryKind::Other => "other",
        }
        .into(),
        hugepage_bytes: node.hugepages.clone(),
        distances: machine.nodes().iter().map(|other| machine.distance(node.id, other.id)).collect(),
    };
    v1::Topology {
        isolated_cpus: machine.isolated().to_string(),
        numa_nodes: machine.nodes().iter().map(node).collect(),
        cores: machine.cores().iter().map(|core| v1::Core { cpus: core.cpus.to_string(), kind: core.kind }).collect(),
        l3_groups: machine.l3_groups().iter().map(ToString::to_string).collect(),
    }
}

pub(crate) fn capacity(allocation: &Allocation, sums: Option<&Capacity>) -> v1::Capacity {
    v1::Capacity {
        cpu_millis: sums.map(|sums| resource_capacity(sums, |amount| amount.cpu_millis)),
        memory_bytes: sums.map(|sums| resource_capacity(sums, |amount| amount.memory_bytes)),
        waiting_cpus: allocation.waiting_cpus,
        short_cpus: allocation.short_cpus,
        numa_nodes: allocation.numa.iter().map(numa_use).collect(),
        largest_fit_cpus: allocation.largest_fit_cpus,
        largest_fit_bytes: allocation.largest_fit_bytes,
    }
}

fn resource_capacity(sums: &Capacity, resource: fn(Resources) -> u64) -> v1::ResourceCapacity {
    let pending = pending_parts(sums).map(|(direction, reason, amount)| v1::Pending {
        direction: direction.into(),
        reason: reason.into(),
        amount: resource(amount),
    });
    v1::ResourceCapacity {
        allocatable: resource(sums.allocatable),
        applied: resource(sums.applied),
        committed: resource(sums.committed),
        pending: pending.filter(|part| part.amount > 0).collect(),
    }
}

fn numa_use(node: &NodeUsage) -> v1::NumaUse {
    let memory = |usage: &MemoryUsage| v1::MemoryUse {
        planned_bytes: usage.planned_bytes,
        free_bytes: usage.capacity_bytes.saturating_sub(usage.planned_bytes),
    };
    v1::NumaUse {
        id: node.node.0,
        reserved_cpus: node.reserved.count(),
        exclusive_cpus: node.exclusive.count(),
        pod_pool_cpus: node.pod_pool.count(),
        free_cpus: node.free.count(),
        memory: Some(memory(&node.memory)),
        hugepages: node.hugepages.iter().map(|(&page_bytes, usage)| (page_bytes, memory(usage))).collect(),
    }
}

pub(crate) fn placements(snapshot: &Snapshot) -> Option<v1::Placements> {
    snapshot.allocation.as_ref().map(|allocation| v1::Placements {
        shared_cpus: allocation.node_pool.to_string(),
        reserved_cpus: allocation.reserved.to_string(),
        pods: snapshot.pods.iter().map(pod).collect(),
    })
}

fn pod(pod: &PodReport) -> v1::Pod {
    let view = &pod.view;
    let containers = view.containers.iter().map(|container| v1::Container {
        name: container.name.clone(),
        role: container.role.as_str().into(),
        cpus: container.cpus.to_string(),
    });
    v1::Pod {
        namespace: view.namespace.clone(),
        name: view.name.clone(),
        state: view.state.as_str().into(),
        reason: view.reason.clone(),
        cpus: view.cpus.to_string(),
        pool_cpus: view.pool_cpus.to_string(),
        mems: view.mems.to_string(),
        containers: containers.collect(),
        applied: pod.applied,
        lost_cpus: pod.lost_cpus,
        uid: pod.cgroup.pod_uid().filter(|_| view.state != PodState::Shared).map_or("", |uid| uid).into(),
        bound_mems: pod.bound_mems.to_string(),
        pending_resize: pod.pending_resize.as_ref().map(|resize| v1::PendingResize {
            reason: resize.reason.as_str().into(),
            since: resize.since.map(whole_seconds).unwrap_or_default(),
            message: resize.message.clone(),
        }),
    }
}

pub(super) fn audit(snapshot: &Snapshot, trust: &Trust) -> v1::AuditReport {
    let remote_memory = snapshot.pods.iter().filter_map(|pod| {
        let ratio = pod.remote_memory_ratio?;
        Some(v1::RemoteMemory { namespace: pod.view.namespace.clone(), pod: pod.view.name.clone(), ratio })
    });
    v1::AuditReport {
        pods_audited: snapshot.pods.len().try_into().unwrap_or(u32::MAX),
        findings: snapshot.findings.iter().map(finding).collect(),
        warnings: snapshot.warnings.clone(),
        remote_memory: remote_memory.collect(),
        unjudged: unjudged(trust),
    }
}

fn unjudged(trust: &Trust) -> Vec<String> {
    trust.unjudged.iter().map(|&what| what.into()).collect()
}

pub(crate) fn details(pod: &PodReport) -> Vec<String> {
    [&*pod.view.details, &pod.view.warnings].concat()
}

pub(super) fn explanation(report: &PodReport, snapshot: &Snapshot, trust: &Trust) -> v1::Explanation {
    let is_its = |finding: &&Finding| finding.namespace == report.view.namespace && finding.pod == report.view.name;
    v1::Explanation {
        pod: Some(pod(report)),
        details: details(report),
        findings: snapshot.findings.iter().filter(is_its).map(finding).collect(),
        mode: snapshot.mode.as_str().into(),
        unjudged: unjudged(trust),
    }
}

pub(crate) fn finding(finding: &Finding) -> v1::Finding {
    let Finding { kind, namespace, pod, container, file, expected, found, detail, since } = finding.clone();
    let (kind, since) = (kind.as_str().into(), whole_seconds(since));
    v1::Finding { kind, namespace, pod, container, file, expected, found, since, detail }
}

/// As Kubernetes writes times.
fn whole_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}
