//! The extender's metrics. No series grows with pods or nodes.

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

type Label = [(&'static str, &'static str); 1];

pub(crate) struct Metrics {
    pub requests: Family<Label, Histogram, fn() -> Histogram>,
    pub binds: Family<Label, Counter>,
    pub wakes: Counter,
    pub nodes: Family<Label, Gauge>,
    pub reservations: Gauge,
    pub unschedulable: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let (binds, wakes, nodes, reservations, unschedulable) = Default::default();
        let requests: Family<_, _, fn() -> _> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.5, 10)));
        Self { requests, binds, wakes, nodes, reservations, unschedulable }
    }
}

impl Metrics {
    pub(crate) fn router(&self) -> axum::Router {
        let mut registry = Registry::with_prefix("numapod_scheduler");
        registry.register("request_duration_seconds", "Time to answer kube-scheduler", self.requests.clone());
        registry.register("binds", "Binds, by how they ended", self.binds.clone());
        registry.register("wakes", "Pods that were told of new room", self.wakes.clone());
        registry.register("nodes", "Nodes that have a NodePlacement, by state", self.nodes.clone());
        registry.register("reservations", "Pods on their way that their node does not list", self.reservations.clone());
        registry.register("unschedulable_pods", "Required pods that found no node", self.unschedulable.clone());
        numapod_service::http::metrics_router(registry)
    }
}
