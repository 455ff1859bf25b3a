//! Arrivals, resizes and departures, of pods and of workloads.

use serde_json::{Value, json};

use crate::support::*;

fn workload(kind: &str, name: &str, mut spec: Value) -> Value {
    spec["template"] = json!({"spec": {"containers": [container("app", "1")]}});
    let group = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    json!({"apiVersion": group, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[test]
fn a_pod_named_again_grows_to_a_superset_and_shrinks_to_a_subset() {
    let plan = Plan::of(DUAL, &[guaranteed("a", "3"), guaranteed("a", "5"), guaranteed("a", "2")]);
    let [first, grown, shrunk] = [0, 1, 2].map(|index| cpus(plan.step(index)));
    assert_eq!([first.len(), grown.len(), shrunk.len()], [3, 5, 2]);
    assert!(first.is_subset(&grown) && shrunk.is_subset(&grown));
    assert_eq!(plan.json["sharedCpus"], (&"0-15".parse::<numapod_topology::CpuSet>().unwrap() - &shrunk).to_string());
}

#[test]
fn a_short_pod_keeps_its_cpus_and_grows_when_a_neighbour_shrinks() {
    let steps = [single_node("a", "3"), single_node("b", "4"), single_node("a", "5"), single_node("b", "2")];
    let plan = Plan::of(DUAL, &steps);
    assert_eq!((plan.code, plan.outcomes()), (0, vec!["placed", "placed", "short", "placed"]));
    assert!(cpus(plan.step(0)).is_subset(&cpus(plan.step(2))));
    assert_eq!(cpus(plan.pod("a")).len(), 5);
}

#[test]
fn a_rejected_resize_changes_nothing() {
    let plan = Plan::of(SINGLE, &[guaranteed("a", "2"), guaranteed("a", "8"), guaranteed("b", "5")]);
    assert_eq!((plan.code, plan.outcomes()), (1, vec!["placed", "rejected", "placed"]));
    assert_eq!(reason(plan.step(1)), "does not fit the node: it requests cpu 8, and there is room for 7");
    assert_eq!([cpus(plan.step(1)), cpus(plan.pod("a"))], [cpus(plan.step(0)), cpus(plan.step(0))]);
}

#[test]
fn a_resize_to_a_fraction_returns_the_cpus() {
    let plan = Plan::of(SINGLE, &[guaranteed("a", "2"), guaranteed("a", "1500m")]);
    assert_eq!(plan.outcomes(), ["placed", "shared"]);
    assert_eq!(plan.json["sharedCpus"], "0-7");
}

#[test]
fn the_waiting_pod_of_higher_priority_goes_first() {
    let mut urgent = single_node("urgent", "3");
    urgent["spec"]["priority"] = 1000.into();
    let mut steps = ["a", "b", "c", "d", "early"].map(|name| single_node(name, "3")).to_vec();
    steps.extend([urgent, deleted("b")]);
    let plan = Plan::of("pack:4 [numa(memory=16GiB)] core:5 pu:1", &steps);
    assert_eq!([&plan.pod("early")["state"], &plan.pod("urgent")["state"]], ["waiting", "placed"]);
}

#[test]
fn finished_and_unknown_pods_leave_without_error() {
    let mut finished = guaranteed("a", "2");
    finished["status"] = json!({"phase": "Succeeded"});
    let plan = Plan::of(SINGLE, &[guaranteed("a", "2"), finished, deleted("stranger")]);
    assert_eq!((plan.code, plan.outcomes(), plan.names()), (0, vec!["placed", "released", "released"], vec![]));
}

#[test]
fn workloads_run_their_replicas() {
    let job = workload("Job", "job", json!({"parallelism": 5, "completions": 2}));
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "cron"},
        "spec": {"jobTemplate": {"spec": workload("Job", "", json!({}))["spec"]}}});
    let objects = [
        workload("Deployment", "web", json!({})),
        workload("StatefulSet", "db", json!({"replicas": 2})),
        workload("ReplicaSet", "idle", json!({"replicas": 0})),
        workload("DaemonSet", "web", json!({})),
        job,
        cron,
    ];
    let plan = Plan::of(DUAL, &objects);
    assert_eq!(plan.names(), ["web-0", "db-0", "db-1", "web-daemonset-0", "job-0", "job-1", "cron-0"]);
    assert_eq!(plan.outcomes(), ["placed"; 7]);
}

#[test]
fn a_workload_named_again_with_fewer_replicas_loses_the_last() {
    let scaled = |replicas: u32| workload("StatefulSet", "db", json!({"replicas": replicas}));
    assert_eq!(Plan::of(DUAL, &[scaled(3), scaled(1)]).names(), ["db-0"]);
}

#[test]
fn a_workload_whose_pods_are_in_the_input_is_not_counted_twice() {
    let owned = |mut object: Value, kind: &str, name: &str| {
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1"}]);
        object
    };
    let objects = [
        owned(guaranteed("web-7d-x", "1"), "ReplicaSet", "web-7d"),
        workload("Deployment", "web", json!({})),
        owned(workload("ReplicaSet", "web-7d", json!({})), "Deployment", "web"),
    ];
    assert_eq!(Plan::of(DUAL, &objects).names(), ["web-7d-x"]);
}

#[test]
fn generated_names_are_never_a_resize() {
    let mut pod = guaranteed("", "1");
    pod["metadata"] = json!({"generateName": "run-"});
    assert_eq!(Plan::of(DUAL, &[pod.clone(), pod]).names(), ["run-00001", "run-00002"]);
}
