//! The server for metrics and probes.
//!
//! The whole cluster can reach its port, so a connection gets one request, a small buffer and a deadline.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::errno::Errno;
use socket2::{Domain, Socket, Type};
use tokio_stream::wrappers::TcpListenerStream;

use crate::connections;

pub const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// `[::]` takes both families, or IPv4 alone on a kernel without IPv6. The listener does not block.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let lacks_ipv6 = |error: &io::Error| error.raw_os_error() == Some(Errno::EAFNOSUPPORT as i32);
    match bind_tcp(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && lacks_ipv6(&error) => {
            bind_tcp((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        result => result,
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // Whatever `net.ipv6.bindv6only` says.
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    connections::listen(socket, &address.into()).map(Into::into)
}

/// Serves until the future is dropped, which also ends every connection.
pub async fn serve(listener: tokio::net::TcpListener, router: Router) {
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES);
    connections::accept(TcpListenerStream::new(listener), MAX_CONNECTIONS, |stream| {
        let connection = server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        async move {
            if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await {
                tracing::debug!(%error, "an HTTP connection failed");
            }
        }
    })
    .await;
}
