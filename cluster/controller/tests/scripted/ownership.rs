//! A pod has one owner, and one policy's trouble is no other's.

use numapod_tests::api_server::{Refusal, Verb};
use serde_json::json;

use crate::stage::{NAMESPACE, POLICIES, Stage, apply, guaranteed};

#[test]
fn overlapping_policies_both_stop_until_one_only_recommends() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.put_policy("all", json!({"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}));
    let _replica = stage.start();
    stage.until_condition("Conflict", "True", "PodResizePolicy all");
    stage.idle();
    assert!(stage.resizes().is_empty());
    stage.api.edit(POLICIES, NAMESPACE, "all", |policy| policy["spec"]["mode"] = "Recommend".into());
    stage.until(|| stage.cpu() == "3");
}

#[test]
fn a_vpa_stops_the_policy_unless_it_is_off() {
    let stage = Stage::with_busy_pod(json!({}));
    let put_vpa = |mode: &str| {
        let spec = json!({"targetRef": {"kind": "Deployment", "name": "api"}, "updatePolicy": {"updateMode": mode}});
        stage.put("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "v", json!({"spec": spec}));
    };
    put_vpa("InPlaceOrRecreate");
    let _replica = stage.start();
    stage.until_condition("Conflict", "True", "VerticalPodAutoscaler v");
    stage.idle();
    assert!(stage.resizes().is_empty());
    put_vpa("Off");
    stage.until(|| stage.cpu() == "3");
}

#[test]
fn a_conflict_lasts_while_the_owners_cannot_be_read() {
    let stage = Stage::with_busy_pod(json!({}));
    let spec = json!({"targetRef": {"kind": "Deployment", "name": "api"}});
    stage.put("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "v", json!({"spec": spec}));
    let replica = stage.start();
    stage.until_condition("Conflict", "True", "VerticalPodAutoscaler v");
    drop(replica);
    stage.api.refuse(Verb::Get, "replicasets", usize::MAX, Refusal::new(403, "the role lacks it"));
    let _replica = stage.start();
    stage.until_condition("Ready", "False", "cannot read ReplicaSet");
    assert_eq!(stage.record()["state"], "Conflict");
}

#[test]
fn a_vpa_on_an_owner_higher_up_or_one_that_only_boosts_stops_the_policy() {
    let boost = json!({"cpu": {"type": "Factor", "factor": 2}});
    let (deployment, off) = (json!({"kind": "Deployment", "name": "api"}), json!({"updateMode": "Off"}));
    for spec in [
        json!({"targetRef": {"kind": "Shop", "name": "main"}}),
        json!({"targetRef": deployment, "updatePolicy": off, "startupBoost": boost}),
        json!({"targetRef": deployment, "updatePolicy": off, "resourcePolicy": {"containerPolicies": [{"startupBoost": boost}]}}),
    ] {
        let stage = Stage::with_busy_pod(json!({}));
        stage.put_owned(("Deployment", "api"), ("Shop", "main"));
        stage.put("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "v", json!({"spec": spec}));
        let _replica = stage.start();
        stage.until_condition("Conflict", "True", "VerticalPodAutoscaler v");
        assert!(stage.resizes().is_empty());
    }
}

#[test]
fn an_hpa_on_a_cron_job_is_found_and_an_owner_that_cannot_be_read_stops_the_policy() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.edit_pod(|pod| pod["metadata"]["ownerReferences"][0]["kind"] = "Job".into());
    stage.put_owned(("Job", "api-5d8f"), ("CronJob", "nightly"));
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization"}}});
    let spec = json!({"scaleTargetRef": {"kind": "CronJob", "name": "nightly"}, "maxReplicas": 3, "metrics": [metric]});
    stage.put("autoscaling/v2", "HorizontalPodAutoscaler", "h", json!({"spec": spec}));
    stage.api.refuse(Verb::Get, "jobs", usize::MAX, Refusal::new(403, "the role lacks it"));
    let _replica = stage.start();
    stage.until_condition("Ready", "False", "cannot read Job api-5d8f");
    assert!(stage.resizes().is_empty());
    stage.api.clear_scripts();
    stage.until_condition("HpaOverlap", "True", "HorizontalPodAutoscaler h");
}

#[test]
fn a_cluster_without_the_vpa_crd_works_and_an_hpa_only_warns() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.api.refuse(Verb::List, "verticalpodautoscalers", usize::MAX, Refusal::new(404, "no such resource"));
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization"}}});
    let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "api"}, "maxReplicas": 3, "metrics": [metric]});
    stage.put("autoscaling/v2", "HorizontalPodAutoscaler", "h", json!({"spec": spec}));
    let _replica = stage.start();
    stage.until_condition("HpaOverlap", "True", "HorizontalPodAutoscaler h");
    stage.until(|| stage.cpu() == "3");
}

