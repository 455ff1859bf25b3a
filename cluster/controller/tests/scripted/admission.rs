//! What the API server and the kubelet would make of a resize, foreseen before it is sent.

use numapod_tests::api_server::{Refusal, Verb};
use numapod_tests::stand_ins::{StandIn, facts};
use serde_json::{Value, json};

use crate::stage::{NAMESPACE, POLICIES, Stage, apply, guaranteed};

const CRITICAL: i32 = 2_000_000_000;

/// Pod `a` has 2 of the node's 4 CPUs, and a pod of priority 0 has `neighbour`.
fn crowd(stage: &Stage, priority: i32, neighbour: &str) {
    let status = json!({"allocatable": {"cpu": "4", "memory": "8Gi"}});
    stage.api.put(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "status": status}));
    stage.api.edit("pods", NAMESPACE, "a", |pod| pod["spec"]["priority"] = priority.into());
    stage.edit_pod(apply);
    put_neighbour(stage, neighbour);
}

fn put_neighbour(stage: &Stage, cpu: &str) {
    let spec = json!({"nodeName": "node", "containers": [{"name": "app", "resources": guaranteed(cpu, "1Gi")}]});
    stage.put("v1", "Pod", "neighbour", json!({"spec": spec}));
}

#[test]
fn a_pod_that_can_preempt_grows_only_into_free_room() {
    for (minor, priority, neighbour, is_sent) in [
        (34, CRITICAL, "1500m", false),
        (34, CRITICAL, "1", true),
        (34, 1000, "1500m", true),
        (37, 1000, "1500m", false),
        (37, 0, "1500m", true),
    ] {
        let stage = Stage::with_busy_pod(json!({}));
        stage.api.set_minor_version(minor);
        crowd(&stage, priority, neighbour);
        let _replica = stage.start();
        if is_sent {
            stage.until_change("Resize", "Sent");
        } else {
            stage.until_condition("Blocked", "True", "node node lacks 0.5 cpu, and would evict");
            assert!(stage.resizes().is_empty());
        }
    }
}

#[test]
fn a_node_that_opts_out_of_preemption_is_still_not_safe_for_a_critical_pod() {
    for (priority, state) in [(CRITICAL, "Backoff"), (1000, "Resizing")] {
        let stage = Stage::with_busy_pod(json!({"cooldown": "1h"}));
        crowd(&stage, priority, "1500m");
        let opt_out = json!({"podPreemptionPolicy": {"disableResizePreemption": ["admin"]}});
        stage.api.edit("nodes", "", "node", |node| node["spec"] = opt_out);
        let _replica = stage.start();
        stage.until(|| stage.record()["state"] == state && stage.record()["change"]["outcome"] != "Decided");
        assert_eq!(stage.resizes().is_empty(), priority == CRITICAL);
    }
}

#[test]
fn an_unreadable_neighbour_holds_up_no_rollback_of_growth() {
    let stage = Stage::with_busy_pod(json!({"guards": [{"name": "latency", "query": "latency", "max": 1}]}));
    stage.prometheus.set("latency", &[("a", 0.5)]);
    crowd(&stage, 1000, "500m");
    let _replica = stage.start();
    stage.until_change("Resize", "Sent");
    put_neighbour(&stage, "1e30");
    stage.prometheus.set("latency", &[("a", 2.0)]);
    stage.edit_pod(apply);
    stage.until_change("Rollback", "Sent");
}

