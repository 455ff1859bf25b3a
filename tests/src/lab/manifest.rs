//! Builds pods of busybox containers. Write quantities as the API server prints them, so that they compare as text.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::{BUSYBOX, Pod};

const FINGERPRINT: &str = "lab.test/manifest";

/// A container that sleeps unless it is given a script.
#[derive(Clone, Debug)]
pub struct Container(Value);

impl Container {
    /// With no requests or limits.
    pub fn new(name: &str) -> Self {
        Self(json!({"name": name, "image": BUSYBOX, "resources": {}})).script("")
    }

    /// With requests equal to limits: this much CPU, and 64Mi.
    pub fn guaranteed(name: &str, cpu: &str) -> Self {
        Self::new(name).exactly("cpu", cpu).exactly("memory", "64Mi")
    }

    pub fn request(mut self, resource: &str, quantity: &str) -> Self {
        self.0["resources"]["requests"][resource] = quantity.into();
        self
    }

    pub fn limit(mut self, resource: &str, quantity: &str) -> Self {
        self.0["resources"]["limits"][resource] = quantity.into();
        self
    }

    pub fn exactly(self, resource: &str, quantity: &str) -> Self {
        self.request(resource, quantity).limit(resource, quantity)
    }

    /// Runs a shell script, then sleeps. End a line with `&` to keep it running; `exit` ends the container.
    pub fn script(self, script: &str) -> Self {
        // The kubelet expands `$(NAME)` in a command, and turns `$$` into `$`.
        let script = format!("trap exit TERM\n{script}\nsleep inf & wait").replace('$', "$$");
        self.with("command", json!(["sh", "-c", script]))
    }

    /// Sets any other field.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.0[field] = value;
        self
    }
}

#[derive(Clone, Debug)]
pub struct Manifest(Value);

impl Manifest {
    /// A pod with the label `app: NAME`.
    pub fn new(name: &str, containers: impl IntoIterator<Item = Container>) -> Self {
        Self(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": {"app": name}},
            "spec": {
                "containers": Vec::from_iter(containers.into_iter().map(|container| container.0)),
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                // Setting up a pod's network takes the emulated node seconds, and has no bearing on its cgroups.
                "hostNetwork": true,
            },
        }))
    }

    pub fn init(self, containers: impl IntoIterator<Item = Container>) -> Self {
        self.with("initContainers", containers.into_iter().map(|container| container.0).collect())
    }

    /// Adds the annotation `numapod.io/KEY`.
    pub fn asking(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][format!("numapod.io/{key}")] = value.into();
        self
    }

    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.0["metadata"]["namespace"] = namespace.into();
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    /// Sets any other field of the spec.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.0["spec"][field] = value;
        self
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn json(&self) -> Value {
        let mut pod = self.0.clone();
        pod["metadata"]["annotations"][FINGERPRINT] = self.fingerprint().into();
        pod
    }

    fn fingerprint(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.0.to_string().hash(&mut hasher);
        format!("{:x}", hasher.finish())
    }

    /// Whether `pod` was made from this manifest and runs at its size, so that another test can use it as it is.
    pub(super) fn is_met_by(&self, pod: &Pod) -> bool {
        let sizes = |pod: &Pod| Vec::from_iter(pod.containers().map(|container| container["resources"].clone()));
        pod.0["metadata"]["annotations"][FINGERPRINT] == self.fingerprint()
            && sizes(pod) == sizes(&Pod(self.0.clone()))
            && pod.ensure_resized().is_ok()
    }
}
