//! One evaluation of one policy: read, decide, record, and only then resize.
//!
//! The status is written with the policy's resource version, so of two leaders only one can record a decision, and
//! a leader that dies at any point leaves either no decision or one that the next can finish.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ObjectMeta, Patch, PatchParams};
use kube::core::{Request, Selector, SelectorExt};
use kube::runtime::watcher;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

use crate::cluster::{Mirror, Owners, Surroundings, placements};
use crate::context::{Context, FIELD_MANAGER, Listing};
use crate::crd::{Mode, Outcome, PodResizePolicy, PolicyStatus, Record, State};
use crate::decision::{self, Input, Note, Trend, Trends};
use crate::policy::Policy;
use crate::prometheus::readings::Readings;
use crate::report::Reporter;
use crate::resize;
use crate::selected_pod::{Part, SelectedPod};
use crate::status::{self, Finding, Findings};
use crate::status_size;
use crate::text::clip;

/// Each pod has a record in the status, and an API object may not pass 1.5 MiB.
const MAX_PODS: usize = 1000;
const POD_LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// The guards must still be judged. What was read by then is kept for the next evaluation.
const OWNERS_TIMEOUT: Duration = Duration::from_secs(20);
/// Evaluations further apart than this many intervals do not show that a signal stayed past its threshold.
const MAX_GAP_INTERVALS: u32 = 3;
const MAX_GAP_SLACK: Duration = Duration::from_secs(5);

/// What is kept of a policy between evaluations. A new leader does without it.
pub(crate) struct Reconciler {
    context: Arc<Context>,
    namespace: String,
    api: Api<Pod>,
    pods: Option<(Selector, Mirror<SelectedPod>)>,
    /// Judges the changes under way after an edit has made the policy unreadable.
    last_valid: Option<Policy>,
    trends: Trends,
    owners: Owners,
    /// When the trends were last brought up to date, and for which generation of the policy.
    observed: Option<(Instant, i64)>,
    reporter: Reporter,
}

impl Reconciler {
    pub(crate) fn new(context: Arc<Context>, policy: &PodResizePolicy) -> Self {
        let namespace = policy.namespace().unwrap_or_default();
        let api = Api::namespaced(context.client.clone(), &namespace);
        let reporter = Reporter::new(policy.object_ref(&()), context.metrics.clone());
        Self {
            context,
            namespace,
            api,
            pods: None,
            last_valid: None,
            trends: Trends::new(),
            owners: Owners::default(),
            observed: None,
            reporter,
        }
    }

    pub(crate) async fn evaluate(&mut self, mut object: PodResizePolicy, listing: &Listing) -> kube::Result<()> {
        let result = self.evaluate_and_act(&mut object, listing).await;
        self.reporter.send_events(&self.context.client, &self.context.identity).await;
        result
    }

