//! Installing, replacing and removing the agent.

use std::process::{Child, Command, Stdio};

use numapod_tests::api_server::{Refusal, Verb};
use numapod_tests::scripted::Run;

use super::*;

const NAMESPACE: &str = "numapod-system";
const DAEMON_SET: &str = "--daemonset=numapod-system/numapod";

/// With a DaemonSet that Helm installed and that has rolled out on `nodes`, and no agent yet.
pub(super) fn installed_on(nodes: &[&str]) -> Node {
    let mut node = bare_node();
    let (labels, count) = (json!({"app": "agent"}), nodes.len());
    node.api.put(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}));
    node.api.put(json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet",
        "metadata": {"namespace": NAMESPACE, "name": "numapod", "annotations": {"meta.helm.sh/release-name": "numapod"}},
        "spec": {"selector": {"matchLabels": labels}, "template": {}},
        "status": {
            "observedGeneration": 1, "desiredNumberScheduled": count, "currentNumberScheduled": count,
            "updatedNumberScheduled": count, "numberReady": count, "numberMisscheduled": 0,
        },
    }));
    for name in nodes {
        node.api.put(json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": NAMESPACE, "name": name, "labels": labels},
            "spec": {"nodeName": name, "containers": [{"name": "agent"}]},
        }));
    }
    node.agent_args.push(DAEMON_SET.into());
    node
}

/// `db` is placed beside its neighbours, and the agent watches its DaemonSet.
fn with_db(mut node: Node) -> Node {
    node.start_agent();
    run_neighbours(&mut node);
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    node.until("the DaemonSet is watched", |node| holds(has_asked(node, Verb::Watch, "daemonsets")));
    node
}

fn pinned_node() -> Node {
    with_db(installed_on(&["node1"]))
}

fn has_asked(node: &Node, verb: Verb, resource: &str) -> bool {
    node.api.requests().iter().any(|request| request.is(verb, resource))
}

fn delete_daemon_set(node: &Node) {
    node.api.delete("daemonsets", NAMESPACE, "numapod");
}

fn take_rights(node: &Node) {
    node.api.script(|_| Some(Refusal::new(403, "forbidden")));
}

#[track_caller]
fn assert_pinned(node: &Node) {
    node.pod_set("db", 2).unwrap();
    assert_eq!(node.container("db", "app").get("cpu.max"), NO_QUOTA);
    assert!(node.pod("db").condition(PLACED).is_some());
}

#[track_caller]
fn assert_cgroups_released(node: &Node) {
    for pod in ["db", "fraction", "burstable", "best-effort"] {
        assert_eq!(node.cpus(pod, "app"), set("0-15"), "{pod}");
    }
    assert_eq!(node.container("db", "app").get("cpu.max"), "200000 100000");
}

#[track_caller]
fn assert_released(node: &Node) {
    assert_cgroups_released(node);
    assert!(node.pod("db").condition(PLACED).is_none());
}

/// A command that reads the node's configuration.
fn configured(node: &Node, args: &[&str]) -> Command {
    let mut command = node.command();
    command.args(args).arg("--config").arg(node.path("config.yaml"));
    command
}

pub(super) fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).spawn().unwrap()
}

