//! What is known of a pod without its agent: the outcome from its condition, and the demand from its spec.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use numapod_api::v1;
use numapod_planner::{CoreKind, Demand, IsolatedCpus, Spread};
use numapod_podspec::{CONDITION, ConditionReason, Intent, PodFacts, PodState, Rules};
use serde::Serialize;

use super::lines::{write_details, write_headline, write_resize};
use crate::answers::{Resize, is_owed_cpus};
use crate::output::{Table, counted, printable};

const MAX_REASONS_SHOWN: usize = 20;

#[derive(Serialize)]
pub(super) struct Explanation {
    pod: Summary,
    details: Vec<String>,
    /// For a pod that is not scheduled yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeAnswer>,
    pub unjudged: Vec<String>,
    /// Why the agents' word is missing, where that is no fault of a node.
    #[serde(skip)]
    pub lack: Option<String>,
    #[serde(skip)]
    is_required: bool,
    /// By its scheduler's word, which also goes by what the nodes' answers leave out.
    #[serde(skip)]
    is_unschedulable: bool,
}

#[derive(Serialize)]
pub(super) struct NodeAnswer {
    pub name: String,
    /// `None` if it has room for the pod's exclusive CPUs.
    pub refusal: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    namespace: String,
    name: String,
    /// Empty until the pod is scheduled.
    node: String,
    state: State,
    reason: String,
    pending_resize: Option<v1::PendingResize>,
    lost_cpus: bool,
}

#[derive(Clone, Copy)]
enum State {
    OnNode(PodState),
    /// No agent has said what became of it.
    Eligible,
    Finished,
}

impl State {
    fn as_str(self) -> &'static str {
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

pub(super) fn explain(object: &Pod, pod: &PodFacts, rules: &Rules) -> Explanation {
    let node = object.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
    let intent = pod.intent(&pod.admitted, rules);
    let (state, reason) = outcome(pod, &node, &intent);
    let mut details = vec![format!("its QoS class is {}", pod.qos.as_str())];
    details.extend(intent.demand.iter().flat_map(describe));
    details.extend(intent.required.then(|| "its containers do not start unless it is placed".to_owned()));
    details.extend(intent.warnings);
    let mut conditions = object.status.iter().flat_map(|status| &status.conditions).flatten();
    let scheduling = conditions.find(|it| it.type_ == "PodScheduled" && node.is_empty());
    details
        .extend(scheduling.and_then(|it| it.message.as_ref()).map(|message| format!("its scheduler says: {message}")));
    let pending_resize = pod.pending_resize().map(|resize| v1::PendingResize {
        reason: resize.reason.as_str().into(),
        since: resize.since.map(|since| since.to_string()).unwrap_or_default(),
        message: resize.message,
    });
    let lost_cpus = !pod.finished && pod.has_lost_cpus();
    let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
    let pod = Summary { namespace, name, node, state, reason, pending_resize, lost_cpus };
    let (nodes, unjudged, lack) = Default::default();
    let is_unschedulable = scheduling.is_some_and(|it| it.reason.as_deref() == Some("Unschedulable"));
    Explanation { pod, details, nodes, unjudged, lack, is_required: intent.required, is_unschedulable }
}

impl Explanation {
    pub(super) fn is_finding(&self) -> bool {
        let is_refused = !self.nodes.is_empty() && self.nodes.iter().all(|node| node.refusal.is_some());
        self.pod.lost_cpus
            || matches!(self.pod.state, State::OnNode(state) if is_owed_cpus(state))
            || (self.is_required && (is_refused || self.is_unschedulable))
            || !self.unjudged.is_empty()
    }

    /// Nodes with the same answer share a row.
    fn write_nodes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = BTreeMap::<_, Vec<&str>>::new();
        self.nodes.iter().for_each(|node| rows.entry(node.refusal.as_deref()).or_default().push(&node.name));
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|(refusal, names)| (refusal.is_some(), std::cmp::Reverse(names.len())));
        let mut table = Table::new(["NODE", "ANSWER"]);
        for (refusal, names) in rows.iter().take(MAX_REASONS_SHOWN) {
            let more = if names.len() > 1 { format!(" and {} more", names.len() - 1) } else { String::new() };
            table.row([&format!("{}{more}", names[0]), refusal.unwrap_or("it has room for the pod's exclusive CPUs")]);
        }
        write!(f, "\n{table}")?;
        let hidden: usize = rows.iter().skip(MAX_REASONS_SHOWN).map(|(_, names)| names.len()).sum();
        if hidden > 0 { writeln!(f, "and {}; `-o json` lists all", counted(hidden, "other node")) } else { Ok(()) }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod, details, nodes, unjudged, lack, .. } = self;
        write_headline(f, &format!("{}/{}", pod.namespace, pod.name), pod.state.as_str(), &pod.reason)?;
        write_resize(f, pod.pending_resize.clone().map(Resize).as_ref())?;
        write_details(f, details)?;
        if !nodes.is_empty() {
            self.write_nodes(f)?;
        }
        unjudged.iter().try_for_each(|what| writeln!(f, "\ncannot judge {}", printable(what)))?;
        lack.iter()
            .try_for_each(|lack| writeln!(f, "\nThis is only from the pod's spec and condition: {}", printable(lack)))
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
        (demand.spread == Spread::Even, "it takes the fewest NUMA nodes, in equal parts"),
        (demand.spread == Spread::All, "it takes equal parts of every NUMA node"),
        (demand.core_kind == CoreKind::Fastest, "it takes only performance cores"),
        (demand.isolated_cpus == IsolatedCpus::Only, "its exclusive containers take only isolated CPUs"),
        (demand.isolated_cpus == IsolatedCpus::Never, "it takes no isolated CPU"),
    ];
    lines.extend(rules.into_iter().filter(|(holds, _)| *holds).map(|(_, rule)| rule.to_owned()));
    lines
}
