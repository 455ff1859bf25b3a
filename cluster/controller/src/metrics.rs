//! `/metrics` and `/healthz`. Series grow with policies, never with pods.

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use crate::crd::{Action, Change, Outcome, PolicyStatus, State};

/// Kubernetes names hold no character that a label value would have to escape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct PolicyName {
    pub(crate) namespace: String,
    pub(crate) policy: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct DecisionLabels {
    namespace: String,
    policy: String,
    action: String,
    outcome: String,
}

impl DecisionLabels {
    fn new(name: &PolicyName, action: Action, outcome: Outcome) -> Self {
        let [action, outcome] = [action.as_str(), outcome.as_str()].map(str::to_lowercase);
        Self { namespace: name.namespace.clone(), policy: name.policy.clone(), action, outcome }
    }
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) leader: Gauge,
    pub(crate) errors: Counter,
    queries: Family<[(&'static str, &'static str); 1], Counter>,
    decisions: Family<DecisionLabels, Counter>,
    paused: Family<PolicyName, Gauge>,
    resizing: Family<PolicyName, Gauge>,
    invalid_data: Family<PolicyName, Gauge>,
}

impl Metrics {
    pub(crate) fn router(&self) -> axum::Router {
        let mut registry = Registry::with_prefix("numapod_controller");
        registry.register("leader", "1 while this replica holds the Lease", self.leader.clone());
        registry.register("errors", "Evaluations that an API request cut short", self.errors.clone());
        registry.register("queries", "Queries to Prometheus", self.queries.clone());
        registry.register("decisions", "Changes that reached each outcome", self.decisions.clone());
        registry.register("paused_pods", "Pods that wait for a person", self.paused.clone());
        registry.register("resizing_pods", "Pods with a change that is not in force yet", self.resizing.clone());
        registry.register("invalid_data_pods", "Pods with an unusable signal or guard", self.invalid_data.clone());
        numapod_service::http::metrics_router(registry)
    }

    pub(crate) fn count_query(&self, succeeded: bool) {
        self.queries.get_or_create(&[("outcome", if succeeded { "ok" } else { "error" })]).inc();
    }

    /// Returns the series, for [`Self::forget`].
    pub(crate) fn count_decision(&self, name: &PolicyName, change: &Change) -> DecisionLabels {
        let labels = DecisionLabels::new(name, change.action, change.outcome);
        self.decisions.get_or_create(&labels).inc();
        labels
    }

    pub(crate) fn show(&self, name: &PolicyName, status: &PolicyStatus) {
        let invalid_data = status.pods.iter().filter(|record| record.state == State::InvalidData).count();
        for (gauges, pods) in
            [(&self.paused, status.paused), (&self.resizing, status.resizing), (&self.invalid_data, invalid_data)]
        {
            gauges.get_or_create(name).set(pods.try_into().unwrap_or(i64::MAX));
        }
    }

    pub(crate) fn forget<'a>(&self, name: &PolicyName, decisions: impl IntoIterator<Item = &'a DecisionLabels>) {
        for gauges in [&self.paused, &self.resizing, &self.invalid_data] {
            gauges.remove(name);
        }
        for labels in decisions {
            self.decisions.remove(labels);
        }
    }
}
