//! The server for metrics and probes.
//!
//! The whole cluster can reach its port, so a connection gets one request, a small buffer and a deadline.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::errno::Errno;
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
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

/// `/metrics` from a registry, and a `/healthz` that answers for as long as the process does.
pub fn metrics_router(registry: Registry) -> Router {
    let registry = Arc::new(registry);
    let encode = move || {
        let mut body = String::new();
        text::encode(&mut body, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        Ok::<_, StatusCode>(([(header::CONTENT_TYPE, content_type)], body))
    };
    Router::new().route("/metrics", get(move || std::future::ready(encode()))).route("/healthz", get(async || "ok\n"))
}

/// Serves until the future is dropped, which also ends every connection.
pub async fn serve(listener: tokio::net::TcpListener, router: Router) {
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES);
    serve_with(server, listener, router, MAX_CONNECTIONS, CONNECTION_TIMEOUT).await;
}

/// For a port that only the pod's own programs reach. They keep their connections for as long as they like.
pub async fn serve_trusted(listener: tokio::net::TcpListener, router: Router, max_connections: usize) {
    let mut server = http1::Builder::new();
    server.header_read_timeout(None);
    serve_with(server, listener, router, max_connections, Duration::MAX).await;
}

async fn serve_with(
    server: http1::Builder,
    listener: tokio::net::TcpListener,
    router: Router,
    most: usize,
    time: Duration,
) {
    connections::accept(TcpListenerStream::new(listener), most, |stream| {
        let connection = server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        async move {
            if let Ok(Err(error)) = tokio::time::timeout(time, connection).await {
                tracing::debug!(%error, "an HTTP connection failed");
            }
        }
    })
    .await;
}