#[test]
fn the_rollback_of_a_shrink_waits_for_room_rather_than_evict() {
    let stage = Stage::with_busy_pod(json!({"guards": [{"name": "latency", "query": "latency", "max": 1}]}));
    crowd(&stage, CRITICAL, "2");
    stage.prometheus.set("queue", &[("a", 0.0)]);
    stage.prometheus.set("latency", &[("a", 0.5)]);
    let _replica = stage.start();
    stage.until_change("Resize", "Sent");
    stage.edit_pod(apply);
    stage.until_change("Resize", "Applied");
    put_neighbour(&stage, "3");
    stage.prometheus.set("latency", &[("a", 2.0)]);
    stage.until(|| stage.record()["message"].to_string().contains("would evict"));
    stage.idle();
    assert_eq!(stage.cpu(), "1");
    stage.api.delete("pods", NAMESPACE, "neighbour");
    stage.until_change("Rollback", "Sent");
    assert_eq!((stage.cpu(), &stage.record()["change"]["refusal"]), (json!("2"), &Value::Null));
}

fn stage_with_unlimited_proxy() -> Stage {
    let stage = Stage::with_busy_pod(json!({}));
    let app = json!({"name": "app", "resources": guaranteed("2", "1Gi")});
    stage.put_pod("a", json!({"containers": [app, {"name": "proxy", "resources": {"requests": {"cpu": "1"}}}]}));
    stage.edit_pod(apply);
    stage
}

#[test]
fn a_limit_range_whose_defaults_would_be_filled_in_blocks_the_resize() {
    let stage = stage_with_unlimited_proxy();
    stage.put("v1", "LimitRange", "new", json!({"spec": {"limits": [{"type": "Container", "default": {"cpu": "8"}}]}}));
    let _replica = stage.start();
    stage.until_condition("Blocked", "True", "LimitRange new would also give container proxy a cpu limit");
    assert_eq!((stage.dry_runs(), stage.resizes().len()), (0, 0));
}

#[test]
fn a_resize_that_a_webhook_would_alter_is_not_sent() {
    let stage = stage_with_unlimited_proxy();
    stage.api.mutate_resizes(|pod| pod["spec"]["containers"][1]["resources"]["limits"]["cpu"] = "8".into());
    let _replica = stage.start();
    stage.until_condition("Blocked", "True", "admission would give container proxy another size");
    stage.idle();
    assert_eq!((stage.dry_runs(), stage.resizes().len()), (1, 0));
}

#[test]
fn a_scoped_quota_blocks_only_the_pods_in_its_scope() {
    let class = |operator| json!({"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": ["high"]}]}});
    for (spec, covers) in [
        (json!({"scopes": ["NotTerminating", "NotBestEffort"]}), true),
        (json!({"scopes": ["Terminating"]}), false),
        (json!({"scopes": ["CrossNamespacePodAffinity"]}), false),
        (class("In"), false),
        (class("NotIn"), true),
    ] {
        let stage = Stage::with_busy_pod(json!({}));
        let status = json!({"hard": {"requests.cpu": "2"}, "used": {"requests.cpu": "2"}});
        stage.put("v1", "ResourceQuota", "team", json!({"spec": spec, "status": status}));
        let _replica = stage.start();
        stage.until(|| stage.record()["state"] == if covers { "Blocked" } else { "Resizing" });
    }
}

#[test]
fn a_memory_limit_that_cannot_be_lowered_is_unsupported_whether_foreseen_or_met() {
    for minor in [33, 34] {
        let signal = json!({"name": "queue", "resource": "memory", "query": "queue", "shrinkBelow": 1000});
        let memory = json!({"min": "256Mi", "max": "2Gi", "step": "256Mi"});
        let stage = Stage::with_busy_pod(json!({"memory": memory, "signals": [signal]}));
        stage.prometheus.set("working_set", &[("a", 1.0)]);
        stage.api.set_minor_version(minor);
        let refusal = "memory limits cannot be decreased unless resizePolicy is RestartContainer";
        stage.api.refuse(Verb::Patch, "pods/resize", usize::MAX, Refusal::new(422, refusal));
        let _replica = stage.start();
        stage.until_condition("Supported", "False", "cannot lower a memory limit");
        stage.idle();
        assert_eq!((stage.dry_runs(), stage.resizes().len()), (usize::from(minor == 34), 0));
    }
}

