//! An extender for a stock kube-scheduler. It keeps `required` pods off nodes that cannot pin them, scores the nodes for
//! all other pods, and binds.
//!
//! `ledger` holds what each node has published and the pods on their way to it, and decides. `watches` feeds it, and
//! `verbs` answers the scheduler. It needs no Lease: only the kube-scheduler that leads calls the extender in its pod,
//! and a standby's ledger is ready, as it follows the same bound pods.

mod booking;
mod bookings;
mod context;
mod ledger;
mod metrics;
mod seen_pod;
#[cfg(test)]
mod tests;
mod verbs;
mod wake;
mod watches;
mod wire;

use std::sync::Arc;

use numapod_service::http;
use tokio::net::TcpListener;

use crate::context::{Context, MAX_BINDS};

/// Above the binds, as a connection too many would cut off the oldest call.
const MAX_CONNECTIONS: usize = MAX_BINDS + 100;

/// Serves the pods that name `scheduler_name`, until `shutdown`. Whoever reaches `extender` can bind pods.
pub async fn run(
    client: kube::Client,
    scheduler_name: &str,
    extender: TcpListener,
    metrics: TcpListener,
    shutdown: impl Future<Output = ()>,
) {
    let context = Arc::new(Context::new(client));
    // Only the shutdown ever ends.
    tokio::select! {
        () = watches::follow_nodes(&context) => {}
        () = watches::follow_pods(&context, scheduler_name) => {}
        () = wake::run(&context) => {}
        () = http::serve_trusted(extender, verbs::router(context.clone()), MAX_CONNECTIONS) => {}
        () = http::serve(metrics, context.router()) => {}
        () = shutdown => {}
    }
}
