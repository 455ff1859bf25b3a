//! What the leader does: at each interval it lists the policies, and starts an evaluation of each.
//!
//! A policy has at most one evaluation at a time, and a slow one delays no other's next turn. Dropping the future
//! of [`lead`] ends every evaluation and watch.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::Selector;
use numapod_service::{list, request};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, timeout};

use crate::context::{Context, Listing};
use crate::crd::{Mode, PodResizePolicy};
use crate::reconcile::Reconciler;
use crate::version::Version;

/// Bounds the load on Prometheus, and the responses that are in memory at once.
const PARALLEL_EVALUATIONS: usize = 8;
/// Above the time that a policy's queries may take when each of them times out.
const EVALUATION_TIMEOUT: Duration = Duration::from_secs(240);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 100;

pub(crate) async fn lead(context: Context) -> Infallible {
    let _each_policy_will_say = timeout(LIST_TIMEOUT, context.cluster.answered()).await;
    let context = Arc::new(context);
    let permits = Arc::new(Semaphore::new(PARALLEL_EVALUATIONS));
    // Each policy, by UID, is in one of these two, or is new.
    let mut idle: HashMap<String, Reconciler> = HashMap::new();
    let mut busy: HashSet<String> = HashSet::new();
    let mut evaluations = JoinSet::new();
    let mut ticks = tokio::time::interval(context.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if let Err(cause) = context.cluster.check() {
            tracing::warn!("no resize can start: {cause}");
            context.metrics.errors.inc();
        }
        // Before the listing, so that it shows the last status that each idle policy wrote.
        while let Some(finished) = evaluations.try_join_next() {
            let (uid, reconciler) = finished.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            busy.remove(&uid);
            idle.insert(uid, reconciler);
        }
        let Some((policies, listing)) =
            attempt(&context, "listing policies", LIST_TIMEOUT, list(&context.client)).await
        else {
            continue;
        };
        let listed: HashSet<String> = policies.iter().filter_map(ResourceExt::uid).collect();
        idle.retain(|uid, _| listed.contains(uid));

        let listing = Arc::new(listing);
        for policy in policies {
            let Some(uid) = policy.uid().filter(|uid| busy.insert(uid.clone())) else { continue };
            let mut reconciler = idle.remove(&uid).unwrap_or_else(|| Reconciler::new(context.clone(), &policy));
            let (context, listing, permits) = (context.clone(), listing.clone(), permits.clone());
            evaluations.spawn(async move {
                let _permit = permits.acquire().await;
                let what = format!("evaluating {}/{}", policy.namespace().unwrap_or_default(), policy.name_any());
                attempt(&context, &what, EVALUATION_TIMEOUT, reconciler.evaluate(policy, &listing)).await;
                (uid, reconciler)
            });
        }
    }
}

/// Whatever fails is tried again at the next interval.
async fn attempt<T>(
    context: &Context,
    what: &str,
    limit: Duration,
    work: impl Future<Output = Result<T, impl Into<request::Error>>>,
) -> Option<T> {
    match timeout(limit, work).await.map(|result| result.map_err(Into::into)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) if error.code() == Some(409) => {
            tracing::debug!("{what}: it has changed, and will be read again");
            return None;
        }
        Ok(Err(error)) => tracing::warn!(%error, "{what} failed"),
        Err(_) => tracing::warn!("{what} took over {limit:?}"),
    }
    context.metrics.errors.inc();
    None
}

async fn list(client: &kube::Client) -> Result<(Vec<PodResizePolicy>, Listing), request::Error> {
    let mut policies: Vec<PodResizePolicy> = Vec::new();
    let params = ListParams::default().limit(PAGE_SIZE);
    list::for_each::<_, PodResizePolicy>(client, None, params, LIST_TIMEOUT, |policy| policies.push(policy)).await?;

    let mut owners: HashMap<_, Vec<_>> = HashMap::new();
    for policy in policies.iter().filter(|policy| policy.spec.mode == Mode::Apply) {
        let owner = Selector::try_from(policy.spec.selector.clone()).map(|selector| (policy.name_any(), selector));
        owners.entry(policy.namespace().unwrap_or_default()).or_default().extend(owner);
    }
    let version = Version::of_minor(&client.apiserver_version().await?.minor);
    Ok((policies, Listing { owners, version }))
}