    async fn evaluate_and_act(&mut self, object: &mut PodResizePolicy, listing: &Listing) -> kube::Result<()> {
        let mut halted = None;
        let mut policy = match Policy::read(object) {
            Ok(policy) => self.last_valid.insert(policy).clone(),
            Err(error) => {
                let finding = ("InvalidPolicy", clip(&error.to_string()));
                let Some(last_valid) = self.last_valid.clone() else { return self.halt(object, finding).await };
                halted = Some(finding);
                last_valid
            }
        };
        policy.mode = object.spec.mode;
        let mut pods = match self.selected(&policy.selector).await {
            Ok(pods) => pods,
            Err(cause) => {
                self.context.metrics.errors.inc();
                return self.halt(object, ("PodsNotListed", clip(&cause))).await;
            }
        };
        if pods.len() > MAX_PODS {
            let message = format!("the selector matches over {MAX_PODS} pods; split them among several policies");
            halted.get_or_insert(("TooManyPods", message));
        }
        let context = self.context.clone();
        let judged = &pods[..pods.len().min(MAX_PODS)];
        let around = context.cluster.around(&context.client, &self.namespace, &policy, judged, &mut self.owners);
        let around = tokio::time::timeout(OWNERS_TIMEOUT, around).await;
        let around = around.unwrap_or_else(|_| Err("the pods' owners are not all read yet".into()));
        let previous = object.status.as_ref().map_or(&[][..], |status| &status.pods);
        let Surroundings { mut room, vpas, hpa_overlap } = around.unwrap_or_else(|cause| {
            halted.get_or_insert(("ClusterNotRead", clip(&cause)));
            // Or else a VPA's next resize would pause the pod as edited.
            let in_conflict = previous.iter().filter(|record| record.state == State::Conflict);
            let vpas = in_conflict.map(|record| (record.uid.clone(), "an autoscaler, when last read,".into()));
            Surroundings { vpas: vpas.collect(), ..Surroundings::default() }
        });
        if halted.is_some() {
            // No resize starts, but those under way keep their deadlines and guards.
            let on_record: HashSet<&String> = previous.iter().map(|record| &record.uid).collect();
            pods.retain(|pod| on_record.contains(&pod.facts.uid));
            policy.max_concurrent = 0;
        }
        let readings = if pods.is_empty() {
            Readings::default()
        } else {
            context.prometheus.read(&self.namespace, &policy, &context.metrics).await
        };
        self.refresh(&mut pods, previous).await?;

        self.check_continuity(object.metadata.generation.unwrap_or(0));
        let rivals = rivals(object, listing, &pods, vpas);
        let version = listing.version;
        let input = Input { now: now(), policy: &policy, pods: &pods, readings: &readings, rivals: &rivals, version };
        let changing = decision::changing(input, &room, previous, &self.trends);
        room.placements = placements::read(&context.client, &changing, &pods).await;
        let decision = decision::decide(input, room, previous, &mut self.trends);
        let findings = Findings {
            halted,
            unsupported: policy.container.is_none() && !version.resizes_budgets(),
            hpa: hpa_overlap,
        };
        self.store(object, decision.records, &findings, decision.notes).await?;
        self.act(object, input, &findings).await
    }

    /// Sends every change that is on record and not in its pod's spec.
    async fn act(&mut self, object: &mut PodResizePolicy, input: Input<'_>, findings: &Findings) -> kube::Result<()> {
        let mut records = records(object);
        let (mut notes, mut is_answered) = (Vec::new(), false);
        for (pod, record) in input.pods.iter().zip(&mut records) {
            let Some(change) = record.change.as_ref().filter(|change| change.outcome == Outcome::Decided) else {
                continue;
            };
            let Ok(part) = Part::find(&pod.facts, input.policy.container.as_deref()) else { continue };
            match resize::send(&self.context, input.version, pod, part, change).await {
                Ok(Some(answer)) => {
                    let (next, news) = decision::answered(Input { now: now(), ..input }, pod, take(record), answer);
                    (*record, is_answered) = (next, true);
                    notes.extend(news);
                }
                Ok(None) => {}
                Err(error) => {
                    self.context.metrics.errors.inc();
                    tracing::warn!(namespace = self.namespace, pod = record.name, %error, "cannot send the resize");
                }
            }
        }
        if is_answered { self.store(object, records, findings, notes).await } else { Ok(()) }
    }

    /// Keeps the records as they are, and says why nothing is decided.
    async fn halt(&mut self, object: &mut PodResizePolicy, finding: Finding) -> kube::Result<()> {
        let records = records(object);
        self.store(object, records, &Findings { halted: Some(finding), ..Findings::default() }, Vec::new()).await
    }

    async fn selected(&mut self, selector: &Selector) -> Result<Vec<Arc<SelectedPod>>, String> {
        self.pods.take_if(|(watched, _)| watched != selector);
        let (_, pods) = self.pods.get_or_insert_with(|| {
            let config = watcher::Config::default().labels_from(selector);
            (selector.clone(), Mirror::watch(self.api.clone(), config, SelectedPod::read))
        });
        let _reported_below = tokio::time::timeout(POD_LIST_TIMEOUT, pods.answered()).await;
        // The selector travels as text, where a key with a comma in it would mean something else.
        Ok(pods.in_namespace(&self.namespace)?.into_iter().filter(|pod| selector.matches(&pod.labels)).collect())
    }

