//! What a call gets before the agent has adopted the node's placements.

use std::sync::Arc;

use numapod_node::Snapshot;
use tonic::Status;

use crate::handle::Handle;

/// The latest snapshot, once it tells of the node's pods. Before that, an empty answer would be taken for the truth.
pub(super) fn adopted(handle: &Handle) -> Result<Arc<Snapshot>, Status> {
    Some(handle.snapshot()).filter(|snapshot| snapshot.allocation.is_some()).ok_or_else(|| not_ready(handle))
}

pub(super) fn not_ready(handle: &Handle) -> Status {
    let problems = handle
        .health
        .sources()
        .into_iter()
        .filter_map(|source| Some(format!("; {}: {}", source.source.as_str(), source.problem?)));
    Status::unavailable(format!("the agent is not ready{}", problems.collect::<String>()))
}
