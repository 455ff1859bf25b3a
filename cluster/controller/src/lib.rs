//! Resizes pods in place from their load, as their `PodResizePolicy` says. It never evicts or deletes a pod.
//!
//! `decision` is a pure function from a policy, its pods and their readings to one record a pod. `reconcile` does the
//! I/O around it, `leader` runs that for every policy, and `lease` lets one replica at a time do so. The records live
//! in the policy's status, and nothing else has to survive a change of leader.

mod cluster;
mod crd;
mod decision;
mod leader;
mod lease;
mod metrics;
mod policy;
mod prometheus;
mod promql;
mod readings;
mod reconcile;
mod report;
mod resize;
mod server;
mod status;
mod subject;
mod text;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use crate::cluster::Cluster;
use crate::leader::Context;
use crate::lease::Elector;
use crate::metrics::Metrics;
use crate::prometheus::Prometheus;
pub use crate::prometheus::PrometheusOptions;

const FIELD_MANAGER: &str = "numapod-controller";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    // The URL is not repeated, since it may hold a password.
    #[error("the Prometheus URL must be http://HOST[:PORT][/PATH] or the same with https")]
    PrometheusUrl,
    #[error("cannot read the Prometheus token in {}", path.display())]
    PrometheusToken { path: PathBuf, source: std::io::Error },
    #[error("cannot load {roots} to verify Prometheus: {cause}")]
    PrometheusRoots { roots: String, cause: String },
}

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
        let mut elector = Elector::new(client.clone(), identity.clone(), lease_duration);
        let terms = async {
            loop {
                let until = elector.acquire().await;
                tracing::info!(identity, "leading");
                metrics.leader.set(1);
                let (prometheus, cluster) = (self.prometheus.clone(), Cluster::watch(&client));
                let context =
                    Context { client: client.clone(), prometheus, metrics: metrics.clone(), cluster, interval };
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
            never = server::serve(listener, metrics.router()) => match never {},
            () = shutdown => {}
        }
        elector.release().await;
    }
}
