use k8s_openapi::api::core::v1::Pod;
use numapod_podspec::{Intent, PodFacts, Rules};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

pub(crate) const MI: u64 = 1 << 20;
pub(crate) const GI: u64 = 1 << 30;

pub(crate) fn seeded() -> Config {
    Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) fn amounts(cpu: &str, memory: &str) -> Value {
    json!({"cpu": cpu, "memory": memory})
}

/// Requests that equal their limits.
pub(crate) fn fixed(cpu: &str, memory: &str) -> Value {
    json!({"requests": amounts(cpu, memory), "limits": amounts(cpu, memory)})
}

pub(crate) fn container(name: &str, resources: Value) -> Value {
    json!({"name": name, "resources": resources})
}

pub(crate) fn guaranteed(name: &str, cpu: &str) -> Value {
    container(name, fixed(cpu, "1Gi"))
}

pub(crate) fn bare(name: &str) -> Value {
    container(name, json!({}))
}

pub(crate) fn istio_proxy() -> Value {
    container("istio-proxy", json!({"requests": amounts("100m", "128Mi"), "limits": amounts("2", "1Gi")}))
}

pub(crate) fn sidecar(mut container: Value) -> Value {
    container["restartPolicy"] = "Always".into();
    container
}

pub(crate) struct Fixture(Value);

pub(crate) fn pod(containers: impl IntoIterator<Item = Value>) -> Fixture {
    let metadata = json!({"name": "db", "namespace": "shop", "uid": "1-2", "generation": 2});
    Fixture(json!({"metadata": metadata, "spec": {"containers": Value::from_iter(containers)}}))
}

impl Fixture {
    /// Sets the field at a dotted path.
    pub(crate) fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *self.at(path) = value.into();
        self
    }

    pub(crate) fn push(mut self, path: &str, item: Value) -> Self {
        match self.at(path) {
            Value::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
        self
    }

    pub(crate) fn init(self, container: Value) -> Self {
        self.push("spec.initContainers", container)
    }

    pub(crate) fn annotated(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][format!("numapod.io/{key}")] = value.into();
        self
    }

    /// Adds the status of a running container.
    pub(crate) fn reporting(self, name: &str, allocated: Value, in_force: Value) -> Self {
        let status = json!({
            "name": name, "containerID": format!("containerd://{name}-id"), "state": {"running": {}},
            "allocatedResources": allocated, "resources": in_force,
        });
        self.push("status.containerStatuses", status)
    }

    pub(crate) fn condition(self, kind: &str, reason: &str) -> Self {
        let condition = json!({
            "type": kind, "status": "True", "reason": reason, "message": "why",
            "lastTransitionTime": "2026-01-02T03:04:05Z",
        });
        self.push("status.conditions", condition)
    }

    /// The kubelet, 1.34 or later, has seen the present spec.
    pub(crate) fn observed(self) -> Self {
        self.with("status.observedGeneration", 2)
    }

    pub(crate) fn pending(self, reason: &str) -> Self {
        self.condition("PodResizePending", reason)
    }

    pub(crate) fn in_progress(self) -> Self {
        self.condition("PodResizeInProgress", "")
    }

    pub(crate) fn object(&self) -> Pod {
        serde_json::from_value(self.0.clone()).expect("the fixture is a Pod")
    }

    pub(crate) fn read(&self) -> PodFacts {
        PodFacts::read(&self.object()).expect("the fixture is readable")
    }

    pub(crate) fn defaulted(&self) -> PodFacts {
        PodFacts::from_manifest(&self.object()).expect("the fixture is valid")
    }

    pub(crate) fn intent(&self) -> Intent {
        self.intent_under(&Rules::default())
    }

    pub(crate) fn intent_under(&self, rules: &Rules) -> Intent {
        let facts = self.read();
        facts.intent(&facts.admitted, rules)
    }

    fn at(&mut self, path: &str) -> &mut Value {
        path.split('.').fold(&mut self.0, |value, field| &mut value[field])
    }
}