    /// Reads the pods with a change in flight afresh. A watch can lag, and a deadline must not be judged by that.
    async fn refresh(&self, pods: &mut [Arc<SelectedPod>], previous: &[Record]) -> kube::Result<()> {
        for record in previous.iter().filter(|record| record.is_in_flight()) {
            let Some(pod) = pods.iter_mut().find(|pod| pod.facts.uid == record.uid) else { continue };
            let fresh = self.api.get_opt(&record.name).await?.and_then(SelectedPod::read);
            if let Some(fresh) = fresh.filter(|fresh| fresh.facts.uid == record.uid) {
                *pod = Arc::new(fresh);
            }
        }
        Ok(())
    }

    fn check_continuity(&mut self, generation: i64) {
        let max_gap = self.context.interval * MAX_GAP_INTERVALS + MAX_GAP_SLACK;
        match self.observed.filter(|&(_, observed)| observed == generation) {
            None => self.trends.clear(),
            Some((at, _)) if at.elapsed() > max_gap => self.trends.values_mut().for_each(Trend::restart_windows),
            Some(_) => {}
        }
        self.observed = Some((Instant::now(), generation));
    }

    /// Writes the status if it has changed, and keeps `object` as the API server now has it.
    async fn store(
        &mut self,
        object: &mut PodResizePolicy,
        pods: Vec<Record>,
        findings: &Findings,
        notes: Vec<Note>,
    ) -> kube::Result<()> {
        let old = object.status.as_ref();
        let mut status = PolicyStatus {
            observed_generation: object.metadata.generation.unwrap_or(0),
            last_decision: old.map(|old| old.last_decision.clone()).unwrap_or_default(),
            conditions: old.map(|old| old.conditions.clone()).unwrap_or_default(),
            pods,
            ..PolicyStatus::default()
        };
        status_size::limit(&mut status.pods);
        status::summarize(&mut status, now(), findings, &notes);
        if old != Some(&status) {
            object.metadata.resource_version = self.write_status(object, &status).await?;
        }
        self.reporter.record(object.status.insert(status), notes);
        Ok(())
    }

    /// Returns the new resource version. The reply repeats the whole status, which is not worth parsing.
    async fn write_status(&self, object: &PodResizePolicy, status: &PolicyStatus) -> kube::Result<Option<String>> {
        #[derive(Debug, Serialize)]
        struct StatusPatch<'a> {
            metadata: ObjectMeta,
            status: &'a PolicyStatus,
        }
        #[derive(Deserialize)]
        struct Reply {
            metadata: ObjectMeta,
        }
        let metadata = ObjectMeta { resource_version: object.resource_version(), ..ObjectMeta::default() };
        let parameters = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let request = Request::new(PodResizePolicy::url_path(&(), Some(&self.namespace)))
            .patch_subresource(
                "status",
                &object.name_any(),
                &parameters,
                &Patch::Merge(StatusPatch { metadata, status }),
            )
            .map_err(kube::Error::BuildRequest)?;
        Ok(self.context.client.request::<Reply>(request).await?.metadata.resource_version)
    }
}

/// A policy that only recommends owns nothing, and so has no rival.
fn rivals(
    object: &PodResizePolicy,
    listing: &Listing,
    pods: &[Arc<SelectedPod>],
    mut vpas: HashMap<String, String>,
) -> HashMap<String, String> {
    if object.spec.mode == Mode::Recommend {
        return HashMap::new();
    }
    let own_name = object.name_any();
    let policies = listing.owners.get(&object.namespace().unwrap_or_default()).map_or(&[][..], Vec::as_slice);
    let rival = |pod: &Arc<SelectedPod>| {
        let policy = policies.iter().find(|(name, selector)| *name != own_name && selector.matches(&pod.labels));
        let policy = policy.map(|(name, _)| format!("PodResizePolicy {name}"));
        Some((pod.facts.uid.clone(), policy.or_else(|| vpas.remove(&pod.facts.uid))?))
    };
    pods.iter().filter_map(rival).collect()
}

fn records(object: &PodResizePolicy) -> Vec<Record> {
    object.status.as_ref().map(|status| status.pods.clone()).unwrap_or_default()
}

/// In whole milliseconds, which is as much as a status needs to show.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
