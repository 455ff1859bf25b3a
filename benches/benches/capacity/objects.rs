//! Nodes, pods and budgets with the bulk that real ones have: environment, probes, volumes and managed fields.

use serde_json::{Map, Value, json};

pub(crate) const PODS_PER_NODE: usize = 30;
/// Each pod has 2 CPUs for its app and 100m for its proxy, which fills the node.
pub(crate) const MILLIS_PER_NODE: usize = PODS_PER_NODE * 2100;
const TIME: &str = "2026-01-02T03:04:05Z";

/// Each node has one Deferred resize. Each workload has as many replicas as a node has pods, and a budget.
pub(crate) fn cluster(nodes: usize) -> impl Iterator<Item = Value> {
    let pods = (0..nodes * PODS_PER_NODE).map(move |index| pod(index, index % nodes, index < nodes));
    (0..nodes).map(node).chain((0..nodes).map(budget)).chain(pods)
}

fn namespace(workload: usize) -> String {
    format!("team-{}", workload % 50)
}

fn image(name: &str) -> String {
    format!("registry.example.com/platform/{name}@sha256:{}", "5f".repeat(32))
}

fn conditions(kinds: &[&str]) -> Vec<Value> {
    let condition = |kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": TIME});
    kinds.iter().map(condition).collect()
}

fn node(index: usize) -> Value {
    let amounts = json!({"cpu": format!("{MILLIS_PER_NODE}m"), "memory": "263921380Ki", "pods": "110"});
    let images = (0..50).map(|it| json!({"names": [image(&format!("service-{it}"))], "sizeBytes": 123_456_789}));
    let name = format!("node-{index:04}.eu-west-1.example.com");
    managed(json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64"}},
        "spec": {"podCIDR": "10.1.2.0/24"},
        "status": {
            "capacity": amounts, "allocatable": amounts, "conditions": conditions(&["Ready"]),
            "images": Value::from_iter(images), "nodeInfo": {"kubeletVersion": "v1.37.0"},
        },
    }))
}

fn budget(workload: usize) -> Value {
    let name = format!("service-{workload}");
    managed(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": namespace(workload)},
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app.kubernetes.io/name": name}}},
        "status": {"disruptionsAllowed": 1, "currentHealthy": 30, "desiredHealthy": 29, "expectedPods": 30},
    }))
}

fn resources(cpu: &str) -> Value {
    json!({"requests": {"cpu": cpu, "memory": "2Gi"}, "limits": {"cpu": cpu, "memory": "2Gi"}})
}

fn mounts() -> Value {
    json!([
        {"name": "config", "mountPath": "/etc/service", "readOnly": true},
        {"name": "kube-api-access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true},
    ])
}

fn container(name: &str, cpu: &str) -> Value {
    let env = (0..10).map(|it| json!({"name": format!("SERVICE_SETTING_{it}"), "value": "backend.team.svc:8080"}));
    let probe = json!({
        "httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"},
        "timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3,
    });
    json!({
        "name": name, "image": image(name), "imagePullPolicy": "IfNotPresent", "resources": resources(cpu),
        "args": ["--config", "/etc/service/config.yaml"], "env": Value::from_iter(env), "volumeMounts": mounts(),
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "livenessProbe": probe, "readinessProbe": probe,
        "securityContext": {"runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    })
}

fn container_status(name: &str, cpu: &str) -> Value {
    json!({
        "name": name, "image": image(name), "imageID": image(name), "ready": true, "started": true, "restartCount": 0,
        "containerID": format!("containerd://{}", "c4".repeat(32)), "state": {"running": {"startedAt": TIME}},
        "allocatedResources": resources(cpu)["requests"], "resources": resources(cpu), "volumeMounts": mounts(),
    })
}

fn pod(index: usize, node: usize, deferred: bool) -> Value {
    let workload = index / PODS_PER_NODE;
    let service = format!("service-{workload}");
    let mut conditions = conditions(&["PodReadyToStartContainers", "Initialized", "Ready", "PodScheduled"]);
    if deferred {
        conditions.push(json!({
            "type": "PodResizePending", "status": "True", "reason": "Deferred", "lastTransitionTime": TIME,
            "message": "Node didn't have enough resource: cpu, requested: 6100, used: 60900, capacity: 63000",
        }));
    }
    let toleration = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    managed(json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("{service}-7d9c5b6f4-{index:05}"), "namespace": namespace(workload),
            "labels": {"app.kubernetes.io/name": service, "app.kubernetes.io/version": "1.2.3", "pod-template-hash": "7d9c5b6f4"},
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": "9e".repeat(32)},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": service, "uid": "ab".repeat(18)}],
        },
        "spec": {
            "nodeName": format!("node-{node:04}.eu-west-1.example.com"), "serviceAccountName": service,
            "priority": if deferred { 1000 } else { 0 }, "priorityClassName": if deferred { "high" } else { "normal" },
            "containers": [container("app", if deferred { "6" } else { "2" }), container("proxy", "100m")],
            "tolerations": [toleration("node.kubernetes.io/not-ready"), toleration("node.kubernetes.io/unreachable")],
            "volumes": [
                {"name": "config", "configMap": {"name": service, "defaultMode": 420}},
                {"name": "kube-api-access", "projected": {"sources": [
                    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
                    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
                ]}},
            ],
            "restartPolicy": "Always", "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler",
        },
        "status": {
            "phase": "Running", "qosClass": "Guaranteed", "observedGeneration": 1, "startTime": TIME,
            "hostIP": "10.0.0.1", "podIP": "10.1.2.3", "conditions": conditions,
            "containerStatuses": [container_status("app", "2"), container_status("proxy", "100m")],
        },
    }))
}

/// Adds the `managedFields` that the API server would keep for the object.
fn managed(mut object: Value) -> Value {
    let entry = |(manager, part): (&str, &str)| {
        json!({
            "manager": manager, "operation": "Update", "apiVersion": "v1", "time": TIME, "fieldsType": "FieldsV1",
            "fieldsV1": {format!("f:{part}"): field_set(&object[part])},
        })
    };
    object["metadata"]["managedFields"] = [("controller", "spec"), ("kubelet", "status")].map(entry).into();
    object
}

/// Lists of named items are tracked item by item, and the status's lists of containers as a whole.
fn field_set(value: &Value) -> Value {
    let keyed = |item: &Value| {
        let key = ["name", "type"].into_iter().find(|key| item.get(key).is_some() && item.get("ready").is_none())?;
        Some((format!("k:{}", json!({key: item[key]})), field_set(item)))
    };
    Value::Object(match value {
        Value::Object(fields) => fields.iter().map(|(name, field)| (format!("f:{name}"), field_set(field))).collect(),
        Value::Array(items) => items.iter().filter_map(keyed).collect(),
        _ => Map::new(),
    })
}
