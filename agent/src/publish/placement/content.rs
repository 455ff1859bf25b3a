//! A snapshot in the terms of a `NodePlacement`.

use numapod_api::v1;
use numapod_fleet::{Counts, Finding, Layout, Status};
use numapod_node::{PodPreview, Snapshot};
use numapod_podspec::{PodState, Rules};
use serde::{Deserialize, Serialize};

use crate::handle::Handle;
use crate::publish::grpc::messages;
use crate::publish::trust::Trust;

const MAX_PLAIN_FINDINGS: usize = 20;
/// With some 200 bytes each, these stay far below the size of an object even before they are packed.
const MAX_FINDINGS: usize = 2000;

/// The packed part: what `status`, `explain` and `preview` show.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    pub status: v1::Status,
    pub capacity: v1::Capacity,
    pub placements: v1::Placements,
    /// Parallel to the pods of `placements`.
    pub pods: Vec<PodDetails>,
    /// Only under `mode: audit`.
    pub preview: Vec<PodPreview>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PodDetails {
    pub details: Vec<String>,
}

/// Without the heartbeat, and with the report apart. `None` while the agent has nothing to vouch for.
pub(super) fn content(snapshot: &Snapshot, handle: &Handle, rules: &Rules) -> Option<(Status, NodeReport)> {
    let trust = Trust::of(snapshot, handle);
    let allocation = snapshot.allocation.as_ref().filter(|_| handle.is_alive())?;
    let details = |pod| PodDetails { details: messages::details(pod) };
    let mut report = NodeReport {
        status: messages::status(snapshot, handle),
        capacity: messages::capacity(allocation, trust.capacity),
        placements: messages::placements(snapshot)?,
        pods: snapshot.pods.iter().map(details).collect(),
        preview: snapshot.preview.clone(),
    };
    report.status.findings.truncate(MAX_FINDINGS);

    let count = |state| snapshot.pods.iter().filter(|pod| pod.view.state == state).count();
    let finding = |finding: &v1::Finding| {
        let v1::Finding { kind, namespace, pod, container, file, .. } = finding.clone();
        Finding { kind, namespace, pod, container, file }
    };
    let status = Status {
        mode: report.status.mode.clone(),
        kubelet_policy: report.status.kubelet_policy.clone(),
        places: allocation.is_in_force,
        counts: Counts {
            free_cpus: allocation.numa.iter().map(|node| node.free.count()).sum(),
            largest_fit_cpus: allocation.largest_fit_cpus,
            placed: count(PodState::Placed),
            waiting: count(PodState::Waiting),
            short: count(PodState::Short),
            lost_cpus: snapshot.pods.iter().filter(|pod| pod.lost_cpus).count(),
            findings: snapshot.findings.len(),
        },
        machine: Layout::of(&snapshot.machine),
        rules: rules.clone(),
        claims: allocation.claims.clone(),
        findings: report.status.findings.iter().take(MAX_PLAIN_FINDINGS).map(finding).collect(),
        unjudged: report.status.unjudged.clone(),
        ..Status::default()
    };
    Some((status, report))
}
