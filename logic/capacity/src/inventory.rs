//! What is kept of the cluster: each node's sums, and a few numbers for each of its pods.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use numapod_fleet::{Malformed, Reader, Standing, Status};
use numapod_podspec::{Capacity, ConditionReason, Headroom, PendingResize, PodFacts, PodState, Resources};

use crate::budgets::{BudgetId, Budgets};
use crate::text::amounts;

#[derive(Default)]
pub struct Inventory {
    pub(crate) nodes: BTreeMap<String, Host>,
    /// `None` when they may not be listed.
    pub budgets: Option<Budgets>,
    left_out: usize,
    first_left_out: Option<String>,
    /// Why the NUMA nodes of some nodes are unknown.
    unknown_numa: Vec<String>,
}

pub(crate) struct Host {
    pub capacity: Capacity,
    pub ready: bool,
    /// Set by `spec.podPreemptionPolicy.disableResizePreemption`.
    pub opted_out: bool,
    pub pods: Vec<Tenant>,
    /// From its `NodePlacement`, if that can be gone by.
    pub largest_fit_cpus: Option<u32>,
}

/// A pod that takes room on a node.
pub(crate) struct Tenant {
    pub namespace: String,
    pub name: String,
    pub class: Class,
    /// Whether the report is to list it. Every pod counts in the sums.
    pub is_chosen: bool,
    pub started: Option<Timestamp>,
    pub is_static: bool,
    pub terminating: bool,
    /// What the scheduler counts.
    pub committed: Resources,
    /// What the kubelet counts.
    pub held: Resources,
    /// The part of `held` that it is already giving up, by ending or by shrinking.
    pub releasing: Resources,
    pub budgets: Vec<BudgetId>,
    pub resize: Option<Box<Resize>>,
    pub unplaced: Option<Box<Unplaced>>,
    /// The agent's words, if it had exclusive CPUs and is no longer eligible.
    pub lost_cpus: Option<Box<str>>,
}

/// A PriorityClass as pods carry it. They keep these values when the class itself is changed or deleted.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class {
    pub priority: i32,
    pub name: Option<String>,
    /// False for `preemptionPolicy: Never`.
    pub preempts: bool,
}

pub(crate) struct Resize {
    pub pending: PendingResize,
    pub applied: Resources,
    pub desired: Resources,
    pub facts: PodFacts,
    /// `None` where the node's placements are unknown.
    pub placement: Option<numapod_fleet::Resize>,
}

pub(crate) struct Unplaced {
    pub state: PodState,
    pub since: Option<Timestamp>,
    pub message: String,
    pub missing_cpus: Option<u32>,
}

impl Inventory {
    pub fn add_node(&mut self, node: &Node) {
        let capacity = match Capacity::of_node(node) {
            Ok(capacity) => capacity,
            Err(error) => return self.leave_out(format!("node {}: {error}", node.name_any())),
        };
        let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
        let ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let policy = node.spec.as_ref().and_then(|spec| spec.pod_preemption_policy.as_ref());
        let opted_out =
            policy.and_then(|it| it.disable_resize_preemption.as_ref()).is_some_and(|keys| !keys.is_empty());
        self.nodes
            .insert(node.name_any(), Host { capacity, ready, opted_out, pods: Vec::new(), largest_fit_cpus: None });
    }

    /// Takes an unfinished pod that is bound to a node. Its node and the budgets must have been added.
    pub fn add_pod(&mut self, pod: &Pod) {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default();
        let cause = match (PodFacts::read(pod), self.nodes.get_mut(node)) {
            (Ok(facts), Some(host)) => {
                host.capacity.add(&facts);
                let budgets = self.budgets.as_ref().map(|budgets| budgets.covering(&facts.namespace, pod.labels()));
                return host.pods.push(Tenant::new(pod, facts, &host.capacity, budgets.unwrap_or_default()));
            }
            (Ok(_), None) => format!("its node {node} is not in the report"),
            (Err(error), _) => error.to_string(),
        };
        self.leave_out(format!("pod {}/{}: {cause}", pod.namespace().unwrap_or_default(), pod.name_any()));
    }

    /// Takes what a node has published. Its pods must have been added.
    pub fn add_placement(
        &mut self,
        node: &str,
        status: Result<Status, Malformed>,
        reader: &mut Reader,
        now: Timestamp,
    ) {
        let Some(host) = self.nodes.get_mut(node) else { return };
        let mut resizes = Vec::from_iter(host.pods.iter_mut().filter_map(|pod| pod.resize.as_deref_mut()));
        let is_resized = |uid: &str| resizes.iter().any(|resize| resize.facts.cgroup_uid == uid);
        let read = status.and_then(|status| reader.node(status, is_resized)).map_err(|malformed| malformed.to_string());
        let live = read.and_then(|read| match read.standing(now) {
            Standing::Live => Ok(read),
            standing => Err(standing.to_string()),
        });
        match live {
            Ok(live) => {
                host.largest_fit_cpus = Some(live.allocator().largest_fit().cpus);
                resizes.iter_mut().for_each(|it| it.placement = Some(live.judge_resize(&it.facts, &it.facts.desired)));
            }
            Err(cause) => self.lack_placements(format!("the NUMA nodes of node {node} are unknown, as {cause}")),
        }
    }

