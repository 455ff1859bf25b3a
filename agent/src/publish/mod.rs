//! What the agent shows the outside: metrics and health over HTTP, and gRPC on its Unix socket.
//!
//! Everything here reads snapshots through [`Handle`], so no client can stall the task that owns the node or change it.

#[cfg(test)]
mod fixtures;
mod grpc;
mod http;
mod listen;
mod metrics;
mod trust;

use std::io;

use numapod_node::KubeletPolicy;
use numapod_podspec::{Capacity, Direction, PendingReason, Resources};

use crate::handle::Handle;

pub(crate) use grpc::finding_message;
pub(crate) use listen::{Listeners, bind};

/// Serves until the future is dropped, which also ends every connection. It fails only at the start.
pub(crate) async fn serve(listeners: Listeners, handle: Handle) -> io::Result<()> {
    let tcp = tokio::net::TcpListener::from_std(listeners.http)?;
    let unix = tokio::net::UnixListener::from_std(listeners.grpc)?;
    tokio::select! {
        () = http::serve(tcp, handle.clone()) => Ok(()),
        result = grpc::serve(unix, handle) => result.map_err(io::Error::other),
    }
}

/// The same word in metrics and gRPC; empty while the policy is not known.
pub fn policy_name(policy: Option<KubeletPolicy>) -> &'static str {
    match policy {
        Some(KubeletPolicy::None) => "none",
        Some(KubeletPolicy::Static) => "static",
        None => "",
    }
}

/// Every direction and reason, by name, with its pending amount.
fn pending_parts(sums: &Capacity) -> impl Iterator<Item = (&'static str, &'static str, Resources)> {
    Direction::ALL.into_iter().flat_map(|direction| {
        PendingReason::ALL.map(|reason| (direction.as_str(), reason.as_str(), sums.pending(direction, reason)))
    })
}
