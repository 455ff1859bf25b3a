//! `explain`, from the agent and from the API server.

use numapod_tests::api_server::ApiServer;
use serde_json::{Value, json};

use crate::scripted_agent::{ScriptedAgent, drift};
use crate::support::{Run, command, container, file, numapod, path, pod};

/// `default/db` on `worker-2`, with `app: 3` and a sidecar.
fn cluster_with_db(sidecar: Value, conditions: Value) -> ApiServer {
    let mut db = pod("db", &[container("app", "3"), sidecar]);
    for container in db["spec"]["containers"].as_array_mut().unwrap() {
        container["resources"]["requests"] = container["resources"]["limits"].clone();
    }
    db["metadata"]["namespace"] = "default".into();
    db["spec"]["nodeName"] = "worker-2".into();
    db["status"] = json!({"conditions": conditions});
    let cluster = ApiServer::start();
    cluster.put(db);
    cluster
}

fn from_cluster(cluster: &ApiServer, args: &[&str]) -> Run {
    numapod(&[&["explain", "default/db", "--kubeconfig", cluster.kubeconfig().to_str().unwrap()], args].concat(), "")
}

#[test]
fn the_agent_explains_in_full_and_a_finding_is_exit_1() {
    let agent = ScriptedAgent::start();
    assert_eq!(agent.run(&["explain", "shop/db"]).code, 0);
    agent.edit(|node| node.status.findings.push(drift()));
    let run = agent.run(&["explain", "shop/db"]);
    assert_eq!(run.code, 1);
    insta::assert_snapshot!(run.stdout);
}

#[test]
fn the_condition_gives_the_outcome_and_the_spec_the_demand() {
    let waiting = json!([{"type": "numapod.io/Placed", "status": "False", "reason": "Waiting", "message": "no room"}]);
    let run = from_cluster(&cluster_with_db(container("proxy", "1000m"), waiting), &[]);
    assert_eq!(run.code, 1, "{}", run.stderr);
    insta::assert_snapshot!(run.stdout);
}

#[test]
fn without_a_condition_the_spec_is_judged_by_the_given_configuration() {
    let state_and_reason = |cluster: &ApiServer, config: &str| {
        let run = from_cluster(cluster, &["-o", "json", "--config", path(&file(config))]);
        let answer: Value = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!((run.code, &answer["source"]), (0, &json!("cluster")));
        format!("{} {}", answer["pod"]["state"].as_str().unwrap(), answer["pod"]["reason"])
    };
    let eligible = cluster_with_db(container("proxy", "500m"), json!([]));
    assert!(state_and_reason(&eligible, "{}").starts_with("eligible"));
    assert!(state_and_reason(&eligible, "namespaces: {exclude: [default]}").starts_with("shared \"namespace"));

    let near_miss = state_and_reason(&cluster_with_db(container("proxy", "-"), json!([])), "{}");
    assert!(near_miss.starts_with("shared") && near_miss.contains("numapod.io/primary"), "{near_miss}");
}

#[test]
fn a_pod_of_another_node_comes_from_the_cluster_and_an_unknown_one_gives_both_causes() {
    let (agent, cluster) = (ScriptedAgent::start(), cluster_with_db(container("proxy", "1"), json!([])));
    agent.edit(|node| node.placements.pods.clear());
    let explain = |pod| {
        let mut command = command(&["explain", pod, "--socket", &agent.socket]);
        command.env("KUBECONFIG", cluster.kubeconfig()).output().unwrap()
    };
    assert!(explain("default/db").stdout.starts_with(b"default/db is eligible"));

    let unknown = explain("default/other");
    let message = String::from_utf8(unknown.stderr).unwrap();
    assert_eq!((unknown.status.code(), message.lines().count()), (Some(2), 1));
    assert!(message.contains("does not run on this node") && message.contains("HTTP 404"), "{message}");
}

#[test]
fn what_is_no_pods_name_is_refused_before_any_request() {
    let cluster = ApiServer::start();
    for name in ["/db", "default/", "default/db/log", "default/..", "default/db?watch=1"] {
        let run = numapod(&["explain", name, "--kubeconfig", cluster.kubeconfig().to_str().unwrap()], "");
        assert!(run.code == 2 && run.stderr.contains("such as default/db"), "{name}: {}", run.stderr);
    }
    assert!(cluster.requests().is_empty());
}
