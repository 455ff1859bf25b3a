//! The peers, and replicas of the controller to run against them.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use kube::config::{KubeConfigOptions, Kubeconfig};
use numapod_controller::{Controller, Options, PrometheusOptions};
use numapod_tests::api_server::{ApiServer, Request, Verb};
use numapod_tests::prometheus::Prometheus;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

pub(crate) const NAMESPACE: &str = "shop";
pub(crate) const POLICIES: &str = "podresizepolicies";

pub(crate) struct Stage {
    pub(crate) api: ApiServer,
    pub(crate) prometheus: Prometheus,
}

/// Dropping it kills it, with no chance to release the Lease.
pub(crate) struct Replica {
    runtime: Runtime,
    task: tokio::task::JoinHandle<()>,
    stop: oneshot::Sender<()>,
    pub(crate) address: SocketAddr,
}

impl Replica {
    pub(crate) fn stop(self) {
        drop(self.stop);
        self.runtime.block_on(self.task).expect("the controller ends well");
    }

    pub(crate) fn metrics(&self) -> String {
        let mut stream = TcpStream::connect(self.address).expect("the metrics port");
        let mut response = String::new();
        stream
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut response))
            .expect("a response");
        response
    }
}

pub(crate) fn guaranteed(cpu: &str, memory: &str) -> Value {
    let amounts = json!({"cpu": cpu, "memory": memory});
    json!({"requests": amounts, "limits": amounts})
}

/// Makes the status say that the spec is in force.
pub(crate) fn apply(pod: &mut Value) {
    let status = |container: &Value| {
        json!({
            "name": container["name"], "image": "", "imageID": "", "ready": true, "restartCount": 0,
            "containerID": "containerd://0", "state": {"running": {}},
            "resources": container["resources"], "allocatedResources": container["resources"]["requests"],
        })
    };
    let statuses = |list: &str| pod["spec"][list].as_array().into_iter().flatten().map(status).collect::<Value>();
    pod["status"] = json!({
        "phase": "Running", "observedGeneration": pod["metadata"]["generation"],
        "containerStatuses": statuses("containers"), "initContainerStatuses": statuses("initContainers"),
        "resources": pod["spec"]["resources"], "allocatedResources": pod["spec"]["resources"]["requests"],
    });
}

impl Stage {
    pub(crate) fn empty() -> Self {
        Self { api: ApiServer::start(), prometheus: Prometheus::start() }
    }

    /// The policy `api`, and the pod `a` with 2 CPUs and a long queue.
    pub(crate) fn with_busy_pod(policy: Value) -> Self {
        let stage = Self::empty();
        stage.put_pod("a", json!({"containers": [{"name": "app", "resources": guaranteed("2", "1Gi")}]}));
        stage.put_owned(("ReplicaSet", "api-5d8f"), ("Deployment", "api"));
        stage.put_policy("api", policy);
        stage.prometheus.set("queue", &[("a", 500.0)]);
        stage
    }

