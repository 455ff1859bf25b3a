//! A gRPC channel over a Unix socket.

use std::{path::Path, time::Duration};

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint, Error};

/// Connects to the gRPC server on `socket`.
///
/// `timeout` bounds the connection, and then each call until its answer begins; it does not end a stream. The channel
/// dials the path again after a lost connection, so it outlives a server that makes its socket anew.
pub async fn connect(socket: &Path, timeout: Duration) -> Result<Channel, Error> {
    let socket = socket.to_owned();
    let dial = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { UnixStream::connect(socket).await.map(TokioIo::new) }
    });
    // The URI is never resolved: it only fills the `:authority` header.
    Endpoint::from_static("http://localhost")
        .connect_timeout(timeout)
        .timeout(timeout)
        .connect_with_connector(dial)
        .await
}
