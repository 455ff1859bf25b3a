//! Resizes pods in place from their load, as their `PodResizePolicy` says. It never evicts or deletes a pod.
//!
//! `decision` is a pure function from a policy, its pods and their readings to one record a pod. `reconcile` does the
//! I/O around it, `leader` runs that for every policy, and a Lease lets one replica at a time do so. The records live
//! in the policy's status, and nothing else has to survive a change of leader.

mod cluster;
mod context;
mod crd;
mod decision;
mod leader;
mod metrics;
mod policy;
mod prometheus;
mod reconcile;
mod report;
mod resize;
mod selected_pod;
mod status;
mod status_size;
mod text;
mod version;

use std::sync::Arc;
use std::time::Duration;

use numapod_service::election::Elector;
use numapod_service::http;
use tokio::net::TcpListener;
use tokio::sync::RwLock;

use crate::cluster::Cluster;
use crate::context::Context;
use crate::metrics::Metrics;
use crate::prometheus::Prometheus;
pub use crate::prometheus::{Error, PrometheusOptions};

const LEASE: &str = "numapod-controller";

#[derive(Clone, Debug)]
pub struct Options {
    pub prometheus: PrometheusOptions,
    /// How often each policy is evaluated. Above zero.
    pub interval: Duration,
    /// This replica's name in the Lease, unlike any other's.
    pub identity: String,
    /// How long a leader that has died is waited for. Whole seconds.
    pub lease_duration: Duration,
}

pub struct Controller {
    prometheus: Arc<Prometheus>,
    options: Options,
}

impl Controller {
    /// Checks the options, and connects to nothing yet. Needs a Tokio runtime.
    pub fn new(options: Options) -> Result<Self, Error> {
        Ok(Self { prometheus: Arc::new(Prometheus::new(options.prometheus.clone())?), options })
    }

    /// Stands for election in the client's default namespace and serves metrics on `listener`, until `shutdown`.
    pub async fn run(self, client: kube::Client, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        let Options { interval, identity, lease_duration, .. } = self.options;
        let metrics = Arc::new(Metrics::default());
        let mut elector = Elector::new(client.clone(), LEASE, identity.clone(), lease_duration);
        let terms = async {
            loop {
                let until = elector.acquire().await;
                tracing::info!(identity, "leading");
                metrics.leader.set(1);
                let (prometheus, cluster) = (self.prometheus.clone(), Cluster::watch(&client));
                let context = Context {
                    client: client.clone(),
                    prometheus,
                    metrics: metrics.clone(),
                    cluster,
                    interval,
                    identity: identity.clone(),
                    sending: RwLock::default(),
                };
                tokio::select! {
                    () = elector.hold(until) => tracing::warn!(identity, "no longer leading"),
                    never = leader::lead(context) => match never {},
                }
                metrics.leader.set(0);
            }
        };
        // Only the shutdown ever ends.
        tokio::select! {
            () = terms => {}
            () = http::serve(listener, metrics.router()) => {}
            () = shutdown => {}
        }
        elector.release().await;
    }
}
