//! Tells what was decided for one policy: a log line and a count for everything, and events for the most notable.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use numapod_service::events::{self, Event};

use crate::context::FIELD_MANAGER;
use crate::crd::{Outcome, PolicyStatus};
use crate::decision::Note;
use crate::metrics::{DecisionLabels, Metrics, PolicyName};

/// When Prometheus fails, every pod has the same news at once.
const MAX_EVENTS_AT_ONCE: usize = 20;

/// The policy's metrics end when this is dropped.
pub(crate) struct Reporter {
    name: PolicyName,
    policy: ObjectReference,
    metrics: Arc<Metrics>,
    series: HashSet<DecisionLabels>,
    unsent: Vec<Note>,
}

impl Reporter {
    pub(crate) fn new(policy: ObjectReference, metrics: Arc<Metrics>) -> Self {
        let [namespace, name] = [&policy.namespace, &policy.name].map(|text| text.clone().unwrap_or_default());
        let name = PolicyName { namespace, policy: name };
        Self { name, policy, metrics, series: HashSet::new(), unsent: Vec::new() }
    }

    /// Call only once `status` is stored, so that nothing is reported twice or in vain.
    pub(crate) fn record(&mut self, status: &PolicyStatus, notes: Vec<Note>) {
        self.metrics.show(&self.name, status);
        for note in notes {
            let change = note.change.as_ref();
            tracing::info!(
                namespace = self.name.namespace,
                policy = self.name.policy,
                pod = note.pod,
                reason = note.reason,
                from = change.and_then(|change| serde_json::to_string(&change.from).ok()),
                to = change.and_then(|change| serde_json::to_string(&change.to).ok()),
                inputs = change.map(|change| &change.cause),
                "{}",
                note.message,
            );
            self.series.extend(change.map(|change| self.metrics.count_decision(&self.name, change)));
            self.unsent.push(note);
        }
        let is_routine = |note: &Note| note.change.as_ref().is_none_or(|it| it.outcome == Outcome::Recommended);
        if self.unsent.len() > MAX_EVENTS_AT_ONCE {
            self.unsent.sort_by_key(is_routine);
            self.unsent.truncate(MAX_EVENTS_AT_ONCE);
            self.unsent.shrink_to_fit();
        }
    }

    /// Comes after the resizes, which must not wait for it. An event that fails is dropped.
    pub(crate) async fn send_events(&mut self, client: &kube::Client, identity: &str) {
        for note in std::mem::take(&mut self.unsent) {
            if let Err(error) = events::publish(client, FIELD_MANAGER, identity, self.event(note)).await {
                return tracing::warn!(%error, "cannot create events");
            }
        }
    }

    fn event(&self, note: Note) -> Event {
        Event {
            regarding: self.policy.clone(),
            related: Some(events::pod(&self.name.namespace, &note.pod, &note.uid)),
            is_warning: note.is_warning,
            reason: note.reason,
            message: format!("{}: {}", note.pod, note.message),
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.metrics.forget(&self.name, &self.series);
    }
}
