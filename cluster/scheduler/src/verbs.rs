//! Answers kube-scheduler's four calls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Binding, ObjectReference, Pod};
use kube::api::{Api, ObjectMeta, PostParams};
use numapod_service::request::{self, within};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::context::Context;
use crate::wire::{Bind, Candidates, Filtered, HostScore, Outcome, Preempted, Preemption};

/// A pod of the largest size that the API allows, and three times the nodes that Kubernetes supports.
const MAX_REQUEST_BYTES: usize = 8 << 20;
/// Both together stay under the `httpTimeout` of 10 s in the chart's scheduler configuration.
const BIND_QUEUE_TIME: Duration = Duration::from_secs(4);
const BIND_TIME: Duration = Duration::from_secs(5);

/// The reply as JSON, or why the request cannot be answered.
type Answer = Result<Vec<u8>, String>;

pub(crate) fn router(context: Arc<Context>) -> Router {
    Router::new()
        .route("/filter", verb("filter", |context, body| std::future::ready(filter(&context, &body))))
        .route("/prioritize", verb("prioritize", |context, body| std::future::ready(prioritize(&context, &body))))
        .route("/preempt", verb("preempt", |context, body| std::future::ready(preempt(&context, &body))))
        .route("/bind", verb("bind", bind))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(context)
}

fn verb<Work>(name: &'static str, answer: fn(Arc<Context>, Bytes) -> Work) -> MethodRouter<Arc<Context>>
where
    Work: Future<Output = Answer> + Send + 'static,
{
    post(async move |State(context): State<Arc<Context>>, body: Bytes| -> Response {
        let started = Instant::now();
        let answer = answer(context.clone(), body).await;
        context.metrics.requests.get_or_create(&[("verb", name)]).observe(started.elapsed().as_secs_f64());
        match answer {
            Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
            Err(cause) => {
                tracing::warn!(verb = name, "{cause}");
                (StatusCode::BAD_REQUEST, cause).into_response()
            }
        }
    })
}

fn read<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| format!("cannot read the request; is nodeCacheCapable set? {error}"))
}

fn reply(value: &impl Serialize) -> Answer {
    serde_json::to_vec(value).map_err(|error| error.to_string())
}

fn filter(context: &Context, body: &[u8]) -> Answer {
    let Candidates { pod, node_names } = read(body)?;
    let (names, mut ledger) = (node_names.iter().map(|name| &*name.0), context.ledger());
    if let Err(cause) = ledger.check_listed() {
        return reply(&Outcome { error: cause.into() });
    }
    let mut filtered = Filtered::default();
    for (name, refusal) in names.clone().zip(ledger.filter(&pod.facts, names, Timestamp::now())) {
        match refusal {
            None => filtered.node_names.push(name),
            Some(refusal) => filtered.failed_and_unresolvable_nodes.push((name, refusal.as_str())),
        }
    }
    reply(&filtered)
}

fn prioritize(context: &Context, body: &[u8]) -> Answer {
    let Candidates { pod, node_names } = read(body)?;
    let names = node_names.iter().map(|name| &*name.0);
    let scores = context.ledger().scores(&pod.facts, names.clone(), Timestamp::now()).unwrap_or_default();
    reply(&Vec::from_iter(names.zip(scores).map(|(host, score)| HostScore { host, score })))
}

fn preempt(context: &Context, body: &[u8]) -> Answer {
    let Preemption { pod, node_name_to_meta_victims } = read(body)?;
    let (mut candidates, mut ledger) = (node_name_to_meta_victims.unwrap_or_default(), context.ledger());
    ledger.check_listed()?;
    let uids =
        candidates.iter().map(|(node, it)| (node.clone(), it.pods.iter().flatten().map(|it| it.uid.clone()).collect()));
    let mut kept = BTreeMap::from_iter(uids);
    ledger.preempt(&pod.facts, &mut kept, Timestamp::now());
    candidates.retain(|node, _| kept.contains_key(node));
    reply(&Preempted { node_name_to_meta_victims: candidates })
}

async fn bind(context: Arc<Context>, body: Bytes) -> Answer {
    let (outcome, error) = try_bind(&context, read(&body)?).await.err().unwrap_or(("bound", String::new()));
    context.metrics.binds.get_or_create(&[("outcome", outcome)]).inc();
    reply(&Outcome { error })
}

/// The error is the outcome for the metric, and the cause.
async fn try_bind(context: &Context, bind: Bind) -> Result<(), (&'static str, String)> {
    let Bind { pod_name, pod_namespace, pod_uid, node } = bind;
    let busy = || ("failed", "numapod has too many binds waiting for the API server".to_owned());
    let _place = context.binds.try_acquire().map_err(|_| busy())?;
    let _turn = timeout(BIND_QUEUE_TIME, context.binds_in_flight.acquire()).await.map_err(|_| busy())?;
    let may_land_anyway = context.ledger().is_binding(&pod_uid, &node);
    context.ledger().begin_bind(&pod_uid, &node, Timestamp::now()).map_err(|cause| ("refused", cause.to_owned()))?;

    let binding = Binding {
        metadata: ObjectMeta { name: Some(pod_name.clone()), uid: Some(pod_uid.clone()), ..ObjectMeta::default() },
        target: ObjectReference { kind: Some("Node".into()), name: Some(node.clone()), ..ObjectReference::default() },
    };
    let (pods, params) = (Api::<Pod>::namespaced(context.client.clone(), &pod_namespace), PostParams::default());
    let sent = within(BIND_TIME, pods.create_subresource::<_, IgnoredAny>("binding", &pod_name, &params, &binding));
    sent.await.map(drop).map_err(|error: request::Error| {
        // After a timeout or a server's error the pod may be bound all the same. The watch will tell.
        let has_failed = error.code().is_some_and(|code| (400..500).contains(&code));
        if has_failed && !may_land_anyway {
            context.ledger().abandon_bind(&pod_uid, &node, Timestamp::now());
        }
        (if has_failed { "failed" } else { "unknown" }, format!("cannot bind the pod to node {node}: {error}"))
    })
}
