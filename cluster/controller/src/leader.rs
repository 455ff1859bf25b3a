//! What the leader does: at each interval it lists the policies, and starts an evaluation of each.
//!
//! A policy has at most one evaluation at a time, and a slow one delays no other's next turn. Dropping the future
//! of [`lead`] ends every evaluation and watch.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::{Api, ListParams};
use kube::core::Selector;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, timeout};

use crate::cluster::Cluster;
use crate::crd::{Mode, PodResizePolicy};
use crate::metrics::Metrics;
use crate::prometheus::Prometheus;
use crate::reconcile::Reconciler;

/// Bounds the load on Prometheus, and the responses that are in memory at once.
const PARALLEL_EVALUATIONS: usize = 8;
/// Above the time that a policy's queries may take when each of them times out.
const EVALUATION_TIMEOUT: Duration = Duration::from_secs(240);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 100;
/// The first Kubernetes that can resize a pod with `spec.resources`, given its feature gate.
const POD_LEVEL_RESIZE_MINOR: u32 = 35;

pub(crate) struct Context {
    pub(crate) client: kube::Client,
    pub(crate) prometheus: Arc<Prometheus>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) cluster: Cluster,
    pub(crate) interval: Duration,
}

/// What one listing tells every evaluation.
pub(crate) struct Survey {
    /// By namespace, the name and selector of each policy in Apply mode.
    pub(crate) owners: HashMap<String, Vec<(String, Selector)>>,
    pub(crate) resizes_budgets: bool,
}

pub(crate) async fn lead(context: Context) -> Infallible {
    context.cluster.listed().await;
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
        // Before the listing, so that it shows the last status that each idle policy wrote.
        while let Some(finished) = evaluations.try_join_next() {
            let (uid, reconciler) = finished.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            busy.remove(&uid);
            idle.insert(uid, reconciler);
        }
        let Some((policies, survey)) = attempt(&context, "listing policies", LIST_TIMEOUT, list(&context.client)).await
        else {
            continue;
        };
        let listed: HashSet<String> = policies.iter().filter_map(ResourceExt::uid).collect();
        idle.retain(|uid, _| listed.contains(uid));

        let survey = Arc::new(survey);
        for policy in policies {
            let Some(uid) = policy.uid().filter(|uid| busy.insert(uid.clone())) else { continue };
            let mut reconciler = idle.remove(&uid).unwrap_or_else(|| Reconciler::new(context.clone(), &policy));
            let (context, survey, permits) = (context.clone(), survey.clone(), permits.clone());
            evaluations.spawn(async move {
                let _permit = permits.acquire().await;
                let what = format!("evaluating {}/{}", policy.namespace().unwrap_or_default(), policy.name_any());
                attempt(&context, &what, EVALUATION_TIMEOUT, reconciler.evaluate(policy, &survey)).await;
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
    work: impl Future<Output = kube::Result<T>>,
) -> Option<T> {
    match timeout(limit, work).await {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(kube::Error::Api(status))) if status.code == 409 => {
            tracing::debug!("{what}: it has changed, and will be read again");
            return None;
        }
        Ok(Err(error)) => tracing::warn!(%error, "{what} failed"),
        Err(_) => tracing::warn!("{what} took over {limit:?}"),
    }
    context.metrics.errors.inc();
    None
}

async fn list(client: &kube::Client) -> kube::Result<(Vec<PodResizePolicy>, Survey)> {
    let api = Api::<PodResizePolicy>::all(client.clone());
    let mut parameters = ListParams::default().limit(PAGE_SIZE);
    let mut policies = Vec::new();
    loop {
        let page = api.list(&parameters).await?;
        policies.extend(page.items);
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            break;
        }
    }

    let mut owners: HashMap<_, Vec<_>> = HashMap::new();
    for policy in policies.iter().filter(|policy| policy.spec.mode == Mode::Apply) {
        let owner = Selector::try_from(policy.spec.selector.clone()).map(|selector| (policy.name_any(), selector));
        owners.entry(policy.namespace().unwrap_or_default()).or_default().extend(owner);
    }
    // Managed clusters report a minor version such as "34+". Where it cannot be read, the API server's refusal tells.
    let minor = client.apiserver_version().await?.minor.trim_end_matches('+').parse::<u32>().ok();
    let resizes_budgets = minor.is_none_or(|minor| minor >= POD_LEVEL_RESIZE_MINOR);
    Ok((policies, Survey { owners, resizes_budgets }))
}
