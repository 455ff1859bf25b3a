//! The agent's `NodePlacement`, and the commands that read it, against what the agent itself says and does.

use numapod_tests::api_server::{Refusal, Verb};
use numapod_tests::scripted::Run;

use super::*;

/// With only a kubeconfig.
fn from_afar(node: &Node, args: &[&str]) -> Run {
    Run::of(node.command().args(args).arg("--kubeconfig").arg(node.api.kubeconfig()))
}

fn json_from_afar(node: &Node, args: &[&str]) -> Result<Value> {
    let run = from_afar(node, &[args, &["-o", "json"]].concat());
    serde_json::from_str(&run.stdout).map_err(|_| anyhow::anyhow!("{run:?}"))
}

fn until_published(node: &mut Node) {
    // An audit makes the agent take a snapshot now. Both sides could otherwise agree on an old one.
    findings(node);
    node.until("the NodePlacement has what the agent has", |node| {
        let (far, near) = (json_from_afar(node, &["status", "--node", "node1"])?, node.json(&["status"])?);
        ensure!(far == near, "{far} is not {near}");
        Ok(())
    });
}

fn db() -> Manifest {
    budgeted("db", "4", [Container::guaranteed("app", "3"), Container::new("proxy")])
}

fn writes(node: &Node) -> usize {
    let requests = node.api.requests().into_iter();
    requests.filter(|it| it.plural == "nodeplacements" && matches!(it.verb, Verb::Create | Verb::Update)).count()
}

#[test]
fn status_and_explain_say_the_same_from_afar_and_name_the_pod_to_move() {
    let mut node = enforcing_node();
    run_neighbours(&mut node);
    node.run(&db());
    node.run(&guaranteed("cache", "5"));
    node.run(&guaranteed("wide", "8").asking("alignment", "single-node"));
    node.until("it waits", |node| node.pod("wide").message(PLACED, "Waiting").map(drop));
    until_published(&mut node);
    let screen = from_afar(&node, &["status", "--node", "node1"]);
    assert_eq!((screen.code, screen.stdout), (Some(1), node.numapod(&["status"]).stdout));

    let far = json_from_afar(&node, &["explain", "wide"]).unwrap();
    let mut near = node.json(&["explain", "default/wide"]).unwrap();
    (near["source"], near["moves"], near["pod"]["node"]) = (json!("cluster"), json!(["default/cache"]), json!("node1"));
    assert_eq!(far, near);

    let nodes = json_from_afar(&node, &["nodes"]).unwrap();
    let row = ["agent", "placed", "freeCpus", "largestFitCpus", "problems"].map(|field| &nodes["nodes"][0][field]);
    assert_eq!(json!(row), json!(["live", 2, 6, 3, ["1 pod waiting"]]));
    node.stop_agent();
    assert_eq!(json_from_afar(&node, &["nodes"]).unwrap()["nodes"][0]["agent"], "stopped");
}

#[test]
fn a_plan_on_the_cluster_gives_the_cpus_that_the_agent_then_gives() {
    let mut node = enforcing_node();
    for manifest in [guaranteed("gone", "2"), db(), guaranteed("cache", "2")] {
        node.run(&manifest);
    }
    node.delete("gone");
    placed(&mut node, "cache", 2);
    node.until("it is gone", |node| holds(shown(node, "gone").is_err()));
    until_published(&mut node);

    let (grown, new) =
        (guaranteed("cache", "4"), budgeted("new", "3", [Container::guaranteed("app", "2"), Container::new("logs")]));
    std::fs::write(node.path("next.yaml"), format!("{}\n---\n{}", grown.json(), new.json())).unwrap();
    let plan = json_from_afar(&node, &["plan", "--cluster", node.path("next.yaml").to_str().unwrap()]).unwrap();
    node.resize(&grown);
    placed(&mut node, "cache", 4);
    node.run(&new);
    assert_eq!([&plan["pods"][0]["node"], &plan["pods"][1]["node"]], ["node1"; 2]);
    until_true(&mut node, &plan["pods"], 3);
}

fn assert_comes_true(node: &mut Node, preview: &Value, containers: usize) {
    node.config["mode"] = "enforce".into();
    node.start_agent();
    until_true(node, &preview["nodes"][0]["pods"], containers);
}

