//! What is known of a pod without its agent: the outcome from its condition, and the demand from its spec.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use numapod_api::v1;
use numapod_planner::Demand;
use numapod_podspec::{CONDITION, ConditionReason, Intent, PodFacts, PodState, Rules};
use serde::Serialize;

use crate::cluster::ClusterArgs;
use crate::output::counted;

#[derive(Serialize)]
pub(super) struct Explanation {
    pub pod: Summary,
    pub details: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub namespace: String,
    pub name: String,
    /// Empty until the pod is scheduled.
    pub node: String,
    pub state: State,
    pub reason: String,
    pub pending_resize: Option<v1::PendingResize>,
    pub lost_cpus: bool,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    OnNode(PodState),
    /// No agent has said what became of it.
    Eligible,
    Finished,
}

impl State {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::OnNode(state) => state.as_str(),
            Self::Eligible => "eligible",
            Self::Finished => "finished",
        }
    }
}

impl Serialize for State {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

pub(super) async fn fetch(cluster: &ClusterArgs, wanted: &v1::ExplainRequest, rules: &Rules) -> Result<Explanation> {
    let v1::ExplainRequest { namespace, name } = wanted;
    let cluster = cluster.connect().await?;
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
    let pod = cluster.ask(&format!("get pod {namespace}/{name}"), pods.get(name)).await?;
    let facts = PodFacts::read(&pod).with_context(|| format!("pod {namespace}/{name}"))?;
    Ok(explain(facts, pod.spec.and_then(|spec| spec.node_name).unwrap_or_default(), rules))
}

fn explain(pod: PodFacts, node: String, rules: &Rules) -> Explanation {
    let intent = pod.intent(&pod.admitted, rules);
    let (state, reason) = outcome(&pod, &node, &intent);
    let mut details = vec![format!("its QoS class is {}", pod.qos.as_str())];
    details.extend(intent.demand.iter().flat_map(describe));
    details.extend(intent.required.then(|| "its containers do not start unless it is placed".to_owned()));
    details.extend(intent.warnings);
    let pending_resize = pod.pending_resize().map(|resize| v1::PendingResize {
        reason: resize.reason.as_str().into(),
        since: resize.since.map(|since| since.to_string()).unwrap_or_default(),
        message: resize.message,
    });
    let lost_cpus = !pod.finished && pod.has_lost_cpus();
    Explanation {
        pod: Summary { namespace: pod.namespace, name: pod.name, node, state, reason, pending_resize, lost_cpus },
        details,
    }
}

/// The condition comes before the spec: the agent wrote it, and knows the node's configuration.
fn outcome(pod: &PodFacts, node: &str, intent: &Intent) -> (State, String) {
    if pod.finished {
        return (State::Finished, "it holds no CPUs any more".into());
    }
    if let Some(condition) = &pod.condition {
        let state = match condition.reason {
            ConditionReason::Placed => PodState::Placed,
            ConditionReason::Waiting => PodState::Waiting,
            ConditionReason::Short => PodState::Short,
            ConditionReason::NotEligible | ConditionReason::Released => PodState::Shared,
        };
        return (State::OnNode(state), condition.message.clone());
    }
    match (&intent.demand, node) {
        (None, _) => (State::OnNode(PodState::Shared), intent.reason.clone()),
        (Some(_), "") => (State::Eligible, "it is not scheduled to a node yet".into()),
        (Some(_), _) => (
            State::Eligible,
            format!(
                "it has no {CONDITION} condition; on its node the agent may be absent, not in mode enforce, set to \
                 leave this pod out, or under the kubelet's static policy"
            ),
        ),
    }
}

fn describe(demand: &Demand) -> Vec<String> {
    let cpus = |count: u32, noun| counted(count as usize, noun);
    let exclusive = demand.exclusive.iter();
    let mut lines: Vec<_> =
        exclusive.map(|(name, count)| format!("container {name} asks for {}", cpus(*count, "exclusive CPU"))).collect();
    if demand.pool_cpus() > 0 {
        lines.push(format!("its budget leaves a pod pool of {}", cpus(demand.pool_cpus(), "CPU")));
    }
    let rules = [
        (demand.single_node, "it must not span NUMA nodes"),
        (demand.whole_cores, "its exclusive containers take only whole cores"),
        (demand.bind_memory, "its memory is bound to its NUMA nodes"),
    ];
    lines.extend(rules.into_iter().filter(|(holds, _)| *holds).map(|(_, rule)| rule.to_owned()));
    lines
}
