//! From a signal to `pods/resize`, and each answer of the API server and the kubelet.

use numapod_tests::api_server::{Refusal, Verb};
use serde_json::json;

use crate::stage::{NAMESPACE, POLICIES, Stage, apply, guaranteed};

#[test]
fn a_resize_is_sent_tracked_and_told() {
    let stage = Stage::with_busy_pod(json!({}));
    let version = stage.api.get("pods", NAMESPACE, "a").unwrap()["metadata"]["resourceVersion"].clone();
    let replica = stage.start();
    stage.until_change("Resize", "Sent");
    let resources = json!({"requests": {"cpu": "3"}, "limits": {"cpu": "3"}});
    let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"containers": [{"name": "app", "resources": resources}]}});
    assert_eq!(stage.resizes()[0].body, patch);
    assert_eq!(stage.resizes()[0].parameter("fieldManager"), "numapod-controller");

    stage.answer_with("PodResizePending", "Deferred", "no room");
    stage.until(|| stage.record()["message"] == "the resize is Deferred: no room");
    stage.edit_pod(apply);
    stage.until_change("Resize", "Applied");
    stage.until_condition("Ready", "True", "");
    stage.idle();
    let events: Vec<_> = stage.api.list("events").iter().map(|it| json!([it["reason"], it["message"]])).collect();
    let expected = json!([
        ["ResizeDecided", "a: cpu 2 -> 3: queue 500 > 100 for 0s"],
        ["ResizeSent", "a: cpu 2 -> 3"],
        ["ResizeApplied", "a: cpu 2 -> 3"],
    ]);
    assert_eq!(json!(events), expected);
    assert!(
        replica
            .metrics()
            .contains(r#"decisions_total{namespace="shop",policy="api",action="resize",outcome="applied"} 1"#)
    );

    let writes = stage.requests(Verb::Patch, "podresizepolicies/status").len();
    stage.idle();
    assert_eq!(
        stage.requests(Verb::Patch, "podresizepolicies/status").len(),
        writes,
        "a steady policy is not rewritten"
    );
    assert_eq!(stage.resizes().len(), 1);
    stage.api.delete(POLICIES, NAMESPACE, "api");
    stage.until(|| !replica.metrics().contains("shop"));
}

#[test]
fn the_default_mode_only_recommends() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.api.edit(POLICIES, NAMESPACE, "api", |policy| drop(policy["spec"].as_object_mut().unwrap().remove("mode")));
    let _replica = stage.start();
    stage.until_change("Resize", "Recommended");
    assert_eq!(stage.record()["change"]["to"]["cpuRequestMillis"], 3000);
    stage.idle();
    assert_eq!((stage.resizes().len(), stage.api.list("events").len()), (0, 1));
}

#[test]
fn a_sidecar_is_resized_among_the_init_containers() {
    let stage = Stage::with_busy_pod(json!({"container": "proxy"}));
    let proxy = json!({"name": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "500m"}, "limits": {"cpu": "1"}}});
    stage.put_pod("a", json!({"initContainers": [proxy], "containers": [{"name": "app"}]}));
    stage.edit_pod(apply);
    let _replica = stage.start();
    stage.until_change("Resize", "Sent");
    let resources = json!({"requests": {"cpu": "1500m"}, "limits": {"cpu": "3"}});
    assert_eq!(stage.resizes()[0].body["spec"], json!({"initContainers": [{"name": "proxy", "resources": resources}]}));
}

fn stage_with_budget() -> Stage {
    let stage = Stage::empty();
    stage
        .put_pod("a", json!({"resources": guaranteed("2", "1Gi"), "containers": [{"name": "app"}, {"name": "proxy"}]}));
    stage.put_policy("api", json!({"container": null}));
    stage.prometheus.set("queue", &[("a", 500.0)]);
    stage
}

#[test]
fn a_pod_level_budget_is_resized() {
    let stage = stage_with_budget();
    let _replica = stage.start();
    stage.until_change("Resize", "Sent");
    assert_eq!(
        stage.resizes()[0].body["spec"],
        json!({"resources": {"requests": {"cpu": "3"}, "limits": {"cpu": "3"}}})
    );
    stage.idle();
    assert_eq!(stage.record()["change"]["outcome"], "Sent");
    stage.edit_pod(apply);
    stage.until_change("Resize", "Applied");
}

#[test]
fn a_cluster_without_pod_level_resize_is_named_as_the_cause() {
    let old = stage_with_budget();
    old.api.set_minor_version(34);
    let _replica = old.start();
    old.until_condition("Supported", "False", "this cluster cannot resize");
    old.idle();
    assert!(old.resizes().is_empty());

    let gated = stage_with_budget();
    let refusal =
        Refusal::new(422, "Pod \"a\" is invalid: []: Forbidden: pods with pod-level resources cannot be resized");
    gated.api.refuse(Verb::Patch, "pods/resize", usize::MAX, refusal);
    let _replica = gated.start();
    gated.until_condition("Supported", "False", "feature gate");
    gated.idle();
    assert_eq!((gated.dry_runs(), gated.resizes().len()), (1, 0));
}

#[test]
fn a_conflict_reads_the_pod_again_and_a_server_error_is_retried() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.api.refuse(Verb::Patch, "pods/resize", 1, Refusal::new(409, "the object has been modified"));
    stage.api.refuse(Verb::Patch, "pods/resize", 1, Refusal::new(500, "etcd is slow"));
    let _replica = stage.start();
    stage.until_change("Resize", "Sent");
    let on_pod = stage.api.requests().into_iter().filter(|request| request.name == "a").map(|request| request.verb);
    assert_eq!(on_pod.take(5).collect::<Vec<_>>(), [Verb::Patch, Verb::Get, Verb::Patch, Verb::Get, Verb::Patch]);
    assert_eq!((stage.cpu(), stage.record()["failures"].as_u64()), (json!("3"), None));
}