    /// A running pod of the Deployment `api`.
    pub(crate) fn put_pod(&self, name: &str, mut spec: Value) {
        spec["nodeName"] = "node".into();
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "api-5d8f", "uid": "0"});
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": {
            "namespace": NAMESPACE, "name": name, "generation": 1, "ownerReferences": [owner],
            "labels": {"app": "api"},
        }});
        apply(&mut pod);
        self.api.put(pod);
    }

    /// Makes `owner` the owner of a workload. Each is a kind and a name.
    pub(crate) fn put_owned(&self, (kind, name): (&str, &str), owner: (&str, &str)) {
        let owner = json!({"apiVersion": "example.com/v1", "kind": owner.0, "name": owner.1, "uid": "0"});
        let metadata = json!({"namespace": NAMESPACE, "name": name, "ownerReferences": [owner]});
        self.api.put(json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata}));
    }

    /// By default it makes one change at once, and then watches it for an hour.
    pub(crate) fn put_policy(&self, name: &str, changes: Value) {
        let mut spec = json!({
            "selector": {"matchLabels": {"app": "api"}}, "mode": "Apply", "container": "app",
            "cpu": {"min": 1, "max": "6", "step": "1"}, "window": "0s", "cooldown": "1h",
            "signals": [{"name": "queue", "resource": "cpu", "query": "queue{namespace=\"$namespace\"}", "growAbove": 100, "shrinkBelow": 10}],
        });
        changes.as_object().into_iter().flatten().for_each(|(field, value)| spec[field] = value.clone());
        self.put("numapod.io/v1alpha1", "PodResizePolicy", name, json!({"spec": spec}));
    }

    pub(crate) fn put(&self, version: &str, kind: &str, name: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = (version.into(), kind.into());
        object["metadata"] = json!({"namespace": NAMESPACE, "name": name});
        self.api.put(object);
    }

    pub(crate) fn edit_pod(&self, change: impl FnOnce(&mut Value)) {
        self.api.edit("pods", NAMESPACE, "a", change);
    }

    /// Has the kubelet answer the pod's spec with a condition.
    pub(crate) fn answer_with(&self, kind: &str, reason: &str, message: &str) {
        self.edit_pod(|pod| {
            pod["status"]["observedGeneration"] = pod["metadata"]["generation"].clone();
            pod["status"]["conditions"] =
                json!([{"type": kind, "status": "True", "reason": reason, "message": message}]);
        });
    }

    pub(crate) fn options(&self) -> Options {
        Options {
            prometheus: PrometheusOptions { url: self.prometheus.url(), ..PrometheusOptions::default() },
            interval: Duration::from_millis(40),
            identity: "first".into(),
            lease_duration: Duration::from_secs(60),
        }
    }

    pub(crate) fn start(&self) -> Replica {
        self.start_with(self.options())
    }

    pub(crate) fn start_with(&self, options: Options) -> Replica {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let (stop, stopped) = oneshot::channel();
        let (task, address) = runtime.block_on(async {
            let kubeconfig = Kubeconfig::read_from(self.api.kubeconfig()).expect("a kubeconfig");
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
            let client = config.expect("a config").try_into().expect("a client");
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port");
            let address = listener.local_addr().expect("an address");
            let controller = Controller::new(options).expect("valid options");
            (tokio::spawn(controller.run(client, listener, async { stopped.await.unwrap_or_default() })), address)
        });
        Replica { runtime, task, stop, address }
    }

    pub(crate) fn status(&self) -> Value {
        self.api.get(POLICIES, NAMESPACE, "api").unwrap_or_default()["status"].take()
    }

    pub(crate) fn record(&self) -> Value {
        self.status()["pods"][0].clone()
    }

    /// The CPU request in the spec of the pod's first container.
    pub(crate) fn cpu(&self) -> Value {
        self.api.get("pods", NAMESPACE, "a").unwrap_or_default()["spec"]["containers"][0]["resources"]["requests"]["cpu"].clone()
    }

    pub(crate) fn requests(&self, verb: Verb, resource: &str) -> Vec<Request> {
        self.api.requests().into_iter().filter(|request| request.is(verb, resource)).collect()
    }

    pub(crate) fn resizes(&self) -> Vec<Request> {
        self.requests(Verb::Patch, "pods/resize").into_iter().filter(|it| it.parameter("dryRun").is_empty()).collect()
    }

    pub(crate) fn dry_runs(&self) -> usize {
        self.requests(Verb::Patch, "pods/resize").len() - self.resizes().len()
    }

    #[track_caller]
    pub(crate) fn until(&self, mut condition: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !condition() {
            assert!(Instant::now() < deadline, "gave up waiting; the status is {:#}", self.status());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub(crate) fn until_change(&self, action: &str, outcome: &str) {
        self.until(|| matches!(&self.record()["change"], it if it["action"] == action && it["outcome"] == outcome));
    }

    /// Waits for a condition to have this status and these words in its message.
    #[track_caller]
    pub(crate) fn until_condition(&self, kind: &str, status: &str, words: &str) {
        let matches =
            |it: &Value| it["type"] == kind && it["status"] == status && it["message"].to_string().contains(words);
        self.until(|| self.status()["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(matches)));
    }

    /// Lets several more evaluations pass, to show that nothing more happens.
    #[track_caller]
    pub(crate) fn idle(&self) {
        let asked = || self.prometheus.queries().iter().filter(|query| query.text.contains("queue")).count();
        let before = asked();
        self.until(|| asked() >= before + 6);
    }
}