/// Waits until every container of these pods, from a plan or a preview, runs on the CPUs that it names.
fn until_true(node: &mut Node, pods: &Value, containers: usize) {
    let pods = pods.as_array().unwrap();
    let all = || pods.iter().flat_map(|pod| pod["containers"].as_array().unwrap().iter().map(move |it| (pod, it)));
    assert_eq!(all().count(), containers);
    node.until("it has come true", |node| {
        all().try_for_each(|(pod, container)| {
            let cpus = node.cpus(pod["name"].as_str().unwrap(), container["name"].as_str().unwrap());
            ensure!(container["cpus"] == cpus.to_string(), "{container} runs on {cpus}");
            Ok(())
        })
    });
}

fn preview_of(node: &mut Node, pods: usize) -> Value {
    node.until("all pods are previewed", |node| {
        let preview = json_from_afar(node, &["preview"])?;
        ensure!(preview["nodes"][0]["pods"].as_array().map(Vec::len) == Some(pods), "{preview}");
        Ok(preview)
    })
}

#[test]
fn a_preview_is_what_enforce_then_does_whatever_came_and_went_under_audit() {
    let mut node = bare_node();
    node.config["mode"] = "audit".into();
    node.start_agent();
    node.run(&guaranteed("gone", "6"));
    for manifest in [guaranteed("cache", "2"), db(), guaranteed("almost", "2500m"), burstable("web")] {
        node.run(&manifest);
    }
    node.container("cache", "app").set("cpu.weight", "7");
    node.delete("gone");
    node.until("the drift is found", |node| holds(findings(node).len() == 1));
    until_published(&mut node);
    let preview = preview_of(&mut node, 4);
    insta::assert_snapshot!(from_afar(&node, &["preview"]).stdout);
    assert_comes_true(&mut node, &preview, 5);
    node.until("the limit is repaired", |node| holds(node.container("cache", "app").get("cpu.weight") != "7"));
}

#[test]
fn under_the_static_policy_a_preview_shows_the_node_after_the_switch() {
    let mut node = static_policy::static_node();
    node.config["mode"] = "audit".into();
    static_policy::assign(&node, "cache", "", &[("app", "12-13")]);
    node.run(&guaranteed("cache", "2"));
    node.run(&burstable("web"));
    node.start_agent();
    let preview = preview_of(&mut node, 2);
    let cache = &preview["nodes"][0]["pods"][0]["containers"][0];
    assert_eq!([&cache["cpusNow"], &preview["nodes"][0]["kubeletPolicy"]], ["12-13", "static"]);

    let mut switched = bare_node();
    switched.run(&guaranteed("cache", "2"));
    switched.run(&burstable("web"));
    assert_comes_true(&mut switched, &preview, 2);
}

#[test]
fn it_is_written_once_a_second_at_most_and_not_for_an_audit() {
    let started = std::time::Instant::now();
    let mut node = enforcing_node();
    (0..12).for_each(|number| drop(node.run(&guaranteed(&format!("pod-{number}"), "1"))));
    placed(&mut node, "pod-11", 1);
    until_published(&mut node);
    assert!(writes(&node) as u64 <= started.elapsed().as_secs() + 1);

    node.api.delete("nodeplacements", "", "node1");
    node.delete("pod-0");
    node.until("it is gone", |node| holds(shown(node, "pod-0").is_err()));
    until_published(&mut node);
    let before = writes(&node);
    (0..3).for_each(|_| assert_eq!(findings(&node), [] as [Value; 0]));
    node.stop_agent();
    assert_eq!(writes(&node), before + 1);
}

#[test]
fn without_the_resource_or_when_turned_off_the_agent_works_as_ever() {
    let mut node = bare_node();
    node.api.script(|it| (it.plural == "nodeplacements").then(|| Refusal::new(404, "no such resource")));
    node.start_agent();
    node.run(&db());
    placed(&mut node, "db", 4);
    node.until("it has tried again", |node| holds(writes(node) >= 2));
    assert_eq!((node.numapod(&["status"]).code, node.agent().get("/readyz").unwrap().trim()), (Some(0), "ready"));
    assert_eq!(node.stop_agent().matches("nodePlacement.enabled=true").count(), 1);

    let before = writes(&node);
    node.config["nodePlacement"] = json!({"enabled": false});
    node.start_agent();
    node.run(&guaranteed("cache", "2"));
    placed(&mut node, "cache", 2);
    node.stop_agent();
    assert_eq!(writes(&node), before);
}
