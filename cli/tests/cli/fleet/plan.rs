//! `plan` on several nodes: the cluster's, or made-up ones.

use super::*;
use crate::support::{Plan, container, reason};

fn nodes_of(plan: &Value) -> Vec<&str> {
    column(&plan["pods"], "node")
}

#[test]
fn a_pod_goes_where_one_numa_node_holds_it_and_not_where_the_most_is_free() {
    let cluster = Cluster::of(&[("split", &[4, 4]), ("whole", &[7, 2])]);
    let run = cluster.run(&["plan", "--cluster", "-"], &[required("db", 6), required("second", 6)]);
    assert_eq!(run.code, 1);
    insta::assert_snapshot!(run.stdout);
}

#[test]
fn a_pod_that_exists_is_resized_on_its_node_and_selectors_count() {
    let cluster = Cluster::of(&[("a", &[2]), ("b", &[])]);
    cluster.api.edit("nodes", "", "b", |node| node["metadata"]["labels"] = json!({"pool": "db"}));
    let mut choosy = pod("choosy", 2);
    choosy["spec"]["nodeSelector"] = json!({"pool": "db"});
    let plan = cluster.json(&["plan", "--cluster", "-"], &[pod("a-0", 4), choosy]);
    assert_eq!((nodes_of(&plan), column(&plan["pods"], "cpus")), (vec!["a", "b"], vec!["1-4", "1-2"]));
}

#[test]
fn a_bound_pod_that_its_node_does_not_list_yet_comes_first() {
    let cluster = Cluster::of(&[("a", &[])]);
    let mut starting = pod("starting", 5);
    starting["spec"]["nodeName"] = "a".into();
    cluster.api.put(starting);
    assert_eq!(cluster.json(&["plan", "--cluster", "-"], &[pod("db", 5)])["pods"][0]["cpus"], "8-12");
}

#[test]
fn a_pod_goes_to_a_node_that_has_its_devices_left_and_beside_them() {
    let cluster = Cluster::of(&[("a", &[]), ("b", &[])]);
    cluster.api.edit("nodes", "", "b", |node| node["status"]["allocatable"]["example.com/gpu"] = "1".into());
    let devices = json!({"allocatable": {"example.com/gpu": {"1": 1}}});
    cluster.api.edit("nodeplacements", "", "b", |it| it["status"]["claims"]["devices"] = devices.clone());
    let pods = ["first", "second"].map(|name| {
        let mut pod = pod(name, 2);
        pod["spec"]["containers"][0]["resources"]["limits"]["example.com/gpu"] = "1".into();
        pod
    });
    let plan = cluster.json(&["plan", "--cluster", "-"], &pods);
    assert_eq!((nodes_of(&plan), column(&plan["pods"], "cpus")), (vec!["b"], vec!["8-9"]));
    assert!(reason(&plan["steps"][1]).contains("2 nodes: it asks for 1 of example.com/gpu"), "{plan}");
}

fn offline(nodes: &str, objects: &[Value]) -> Plan {
    Plan::with_args(&["--synthetic", DUAL, "--nodes", nodes], documents(objects))
}

#[test]
fn auto_finds_the_fewest_nodes_where_the_sum_of_cpus_would_say_fewer() {
    let pods = Vec::from_iter((0..9).map(|number| pod(&format!("db-{number}"), 5)));
    let fewest = offline("auto", &pods);
    assert_eq!((fewest.code, &fewest.json["nodeCount"]), (0, &json!(5)));
    assert_eq!((offline("5", &pods), offline("4", &pods).code), (fewest, 1));
}

#[test]
fn a_daemon_set_is_on_every_node_and_a_pod_that_fits_no_node_adds_none() {
    let template = json!({"spec": {"containers": [container("agent", "4")]}});
    let daemons = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "d"}, "spec": {"template": template}});
    let plan = offline("auto", &[pod("a", 6), pod("b", 6), required("huge", 9), daemons.clone()]);
    assert_eq!((plan.code, nodes_of(&plan.json)), (1, vec!["node-1", "node-2", "node-1", "node-2"]));
    assert!(reason(plan.step(4)).starts_with("no node takes it. 2 nodes: "), "{}", plan.step(4));

    let mut deleted = daemons.clone();
    deleted["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    assert_eq!(offline("1", &[daemons.clone(), deleted, daemons]).outcomes(), ["placed", "released", "placed"]);
}

#[test]
fn a_node_takes_only_as_many_pods_as_its_kubelet_allows() {
    let template = json!({"spec": {"containers": [container("app", "20m")]}});
    let spec = json!({"replicas": 221, "template": template});
    let many = [json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})];
    assert_eq!(offline("auto", &many).json["nodeCount"], 3);

    let cluster = Cluster::of(&[("a", &[2])]);
    cluster.api.edit("nodes", "", "a", |node| node["status"]["allocatable"]["pods"] = "2".into());
    let plan = cluster.json(&["plan", "--cluster", "-"], &[pod("fits", 1), pod("one-too-many", 1)]);
    assert_eq!(column(&plan["steps"], "outcome"), ["placed", "rejected"]);
}