    pub fn lack_placements(&mut self, cause: String) {
        self.unknown_numa.push(cause);
    }

    /// Leaves only these pods to be listed, and only their nodes. It takes a namespace and a name.
    pub fn choose(&mut self, is_chosen: impl Fn(&str, &str) -> bool) {
        self.nodes.retain(|_, host| {
            host.pods.iter_mut().for_each(|pod| pod.is_chosen = is_chosen(&pod.namespace, &pod.name));
            host.pods.iter().any(|pod| pod.is_chosen)
        });
    }

    /// Why a neighbour could be evicted if this pod of `node` were resized to `requests`.
    pub fn eviction_risk(&self, node: &str, facts: &PodFacts, requests: Resources) -> Option<String> {
        // With no Node there is no kubelet, and nothing to preempt for.
        let host = self.nodes.get(node)?;
        let is_own = |other: &Tenant| other.namespace == facts.namespace && other.name == facts.name;
        let pod = host.pods.iter().find(|other| is_own(other));
        let grows = pod.is_none_or(|pod| !requests.saturating_sub(pod.held).is_zero());
        if let Some(unread) = self.first_left_out.as_ref().filter(|_| grows) {
            return Some(format!("the room on node {node} is unknown: {unread}"));
        }
        let pod = pod?;
        let has_victims = host.pods.iter().any(|other| other.is_evictable() && other.class.priority < facts.priority);
        // Only the scheduler heeds the pod's policy and the node's.
        if !has_victims || !(facts.is_critical() || (pod.class.preempts && !host.opted_out)) {
            return None;
        }
        // What others only wait for may be admitted first, and so stands in the way of growth.
        let counted = |other: &Tenant| if grows { other.committed } else { other.held };
        let others = host.sum(counted).saturating_sub(counted(pod));
        let lacking = amounts(host.shortfall(requests, others));
        (!lacking.is_empty()).then(|| format!("node {node} lacks {lacking}, and would evict other pods for this one"))
    }

    /// What a report from this inventory lacks.
    pub fn warnings(&self) -> Vec<String> {
        let count = format!("{} {}", self.left_out, if self.left_out == 1 { "object" } else { "objects" });
        let left_out = self.first_left_out.iter().map(|first| format!("{count} left out, first {first}"));
        let no_budgets = "not allowed to list poddisruptionbudgets, so the report does not say which pods they cover";
        left_out.chain(self.budgets.is_none().then(|| no_budgets.to_owned())).chain(self.unknown_numa.clone()).collect()
    }

    fn leave_out(&mut self, what: String) {
        self.left_out += 1;
        self.first_left_out.get_or_insert(what);
    }
}

impl Host {
    pub(crate) fn sum(&self, amount: impl Fn(&Tenant) -> Resources) -> Resources {
        self.pods.iter().map(amount).fold(Resources::default(), Resources::saturating_add)
    }

    /// What a pod that asks for `wanted` lacks beside `others`.
    pub(crate) fn shortfall(&self, wanted: Resources, others: Resources) -> Resources {
        Headroom::new(self.capacity.allocatable, others).shortfall(wanted)
    }
}

impl Tenant {
    fn new(pod: &Pod, facts: PodFacts, node: &Capacity, budgets: Vec<BudgetId>) -> Self {
        let spec = pod.spec.as_ref();
        let class = Class {
            priority: facts.priority,
            name: spec.and_then(|spec| spec.priority_class_name.clone()).filter(|name| !name.is_empty()),
            preempts: spec.and_then(|spec| spec.preemption_policy.as_deref()) != Some("Never"),
        };
        let held = facts.held(node.counting);
        let kept = if facts.terminating { Resources::default() } else { facts.requests(&facts.admitted) };
        let resize = facts.pending_resize().filter(|_| !facts.terminating).map(|pending| {
            Box::new(Resize {
                pending,
                applied: facts.requests(&facts.applied),
                desired: facts.requests(&facts.desired),
                facts: facts.clone(),
                placement: None,
            })
        });
        let loss = facts.condition.as_ref().filter(|_| facts.has_lost_cpus() && !facts.terminating);
        Self {
            class,
            is_chosen: true,
            started: pod.status.as_ref().and_then(|status| status.start_time.as_ref()).map(|time| time.0),
            is_static: facts.is_static,
            terminating: facts.terminating,
            committed: facts.committed(node.counting),
            held,
            releasing: held.saturating_sub(kept),
            budgets,
            resize,
            unplaced: Unplaced::of(&facts).map(Box::new),
            lost_cpus: loss.map(|condition| condition.message.as_str().into()),
            namespace: facts.namespace,
            name: facts.name,
        }
    }
}

impl Unplaced {
    fn of(facts: &PodFacts) -> Option<Self> {
        let condition = facts.condition.as_ref().filter(|_| !facts.terminating)?;
        let state = match condition.reason {
            ConditionReason::Waiting => PodState::Waiting,
            ConditionReason::Short => PodState::Short,
            ConditionReason::Placed | ConditionReason::NotEligible | ConditionReason::Released => return None,
        };
        // A readiness gate keeps the status true, and then the condition's time is when the pod was first placed.
        let since = facts.condition_since.filter(|_| !condition.is_true);
        Some(Self { state, since, message: condition.message.clone(), missing_cpus: facts.missing_cpus() })
    }
}
