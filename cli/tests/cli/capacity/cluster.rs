//! A scripted cluster, and its objects as the kubelet leaves them.

use jiff::{SignedDuration, Timestamp};
use numapod_tests::api_server::ApiServer;
use serde_json::{Value, json};

use crate::support::{Run, numapod};

pub(super) const GI: u64 = 1 << 30;

pub(super) struct Cluster {
    pub api: ApiServer,
}

impl Cluster {
    /// The node is `n1`.
    pub(super) fn with_node(cpu: &str) -> Self {
        let api = ApiServer::start();
        api.put(node("n1", cpu));
        Self { api }
    }

    pub(super) fn add(&self, pods: impl IntoIterator<Item = Pod>) {
        pods.into_iter().for_each(|pod| self.api.put(pod.0));
    }

    pub(super) fn budget(&self, name: &str, selector: Value, disruptions_allowed: i32) {
        self.api.put(json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name, "namespace": "shop"},
            "spec": {"selector": selector}, "status": {"disruptionsAllowed": disruptions_allowed},
        }));
    }

    pub(super) fn opt_out(&self, node: &str) {
        let policy = json!({"disableResizePreemption": ["example.com/autoscaler"]});
        self.api.edit("nodes", "", node, |node| node["spec"]["podPreemptionPolicy"] = policy);
    }

    pub(super) fn run(&self, args: &[&str]) -> Run {
        numapod(&[&["capacity", "--kubeconfig", self.api.kubeconfig().to_str().unwrap()], args].concat(), "")
    }

    pub(super) fn json(&self, args: &[&str]) -> Value {
        let run = self.run(&[&["-o", "json"], args].concat());
        assert!(run.code < 2, "{}", run.stderr);
        serde_json::from_str(&run.stdout).unwrap()
    }
}

pub(super) fn node(name: &str, cpu: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
        "status": {"allocatable": {"cpu": cpu, "memory": "16Gi"}, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn amounts(cpu: &str) -> Value {
    json!({"cpu": cpu, "memory": "1Gi"})
}

fn seconds_ago(seconds: i64) -> String {
    (Timestamp::now() - SignedDuration::from_secs(seconds)).to_string()
}

pub(super) struct Pod(Value);

impl Pod {
    /// A running Guaranteed pod with 1Gi, in `shop` on `n1`.
    pub(super) fn new(name: &str, cpu: &str) -> Self {
        let resources = json!({"requests": amounts(cpu), "limits": amounts(cpu)});
        Self(json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "shop", "generation": 2},
            "spec": {"nodeName": "n1", "containers": [{"name": "app", "resources": resources}]},
            "status": {
                "phase": "Running", "observedGeneration": 2,
                "containerStatuses": [{"name": "app", "allocatedResources": amounts(cpu), "resources": resources}],
            },
        }))
    }

    /// Sets the field at a dotted path, in which a number is an index.
    pub(super) fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.0, |parent, field| match field.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[field],
        }) = value.into();
        self
    }

    pub(super) fn on(self, node: &str) -> Self {
        self.with("spec.nodeName", node)
    }

    pub(super) fn label(self, key: &str, value: &str) -> Self {
        self.with(&format!("metadata.labels.{key}"), value)
    }

    pub(super) fn priority(self, class: &str, value: i32) -> Self {
        self.with("spec.priorityClassName", class).with("spec.priority", value)
    }

    pub(super) fn asking(self, amounts: &Value) -> Self {
        self.with("spec.containers.0.resources", json!({"requests": amounts, "limits": amounts}))
    }

    pub(super) fn resizing(self, desired: &str, admitted: &str) -> Self {
        self.asking(&amounts(desired)).with("status.containerStatuses.0.allocatedResources", amounts(admitted))
    }

    pub(super) fn deferred(self, desired: &str) -> Self {
        let pod = self.asking(&amounts(desired)).condition("PodResizePending", "Deferred");
        pod.with("status.conditions.0.message", "Node didn't have enough resource: cpu")
    }

    /// The pod's one condition, set five minutes ago.
    pub(super) fn condition(self, kind: &str, reason: &str) -> Self {
        let status = if kind == "numapod.io/Placed" && reason != "Placed" { "False" } else { "True" };
        let condition = json!({"type": kind, "status": status, "reason": reason, "message": "the cause"});
        self.with("status.conditions", json!([condition])).pending_for(300)
    }

    pub(super) fn pending_for(self, seconds: i64) -> Self {
        self.with("status.conditions.0.lastTransitionTime", seconds_ago(seconds))
    }

    pub(super) fn started(self, seconds: i64) -> Self {
        self.with("status.startTime", seconds_ago(seconds))
    }

    pub(super) fn terminating(self) -> Self {
        self.with("metadata.deletionTimestamp", seconds_ago(1))
    }

    pub(super) fn mirrored(self) -> Self {
        self.with("metadata.annotations", json!({"kubernetes.io/config.mirror": "abc"}))
    }
}