/// Its exit code and output. Meanwhile the node plays the kernel.
pub(super) fn finish(node: &mut Node, mut child: Child) -> (Option<i32>, String) {
    node.until("the command ends", |_| holds(child.try_wait()?.is_some()));
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

pub(super) fn release(node: &mut Node, change: impl FnOnce(&mut Command) -> &mut Command) -> (Option<i32>, String) {
    let child = spawn(change(configured(node, &["release"]).env("NODE_NAME", "node1")));
    finish(node, child)
}

pub(super) fn start_hook(node: &Node, seconds: &str) -> Child {
    spawn(node.command().args(["uninstall-hook", DAEMON_SET, "--timeout", seconds]))
}

fn hook(node: &mut Node, seconds: &str) -> (Option<i32>, String) {
    let child = start_hook(node, seconds);
    finish(node, child)
}

#[test]
fn a_bad_setting_stops_the_agent_with_the_key_and_the_values_allowed() {
    for (key, value, words) in [
        ("repair", json!("some"), "expected one of placed, all (key: repair)"),
        ("namespaces", json!({"bindMemory": "db"}), "(key: namespaces.bindMemory)"),
    ] {
        let mut node = bare_node();
        node.config[key] = value;
        let run = node.refused_agent();
        assert!(run.code == Some(2) && run.stderr.contains(words), "{run:?}");
        assert!(node.api.requests().is_empty());
    }
}

#[test]
fn a_stop_releases_nothing_with_or_without_an_answer_from_the_api_server() {
    let mut node = pinned_node();
    for fault in [|_: &Node| (), take_rights, |node: &Node| node.api.set_down(true)] {
        node.api.clear_scripts();
        node.start_agent();
        fault(&node);
        assert!(node.stop_agent().contains("placed pods keep their CPUs"));
        assert_pinned(&node);
    }
}

#[test]
fn a_deletion_that_orphans_the_pods_releases_nothing() {
    let mut node = pinned_node();
    node.api.edit("daemonsets", NAMESPACE, "numapod", |set| {
        set["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        set["metadata"]["finalizers"] = json!(["orphan"]);
    });
    node.stop_agent();
    assert_pinned(&node);
}

#[test]
fn deleting_the_daemon_set_releases_the_node_before_the_agent_ends() {
    let mut node = pinned_node();
    node.until("it has published", |node| holds(node.api.list("nodeplacements").len() == 1));
    delete_daemon_set(&node);
    node.stop_agent();
    assert_released(&node);
    assert_eq!(node.api.list("nodeplacements"), [] as [Value; 0]);
    assert_eq!(node.events("numapod", "NodeReleased").len(), 1);
}

#[test]
fn a_stop_that_overtakes_the_watch_still_releases() {
    let node = installed_on(&["node1"]);
    node.api.refuse(Verb::Watch, "daemonsets", usize::MAX, Refusal::new(500, "no watch"));
    let mut node = with_db(node);
    delete_daemon_set(&node);
    node.stop_agent();
    assert_released(&node);
}

#[test]
fn deleting_the_namespace_releases_the_node() {
    let mut node = pinned_node();
    node.api
        .edit("namespaces", "", NAMESPACE, |it| it["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into());
    node.stop_agent();
    assert_released(&node);
}

#[test]
fn with_its_rights_gone_the_agent_releases_the_cgroups_and_does_not_wait_for_the_conditions() {
    let mut node = pinned_node();
    take_rights(&node);
    delete_daemon_set(&node);
    assert!(node.stop_agent().contains("pods keep their conditions"));
    assert_cgroups_released(&node);
}

#[test]
fn an_audit_writes_nothing_when_it_is_removed() {
    let mut node = pinned_node();
    node.config["mode"] = "audit".into();
    node.start_agent();
    delete_daemon_set(&node);
    node.stop_agent();
    assert_pinned(&node);
    assert!(node.events("numapod", "NodeReleased").is_empty());
}

#[test]
fn the_hook_ends_when_every_node_has_confirmed_and_can_run_again() {
    let mut node = pinned_node();
    assert_eq!(hook(&mut node, "90"), (Some(0), "1 node released.\n".into()));
    assert_released(&node);
    let (code, output) = hook(&mut node, "90");
    assert!(code == Some(0) && output.contains("gone already"), "{output}");
}

#[test]
fn the_hook_names_the_nodes_whose_agent_ended_without_confirming() {
    let mut node = with_db(installed_on(&["node1", "broken"]));
    let child = start_hook(&node, "90");
    node.until("one node confirms", |node| holds(!node.events("numapod", "NodeReleased").is_empty()));
    node.api.delete("pods", NAMESPACE, "broken");
    let (code, output) = finish(&mut node, child);
    assert!(code == Some(1) && output.starts_with("1 node released"), "{output}");
    assert!(
        output.contains("\n  broken\n") && !output.contains("node1") && output.contains("numapod release"),
        "{output}"
    );
}

#[test]
fn the_hook_gives_up_on_silent_nodes_and_counts_those_without_a_pod() {
    let mut node = installed_on(&["dead", "full", "between-pods"]);
    node.api.delete("pods", NAMESPACE, "between-pods");
    node.api.edit("pods", NAMESPACE, "full", |pod| {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["full"]}]});
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        pod["spec"] = json!({"containers": [], "affinity": {"nodeAffinity": affinity}});
    });
    let (code, output) = hook(&mut node, "2");
    assert!(code == Some(1) && output.contains("  dead\n  full\n  1 node that had no agent pod"), "{output}");
}

#[test]
fn the_hook_leaves_a_daemon_set_that_helm_did_not_install() {
    let mut node = installed_on(&["node1"]);
    node.api.edit("daemonsets", NAMESPACE, "numapod", |set| set["metadata"]["annotations"] = json!({}));
    assert_eq!(hook(&mut node, "90").0, Some(0));
    assert!(!has_asked(&node, Verb::Delete, "daemonsets"));
}

#[test]
fn release_refuses_beside_an_agent_and_then_undoes_what_doctor_found() {
    let mut node = pinned_node();
    let leftovers = |node: &Node| {
        let report: Value =
            serde_json::from_str(&Run::of(&mut configured(node, &["doctor", "-o", "json"])).stdout).unwrap();
        report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "leftovers").cloned()
    };
    let refused = Run::of(&mut configured(&node, &["release"]));
    assert!(refused.code == Some(2) && refused.stderr.contains("an agent runs on this node"), "{refused:?}");
    assert_eq!(leftovers(&node), None);

    node.stop_agent();
    assert_pinned(&node);
    let check = leftovers(&node).unwrap();
    assert!(check["result"] == "fail" && check["fix"].as_str().unwrap().contains("numapod release"), "{check}");
    for _ in 0..2 {
        let (code, output) = release(&mut node, |command| command);
        assert!(code == Some(0) && output.starts_with("Released"), "{output}");
        assert_released(&node);
    }
    assert_eq!(leftovers(&node).unwrap()["result"], "ok");
}

#[test]
fn release_says_what_is_left_when_its_time_is_up() {
    let mut node = pinned_node();
    node.stop_agent();
    node.container("db", "app").refuse_writes("cpu.max");
    // The runtime says nothing here, and the first ten seconds go on waiting for it.
    let (code, output) = release(&mut node, |command| command.args(["--timeout", "20"]));
    assert!(code == Some(1) && output.contains("default/db, container app: cpu.max"), "{output}");
}

#[test]
fn release_under_a_wrong_node_name_claims_no_success() {
    let mut node = pinned_node();
    node.stop_agent();
    let (code, output) = release(&mut node, |command| command.args(["--node-name", "other", "--timeout", "1"]));
    assert!(code == Some(1) && output.contains("there is no Node named \"other\""), "{output}");
}

#[test]
fn release_works_without_credentials() {
    let mut node = bare_node();
    node.config["quota"] = "keep".into();
    node.start_agent();
    run_neighbours(&mut node);
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    node.stop_agent();
    let (code, output) = release(&mut node, |command| command.env_remove("KUBECONFIG"));
    assert!(code == Some(0) && output.contains("Pods may still have the condition"), "{output}");
    assert_cgroups_released(&node);
}
