//! What the extender's tasks share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::Semaphore;

use crate::ledger::Ledger;
use crate::metrics::Metrics;

/// Each takes a connection to the API server.
const MAX_BINDS_IN_FLIGHT: usize = 32;
/// With those that wait for their turn. kube-scheduler binds pods in parallel, each over a connection of its own.
pub(crate) const MAX_BINDS: usize = 400;

pub(crate) struct Context {
    pub client: kube::Client,
    pub metrics: Metrics,
    pub binds: Semaphore,
    pub binds_in_flight: Semaphore,
    ledger: Mutex<Ledger>,
}

impl Context {
    pub(crate) fn new(client: kube::Client) -> Self {
        Self {
            client,
            metrics: Metrics::default(),
            binds: Semaphore::new(MAX_BINDS),
            binds_in_flight: Semaphore::new(MAX_BINDS_IN_FLIGHT),
            ledger: Mutex::default(),
        }
    }

    /// The one lock under which every reservation is checked and taken.
    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn router(self: &Arc<Self>) -> axum::Router {
        let context = self.clone();
        let readiness = move || {
            let answer = context.ledger().check_listed().map(|()| "ready\n");
            std::future::ready(answer.map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause)))
        };
        self.metrics.router().route("/readyz", get(readiness))
    }
}