#[test]
fn a_persons_edit_is_left_alone() {
    let stage = Stage::with_busy_pod(json!({"cooldown": "0s"}));
    let _replica = stage.start();
    stage.until_change("Resize", "Sent");
    stage.edit_pod(|pod| pod["spec"]["containers"][0]["resources"] = guaranteed("5", "1Gi"));
    stage.edit_pod(apply);
    stage.until_condition("Conflict", "True", "someone else resized the pod: cpu 3 -> 5");
    stage.idle();
    assert_eq!((stage.cpu(), stage.resizes().len()), (json!("5"), 1));
}

#[test]
fn a_policy_that_cannot_be_read_says_why_and_stops_no_other() {
    let stage = Stage::with_busy_pod(json!({"cpu": {"min": 1, "max": "1e99", "step": 1}}));
    stage.put_policy("other", json!({"mode": "Recommend", "memory": {"min": 1, "max": 1_u64 << 40, "step": 1}}));
    let _replica = stage.start();
    stage.until_condition("Ready", "False", "spec.cpu.max");
    stage.until(|| stage.api.get(POLICIES, NAMESPACE, "other").unwrap()["status"]["pods"][0]["state"] == "Recommended");
}

#[test]
fn a_policy_with_too_many_pods_is_refused_before_any_query() {
    let stage = Stage::with_busy_pod(json!({}));
    (0..1000).for_each(|index| stage.put_pod(&format!("pod-{index}"), json!({"containers": [{"name": "app"}]})));
    let _replica = stage.start();
    stage.until_condition("Ready", "False", "over 1000 pods");
    assert!(stage.prometheus.queries().is_empty());
}

#[test]
fn a_halted_policy_starts_nothing_and_still_guards_its_changes() {
    fn add_pods(stage: &Stage) {
        (0..1000).for_each(|index| stage.put_pod(&format!("pod-{index}"), json!({"containers": [{"name": "app"}]})));
    }
    fn spoil(stage: &Stage) {
        stage.api.edit(POLICIES, NAMESPACE, "api", |policy| policy["spec"]["cpu"]["max"] = "1e99".into());
    }
    for (halt, words) in [(add_pods as fn(&Stage), "over 1000 pods"), (spoil, "spec.cpu.max")] {
        let stage = Stage::with_busy_pod(json!({"guards": [{"name": "latency", "query": "latency", "max": 1}]}));
        stage.put_pod("b", json!({"containers": [{"name": "app", "resources": guaranteed("2", "1Gi")}]}));
        stage.prometheus.set("latency", &[("a", 0.5), ("b", 0.5)]);
        let _replica = stage.start();
        stage.until_change("Resize", "Sent");
        halt(&stage);
        stage.until_condition("Ready", "False", words);
        stage.prometheus.set("queue", &[("a", 500.0), ("b", 500.0)]);
        stage.edit_pod(apply);
        stage.until_change("Resize", "Applied");
        stage.idle();
        stage.prometheus.set("latency", &[("a", 2.0), ("b", 0.5)]);
        stage.until_change("Rollback", "Sent");
        assert_eq!((stage.cpu(), stage.resizes().len()), (json!("2"), 2));
    }
}
