//! What the agent shows the outside: metrics and health over HTTP, gRPC on its Unix socket, and its `NodePlacement`.
//!
//! Everything here reads snapshots through [`Handle`], so no client can stall the task that owns the node or change it.

#[cfg(test)]
mod fixtures;
mod grpc;
mod http;
mod listen;
mod metrics;
mod names;
mod placement;
mod trust;

use std::io;

use crate::handle::Handle;

pub(crate) use grpc::finding_message;
pub(crate) use listen::{Listeners, bind};
pub use names::policy_name;
pub(crate) use placement::Publisher;
pub use placement::{NodeReport, PodDetails};

/// Serves until the future is dropped, which also ends every connection. It fails only at the start.
pub(crate) async fn serve(listeners: Listeners, handle: Handle) -> io::Result<()> {
    let tcp = tokio::net::TcpListener::from_std(listeners.http)?;
    let unix = tokio::net::UnixListener::from_std(listeners.grpc)?;
    tokio::select! {
        () = http::serve(tcp, handle.clone()) => Ok(()),
        result = grpc::serve(unix, handle) => result.map_err(io::Error::other),
    }
}
