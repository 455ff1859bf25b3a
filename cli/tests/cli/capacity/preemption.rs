use numapod_tests::api_server::{Refusal, Verb};
use serde_json::{Value, json};

use super::cluster::{Cluster, Pod, node};
use crate::support::column;

/// An 8-CPU node on which `db`, of priority 1000, waits to grow from 2 CPUs to `desired`.
fn growing_to(desired: &str, neighbours: impl IntoIterator<Item = Pod>) -> Cluster {
    node_with([db(desired)].into_iter().chain(neighbours))
}

fn node_with(pods: impl IntoIterator<Item = Pod>) -> Cluster {
    let cluster = Cluster::with_node("8");
    cluster.add(pods);
    cluster
}

fn db(desired: &str) -> Pod {
    Pod::new("db", "2").deferred(desired).priority("high", 1000)
}

fn preemption(cluster: &Cluster) -> Value {
    let report = cluster.json(&[]);
    report["resizes"].as_array().unwrap().iter().find(|resize| resize["name"] == "db").unwrap()["preemption"].clone()
}

fn victims(cluster: &Cluster) -> Vec<String> {
    column(&preemption(cluster)["victims"], "name").into_iter().map(str::to_owned).collect()
}

#[test]
fn only_the_least_important_pods_that_make_room_are_named() {
    let neighbours = || {
        [Pod::new("mid", "2").priority("mid", 10), Pod::new("old", "2").started(900), Pod::new("young", "2").started(9)]
    };
    assert_eq!(victims(&growing_to("3", neighbours())), ["young"]);
    assert_eq!(victims(&growing_to("6", neighbours())), ["young", "old"]);
    assert_eq!(victims(&growing_to("8", neighbours())), ["young", "old", "mid"]);
}

#[test]
fn a_pod_that_frees_only_the_other_resource_is_spared() {
    let large = json!({"cpu": "1", "memory": "12Gi"});
    let hog = Pod::new("hog", "1").asking(&large).with("status.containerStatuses", json!([])).priority("mid", 10);
    let cluster = node_with([hog, Pod::new("small", "4"), db("2").asking(&json!({"cpu": "2", "memory": "8Gi"}))]);
    assert_eq!(victims(&cluster), ["hog"]);
}

#[test]
fn a_budget_shields_its_pod_while_another_will_do() {
    let neighbours = || [Pod::new("covered", "3").label("app", "kafka"), Pod::new("mid", "3").priority("mid", 10)];
    let with_budget = |desired, allowed| {
        let cluster = growing_to(desired, neighbours());
        cluster.budget("kafka", json!({"matchLabels": {"app": "kafka"}}), allowed);
        cluster
    };
    assert_eq!(victims(&with_budget("5", 0)), ["mid"]);
    let within = &preemption(&with_budget("5", 1))["victims"][0];
    assert_eq!((&within["budgets"], &within["breaksBudget"]), (&json!(["kafka"]), &json!(false)));
    let broken = &preemption(&with_budget("8", 0))["victims"][1];
    assert_eq!((&broken["name"], &broken["breaksBudget"]), (&json!("covered"), &json!(true)));
}

#[test]
fn a_budget_breaks_when_its_disruptions_are_used_up() {
    let cluster = growing_to("8", ["a", "b"].map(|name| Pod::new(name, "3").label("app", "kafka")));
    cluster.budget("kafka", json!({"matchLabels": {"app": "kafka"}}), 1);
    let victims = &preemption(&cluster)["victims"];
    assert_eq!([0, 1].map(|index| victims[index]["breaksBudget"].clone()), [false, true]);
}

#[test]
fn budgets_match_as_they_do_for_the_scheduler() {
    let labelled = |name| Pod::new(name, "3").label("app", "kafka").label("tier", "data");
    let cluster = growing_to("8", [labelled("here").started(9), labelled("away").with("metadata.namespace", "other")]);
    cluster.budget("both", json!({"matchLabels": {"app": "kafka", "tier": "data"}}), 9);
    cluster.budget("half", json!({"matchLabels": {"app": "kafka", "tier": "web"}}), 9);
    cluster.budget("set", json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["kafka"]}]}), 9);
    cluster.budget("empty", json!({}), 9);
    let victims = &preemption(&cluster)["victims"];
    assert_eq!([&victims[0]["budgets"], &victims[1]["budgets"]], [&json!([]), &json!(["both", "set"])]);
}

#[test]
fn budgets_that_may_not_be_listed_are_unknown_rather_than_absent() {
    let cluster = growing_to("8", [Pod::new("batch", "3")]);
    cluster.api.refuse(Verb::List, "poddisruptionbudgets", usize::MAX, Refusal::new(403, "forbidden"));
    let victim = &preemption(&cluster)["victims"][0];
    assert_eq!((&victim["name"], &victim["budgets"]), (&json!("batch"), &Value::Null));
    assert!(cluster.run(&[]).stderr.contains("not allowed to list poddisruptionbudgets"));
}

#[test]
fn the_scheduler_also_counts_what_other_deferred_resizes_wait_for() {
    let peer = Pod::new("peer", "1").deferred("3").priority("high", 1000);
    let cluster = growing_to("4", [peer, Pod::new("a", "2").started(900), Pod::new("b", "3").started(9)]);
    assert_eq!(victims(&cluster), ["b", "a"]);
}

#[test]
fn each_obstacle_is_named() {
    let batch = || Pod::new("batch", "6");
    let opted_out = growing_to("4", [batch()]);
    opted_out.opt_out("n1");
    let elsewhere = growing_to("4", [batch().priority("high", 1000), Pod::new("far", "6").on("n2")]);
    elsewhere.api.put(node("n2", "8"));
    let cases = [
        (opted_out, "node_opted_out"),
        (elsewhere, "no_lower_priority"),
        (growing_to("4", [batch().mirrored()]), "no_lower_priority"),
        (node_with([batch(), db("4").with("spec.preemptionPolicy", "Never")]), "policy_never"),
        (growing_to("4", [Pod::new("small", "1"), Pod::new("peer", "5").priority("high", 1000)]), "not_enough"),
    ];
    for (cluster, outcome) in cases {
        assert_eq!(preemption(&cluster), json!({"outcome": outcome, "victims": []}));
    }
}

#[test]
fn nobody_is_evicted_for_room_that_is_there_or_that_the_victim_is_leaving() {
    for neighbour in [Pod::new("batch", "4"), Pod::new("batch", "6").terminating()] {
        assert_eq!(preemption(&growing_to("4", [neighbour]))["outcome"], "not_needed");
    }
}

#[test]
fn the_scheduler_does_not_wait_for_a_shrink_or_for_an_important_pod_to_end() {
    let shrinking = Pod::new("batch", "6").resizing("4", "4").condition("PodResizeInProgress", "");
    assert_eq!(victims(&growing_to("4", [shrinking])), ["batch"]);
    let ending = Pod::new("peer", "4").priority("high", 1000).terminating();
    assert_eq!(victims(&growing_to("4", [ending, Pod::new("batch", "2")])), ["batch"]);
}
