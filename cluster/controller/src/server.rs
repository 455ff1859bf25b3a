//! Serves the metrics port. The whole cluster can reach it, so a connection gets one request, a small buffer and a
//! deadline.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
/// For the request and its answer together.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// An accept fails when the process is out of descriptors, and would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// At the limit the oldest connection gives way, so that idle clients cannot lock out the kubelet's probe.
pub(crate) async fn serve(listener: TcpListener, router: axum::Router) -> Infallible {
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
    let mut tasks = JoinSet::new();
    let mut by_age = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        by_age.retain(|task| !task.is_finished());
        if by_age.len() == MAX_CONNECTIONS
            && let Some(oldest) = by_age.pop_front()
        {
            oldest.abort();
        }
        let connection = server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        by_age.push_back(tasks.spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection)));
    }
}
