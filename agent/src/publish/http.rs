//! `/metrics`, `/healthz` and `/readyz`.
//!
//! The whole cluster can reach this port, so only one scrape is worked on at a time.

use std::fmt::Write;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use super::metrics;
use crate::handle::Handle;

#[derive(Clone)]
struct Shared {
    handle: Handle,
    scrape_turn: Arc<Mutex<()>>,
}

pub(super) async fn serve(listener: TcpListener, handle: Handle) {
    let router = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .with_state(Shared { handle, scrape_turn: Arc::default() });
    numapod_service::http::serve(listener, router).await;
}

async fn scrape(State(Shared { handle, scrape_turn }): State<Shared>) -> Response {
    // The turn goes with the work, which runs to its end even if the client hangs up.
    let turn = scrape_turn.lock_owned().await;
    let work = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        metrics::scrape(&handle)
    });
    match work.await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn liveness(State(Shared { handle, .. }): State<Shared>) -> (StatusCode, &'static str) {
    if handle.is_alive() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the agent's main loop has stopped\n")
    }
}

async fn readiness(State(Shared { handle, .. }): State<Shared>) -> (StatusCode, String) {
    let (status, mut body) = if handle.is_ready() {
        (StatusCode::OK, String::from("ready\n"))
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, String::from("not ready\n"))
    };
    for source in handle.health.sources() {
        if let Some(problem) = source.problem {
            let _ = writeln!(body, "degraded: {}: {problem}", source.source.as_str());
        }
    }
    (status, body)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use numapod_service::http::MAX_CONNECTIONS;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use crate::health::Source;
    use crate::publish::fixtures::{Served, snapshot, soon, starting_snapshot};

    async fn get(agent: &Served, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(agent.address).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: agent\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        soon(stream.read_to_string(&mut answer)).await.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    #[tokio::test]
    async fn ready_follows_adoption_and_names_degraded_sources() {
        let agent = Served::start(starting_snapshot());
        assert_eq!(get(&agent, "/readyz").await, (503, "not ready\n".into()));
        assert_eq!(get(&agent, "/healthz").await.0, 200);

        agent.publish(snapshot());
        agent.health.down(Source::Nri, "no socket".into());
        assert_eq!(get(&agent, "/readyz").await, (200, "ready\ndegraded: nri: no socket\n".into()));
    }

    #[tokio::test]
    async fn a_silent_main_loop_fails_liveness() {
        let agent = Served::start(snapshot());
        agent.heartbeat.send_replace(Instant::now() - Duration::from_secs(61));
        assert_eq!(get(&agent, "/healthz").await.0, 503);
    }

    #[tokio::test]
    async fn metrics_are_served_and_other_paths_are_not() {
        let agent = Served::start(snapshot());
        let (status, body) = get(&agent, "/metrics").await;
        assert_eq!(status, 200);
        assert!(body.contains("\nnumapod_node_pool_cpus 12\n"), "{body}");
        assert_eq!(get(&agent, "/").await.0, 404);
    }

    #[tokio::test]
    async fn idle_connections_do_not_lock_out_a_probe() {
        let agent = Served::start(snapshot());
        let mut idle = Vec::new();
        for _ in 0..MAX_CONNECTIONS {
            idle.push(TcpStream::connect(agent.address).await.unwrap());
        }
        assert_eq!(get(&agent, "/healthz").await.0, 200);
        assert_eq!(soon(idle[0].read(&mut [0])).await.unwrap(), 0, "the oldest made room");
        idle[1].write_all(b"GET /healthz HTTP/1.1\r\n\r\n").await.unwrap();
        assert_eq!(soon(idle[1].read(&mut [0])).await.unwrap(), 1, "the next oldest is still served");
    }
}
