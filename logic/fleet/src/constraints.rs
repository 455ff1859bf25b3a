//! Those of kube-scheduler's filters that need only the pod and the Node, for `plan --cluster`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration};

/// All that those filters read of a Node.
#[derive(Clone, Debug, Default)]
pub struct Constraints {
    name: String,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

impl Constraints {
    pub fn of(node: Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let mut taints = spec.taints.unwrap_or_default();
        taints.retain(|taint| taint.effect != "PreferNoSchedule");
        // The taint follows a cordon only after a while.
        taints.extend((spec.unschedulable == Some(true)).then(|| Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        }));
        Self { name: node.metadata.name.unwrap_or_default(), labels: node.metadata.labels.unwrap_or_default(), taints }
    }

    /// Why the scheduler would not put the pod on this node.
    pub fn refusal(&self, pod: &PodSpec) -> Option<String> {
        let named = pod.node_name.as_ref().filter(|name| !name.is_empty());
        let affinity = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        let is_selected = pod.node_selector.iter().flatten().all(|(key, value)| self.labels.get(key) == Some(value))
            && required.is_none_or(|selector| selector.node_selector_terms.iter().any(|term| self.matches(term)));
        if named.is_some_and(|name| *name != self.name) || !is_selected {
            return Some("the pod's nodeName, nodeSelector or node affinity rules it out".into());
        }
        let is_tolerated = |taint: &Taint| pod.tolerations.iter().flatten().any(|it| tolerates(it, taint));
        // A pod that names its node passes the scheduler by.
        let mut taints = self.taints.iter().filter(|taint| named.is_none() || taint.effect == "NoExecute");
        taints
            .find(|taint| !is_tolerated(taint))
            .map(|taint| format!("the pod does not tolerate its taint {}", taint.key))
    }

    fn matches(&self, term: &NodeSelectorTerm) -> bool {
        let labels = term.match_expressions.iter().flatten().map(|it| (it, self.labels.get(&it.key)));
        let fields = term.match_fields.iter().flatten().map(|it| (it, Some(&self.name)));
        let mut all = labels.chain(fields).peekable();
        all.peek().is_some() && all.all(|(requirement, value)| meets(requirement, value))
    }
}

fn meets(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let numbers = || value?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let allows = |field: &Option<String>, value: &str| text(field).is_empty() || text(field) == value;
    allows(&toleration.effect, &taint.effect)
        && allows(&toleration.key, &taint.key)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

/// What else of this pod the scheduler would go by, and a plan cannot.
pub fn unjudged_constraints(pod: &PodSpec) -> Vec<&'static str> {
    let has_affinity =
        pod.affinity.as_ref().is_some_and(|it| it.pod_affinity.is_some() || it.pod_anti_affinity.is_some());
    let mut ports = pod.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let mut volumes = pod.volumes.iter().flatten();
    let constraints = [
        (has_affinity, "pod affinity"),
        (pod.topology_spread_constraints.as_ref().is_some_and(|it| !it.is_empty()), "topology spread"),
        (ports.any(|port| port.host_port.is_some()), "host ports"),
        (volumes.any(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some()), "persistent volumes"),
    ];
    constraints.into_iter().filter(|&(is_set, _)| is_set).map(|(_, name)| name).collect()
}