#[test]
fn a_size_refused_for_node_capacity_is_not_sent_again() {
    let stage = Stage::with_busy_pod(json!({"cooldown": "0s"}));
    stage.api.refuse(
        Verb::Patch,
        "pods/resize",
        1,
        Refusal::new(403, "not enough allocatable").with_cause("NodeCapacity"),
    );
    let _replica = stage.start();
    stage.until_condition("Blocked", "True", "is not sent again");
    stage.idle();
    assert_eq!((stage.dry_runs(), stage.resizes().len()), (1, 0));
    stage.prometheus.set("queue", &[("a", 0.0)]);
    stage.until(|| stage.cpu() == "1");
}

#[test]
fn a_quota_is_reported_whether_foreseen_or_met() {
    let stage = Stage::with_busy_pod(json!({}));
    let status = json!({"hard": {"requests.cpu": "2500m"}, "used": {"requests.cpu": "2"}});
    stage.put("v1", "ResourceQuota", "team", json!({"spec": {}, "status": status}));
    let _replica = stage.start();
    stage.until_condition("Blocked", "True", "ResourceQuota team has 500m left");
    assert!(stage.resizes().is_empty());

    stage.api.refuse(Verb::Patch, "pods/resize", 1, Refusal::new(403, "exceeded quota: scoped"));
    stage.api.delete("resourcequotas", NAMESPACE, "team");
    stage.until_change("Resize", "Refused");
    stage.idle();
    stage.until_condition("Blocked", "True", "exceeded quota: scoped");
    assert_eq!((stage.dry_runs(), stage.resizes().len()), (1, 0));
}

#[test]
fn the_nodes_allocatable_and_a_limit_range_are_read() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.api.put(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "status": {"allocatable": {"cpu": "2900m"}}}));
    stage.put("v1", "LimitRange", "small", json!({"spec": {"limits": [{"type": "Container", "max": {"cpu": "2"}}]}}));
    let _replica = stage.start();
    stage.until_condition("Blocked", "True", "node node has 2900m allocatable");
    stage.api.delete("nodes", "", "node");
    stage.until_condition("Blocked", "True", "LimitRange small has a maximum of 2");
    assert!(stage.resizes().is_empty());
}

#[test]
fn a_resize_that_stays_deferred_is_withdrawn() {
    let stage = Stage::with_busy_pod(json!({"deadline": "1h", "maxRetries": 0}));
    let _replica = stage.start();
    stage.until_change("Resize", "Sent");
    stage.answer_with("PodResizePending", "Deferred", "no room");
    stage.api.edit(POLICIES, NAMESPACE, "api", |policy| policy["spec"]["deadline"] = "1s".into());
    stage.until(|| stage.cpu() == "2");
    stage.until_condition("Paused", "True", "");
}

#[test]
fn a_breached_guard_rolls_back_and_pauses_until_resumed() {
    let stage = Stage::with_busy_pod(json!({"guards": [{"name": "latency", "query": "latency", "max": 0.25}]}));
    stage.prometheus.set("latency", &[("a", 0.1)]);
    let replica = stage.start();
    stage.until_change("Resize", "Sent");
    stage.edit_pod(apply);
    stage.until_change("Resize", "Applied");
    stage.prometheus.set("latency", &[("a", 0.9)]);
    stage.until_change("Rollback", "Sent");
    assert_eq!(stage.cpu(), "2");
    stage.edit_pod(apply);
    stage.until_change("Rollback", "Succeeded");
    stage.until_condition("Paused", "True", "guard latency 0.9 > 0.25");
    assert!(replica.metrics().contains(r#"numapod_controller_paused_pods{namespace="shop",policy="api"} 1"#));

    stage.api.edit(POLICIES, NAMESPACE, "api", |policy| policy["spec"]["cooldown"] = "0s".into());
    stage.idle();
    assert_eq!(stage.resizes().len(), 2);
    stage.edit_pod(|pod| pod["metadata"]["annotations"] = json!({"resize.numapod.io/resume": "1"}));
    stage.until(|| stage.cpu() == "3");
}

/// kubernetes/autoscaler#10093
#[test]
fn a_passing_error_is_not_remembered_as_infeasible() {
    let stage = Stage::with_busy_pod(json!({"cooldown": "0s"}));
    let _replica = stage.start();
    stage.until_change("Resize", "Sent");
    stage.edit_pod(|pod| pod["status"]["containerStatuses"][0]["allocatedResources"]["cpu"] = "3".into());
    stage.answer_with("PodResizeInProgress", "Error", "the runtime is busy");
    stage.until(|| stage.record()["message"] == "the resize is InProgress with an error: the runtime is busy");
    stage.edit_pod(apply);
    stage.until(|| stage.cpu() == "4");
}

/// kubernetes/autoscaler#9374
#[test]
fn a_change_of_qos_class_is_neither_sent_nor_forced_by_eviction() {
    let stage = Stage::empty();
    stage.put_pod("a", json!({"containers": [{"name": "app"}]}));
    stage.put_policy("api", json!({}));
    stage.prometheus.set("queue", &[("a", 500.0)]);
    let _replica = stage.start();
    stage.until_condition("Blocked", "True", "QoS class");
    stage.idle();
    let reads = [Verb::Get, Verb::List, Verb::Watch];
    assert!(stage.api.requests().iter().all(|request| request.plural != "pods" || reads.contains(&request.verb)));
}