#[test]
fn a_forbidden_watch_is_reported_and_counted_and_ends_when_the_role_is_mended() {
    for (resource, reason) in [("limitranges", "ClusterNotRead"), ("pods", "PodsNotListed")] {
        let stage = Stage::with_busy_pod(json!({}));
        stage.api.refuse(Verb::List, resource, usize::MAX, Refusal::new(403, "the role lacks it"));
        let replica = stage.start();
        stage.until_condition("Ready", "False", &format!("{resource}: the role lacks it"));
        assert_eq!(stage.api.get(POLICIES, NAMESPACE, "api").unwrap()["status"]["conditions"][0]["reason"], reason);
        assert!(!replica.metrics().contains("errors_total 0\n") && stage.resizes().is_empty());
        stage.api.clear_scripts();
        stage.until(|| stage.cpu() == "3");
    }
}

#[test]
fn on_1_33_memory_that_cannot_be_withdrawn_pauses_the_pod_and_says_why() {
    let signal = json!({"name": "queue", "resource": "memory", "query": "queue", "growAbove": 1});
    let memory = json!({"min": "256Mi", "max": "2Gi", "step": "256Mi"});
    let stage = Stage::with_busy_pod(json!({"memory": memory, "signals": [signal], "deadline": "1s"}));
    stage.api.set_minor_version(33);
    let _replica = stage.start();
    stage.until_condition("Supported", "False", "cannot lower a memory limit");
    assert_eq!((stage.record()["pause"]["reason"].as_str(), stage.resizes().len()), (Some("UndoFailed"), 1));
}

#[test]
fn a_growth_that_would_leave_its_pod_short_is_not_sent_until_there_is_room() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.edit_pod(|pod| {
        pod["metadata"]["annotations"] = json!({"numapod.io/alignment": "single-node"});
        pod["status"]["conditions"] = json!([{"type": "numapod.io/Placed", "status": "True", "reason": "Placed"}]);
    });
    let mut node = StandIn::new("node", "pack:2 [numa(memory=16GiB)] core:4 pu:1");
    put_neighbour(&stage, "1");
    for name in ["a", "neighbour"] {
        assert!(node.admit(&facts(&stage.api.get("pods", NAMESPACE, name).unwrap())));
    }
    stage.api.put(node.placement());
    let _replica = stage.start();
    stage.until_condition("Blocked", "True", "the pod would be short");

    node.release(&facts(&stage.api.get("pods", NAMESPACE, "neighbour").unwrap()).uid);
    let mut stopped = node.placement();
    stopped["status"]["stopped"] = true.into();
    stage.api.put(stopped);
    stage.until_condition("Blocked", "True", "unknown, as its agent has stopped");
    assert!(stage.resizes().is_empty());

    stage.api.put(node.placement());
    stage.until_change("Resize", "Sent");
}

#[test]
fn two_pods_do_not_both_grow_onto_a_nodes_last_cpu() {
    let stage = Stage::with_busy_pod(json!({"maxConcurrent": 2}));
    stage.put_pod("b", json!({"containers": [{"name": "app", "resources": guaranteed("2", "1Gi")}]}));
    stage.prometheus.set("queue", &[("a", 500.0), ("b", 500.0)]);
    let mut node = StandIn::new("node", "pack:1 [numa(memory=16GiB)] core:6 pu:1");
    for name in ["a", "b"] {
        let placed = json!([{"type": "numapod.io/Placed", "status": "True", "reason": "Placed"}]);
        stage.api.edit("pods", NAMESPACE, name, |pod| pod["status"]["conditions"] = placed);
        assert!(node.admit(&facts(&stage.api.get("pods", NAMESPACE, name).unwrap())));
    }
    stage.api.put(node.placement());
    let _replica = stage.start();
    stage.until(|| !stage.resizes().is_empty());
    stage.idle();
    stage.until_condition("Blocked", "True", "the pod would be short");
    assert_eq!(stage.resizes().len(), 1);
}
