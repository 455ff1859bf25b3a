//! What the extender does unasked: it wakes pods, ends reservations whose time is up, and counts.
//!
//! kube-scheduler tries an unschedulable pod again when the pod changes, but never for a custom resource. A pod's
//! deletion reaches it before the node has published the freed CPUs, so without a wake it would wait five minutes.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, Patch, PatchParams};
use numapod_fleet::Standing;
use numapod_podspec::PodFacts;
use numapod_service::request::within;
use serde_json::json;

use crate::booking::Booking;
use crate::context::Context;

/// Keys under `numapod.io/` itself are the agent's.
const ANNOTATION: &str = "scheduler.numapod.io/woken";
const INTERVAL: Duration = Duration::from_millis(500);
const MAX_WAKES_AT_ONCE: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn run(context: &Context) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let now = Timestamp::now();
        context.ledger().expire(now);
        count(context, now);
        let pods = context.ledger().take_wakes(MAX_WAKES_AT_ONCE, now);
        join_all(pods.iter().map(|pod| wake(context, pod, now))).await;
    }
}

/// Through `status`, which every scheduler may patch. The right to patch pods would let it change their images too.
async fn wake(context: &Context, pod: &PodFacts, now: Timestamp) {
    let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": {ANNOTATION: now.to_string()}}}));
    let pods = Api::<Pod>::namespaced(context.client.clone(), &pod.namespace);
    match within(TIMEOUT, pods.patch_status(&pod.name, &PatchParams::default(), &patch)).await {
        Ok(_) => drop(context.metrics.wakes.inc()),
        Err(error) => {
            tracing::warn!(namespace = pod.namespace, pod = pod.name, %error, "cannot wake the pod");
            context.ledger().wake_again(&pod.uid);
        }
    }
}

fn count(context: &Context, now: Timestamp) {
    const STATES: [&str; 4] = ["placing", "not_placing", "no_live_agent", "malformed"];
    let (ledger, metrics) = (context.ledger(), &context.metrics);
    let gauge = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    let mut counts = [0; STATES.len()];
    for published in ledger.bookings().filter_map(Booking::published) {
        counts[match published {
            Ok(node) if node.standing(now) != Standing::Live => 2,
            Ok(node) => usize::from(!node.places()),
            Err(_) => 3,
        }] += 1;
    }
    for (state, count) in STATES.into_iter().zip(counts) {
        metrics.nodes.get_or_create(&[("state", state)]).set(gauge(count));
    }
    metrics.reservations.set(gauge(ledger.bookings().map(|booking| booking.reservations().len()).sum()));
    metrics.unschedulable.set(gauge(ledger.unschedulable_pods()));
}
