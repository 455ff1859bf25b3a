//! Tells what was decided for one policy: a log line and a count for everything, and events for the most notable.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::{Api, PostParams};

use crate::FIELD_MANAGER;
use crate::crd::{Outcome, PolicyStatus};
use crate::decision::Note;
use crate::metrics::{DecisionLabels, Metrics, PolicyName};

/// When Prometheus fails, every pod has the same news at once.
const MAX_EVENTS_AT_ONCE: usize = 20;

/// The policy's metrics end when this is dropped.
pub(crate) struct Reporter {
    name: PolicyName,
    policy: ObjectReference,
    events: Api<Event>,
    metrics: Arc<Metrics>,
    series: HashSet<DecisionLabels>,
    unsent: Vec<Note>,
}

impl Reporter {
    pub(crate) fn new(client: kube::Client, policy: ObjectReference, metrics: Arc<Metrics>) -> Self {
        let [namespace, name] = [&policy.namespace, &policy.name].map(|text| text.clone().unwrap_or_default());
        let events = Api::namespaced(client, &namespace);
        let name = PolicyName { namespace, policy: name };
        Self { name, policy, events, metrics, series: HashSet::new(), unsent: Vec::new() }
    }

    /// Call only once `status` is stored, so that nothing is told twice or in vain.
    pub(crate) fn tell(&mut self, status: &PolicyStatus, notes: Vec<Note>) {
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
    pub(crate) async fn send_events(&mut self) {
        for note in std::mem::take(&mut self.unsent) {
            if let Err(error) = self.events.create(&PostParams::default(), &self.event(note)).await {
                return tracing::warn!(%error, "cannot create events");
            }
        }
    }

    fn event(&self, note: Note) -> Event {
        let now = Timestamp::now();
        Event {
            metadata: ObjectMeta {
                name: Some(format!("{}.{:x}", note.uid, now.as_nanosecond())),
                ..ObjectMeta::default()
            },
            involved_object: self.policy.clone(),
            type_: Some(if note.is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(note.reason),
            message: Some(format!("{}: {}", note.pod, note.message)),
            related: Some(ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some("Pod".to_owned()),
                namespace: Some(self.name.namespace.clone()),
                name: Some(note.pod),
                uid: Some(note.uid),
                ..ObjectReference::default()
            }),
            source: Some(EventSource { component: Some(FIELD_MANAGER.to_owned()), host: None }),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..Event::default()
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.metrics.forget(&self.name, &self.series);
    }
}
