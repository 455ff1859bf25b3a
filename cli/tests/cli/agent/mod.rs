//! `numapod agent` on a scripted node: what the lab's Kubernetes cannot do, and faults that are hard to cause there.

mod audit;
mod bad_input;
mod commands;
mod dra;
mod expose;
mod harm;
mod noise;
mod outages;
mod placement;
mod published;
mod removal;
mod reports;
mod resize;
mod start;
mod static_policy;
mod writes;

use anyhow::{Result, ensure};
use numapod_tests::lab::{Container, Manifest};
use numapod_tests::scripted::{Node, Setup};
use numapod_topology::CpuSet;
use serde_json::{Value, json};

const PLACED: &str = "numapod.io/Placed";
const NO_QUOTA: &str = "max 100000";

/// With no agent yet.
fn node_with(setup: Setup) -> Node {
    Node::new(env!("CARGO_BIN_EXE_numapod"), setup)
}

fn bare_node() -> Node {
    node_with(Setup::default())
}

fn enforcing_node() -> Node {
    let mut node = bare_node();
    node.start_agent();
    node
}

fn holds(condition: bool) -> Result<()> {
    ensure!(condition, "it is not so");
    Ok(())
}

fn set(list: &str) -> CpuSet {
    list.parse().unwrap()
}

fn guaranteed(name: &str, cpu: &str) -> Manifest {
    Manifest::new(name, [Container::guaranteed("app", cpu)])
}

fn burstable(name: &str) -> Manifest {
    Manifest::new(name, [Container::new("app").request("cpu", "100m").limit("cpu", "500m")])
}

fn best_effort(name: &str) -> Manifest {
    Manifest::new(name, [Container::new("app")])
}

/// A Guaranteed pod with `spec.resources`.
fn budgeted(name: &str, cpu: &str, containers: impl IntoIterator<Item = Container>) -> Manifest {
    let amounts = json!({"cpu": cpu, "memory": "1Gi"});
    Manifest::new(name, containers).with("resources", json!({"requests": amounts, "limits": amounts}))
}

/// One pod of each QoS class on the node pool.
fn run_neighbours(node: &mut Node) {
    for manifest in [guaranteed("fraction", "500m"), burstable("burstable"), best_effort("best-effort")] {
        node.run(&manifest);
    }
}

/// Waits until a pod is alone on `count` CPUs and its condition names them.
#[track_caller]
fn placed(node: &mut Node, pod: &str, count: usize) -> CpuSet {
    node.until("the pod is placed", |node| {
        let cpus = node.pod_set(pod, count)?;
        let message = node.pod(pod).message(PLACED, "Placed")?.to_owned();
        ensure!(message.starts_with(&format!("CPUs {cpus} ")), "it runs on {cpus}, and its condition says: {message}");
        Ok(cpus)
    })
}

#[track_caller]
fn until_metric(node: &mut Node, name: &str, labels: &[(&str, &str)], value: f64) {
    node.until("the metric has its value", |node| node.agent().metrics()?.ensure(name, labels, value));
}

/// Waits until both health and metrics say that a source is lost, and health has `words` in the cause.
#[track_caller]
fn degraded(node: &mut Node, source: &str, words: &str) {
    node.until("the source shows as lost", |node| {
        let health = node.agent().get("/readyz")?;
        let is_told = |line: &str| line.starts_with(&format!("degraded: {source}: ")) && line.contains(words);
        ensure!(health.lines().any(is_told), "{health}");
        node.agent().metrics()?.ensure("numapod_source_up", &[("source", source)], 0.0)
    });
}

/// A pod in the JSON of `numapod status`.
fn shown(node: &Node, pod: &str) -> Result<Value> {
    let status = node.json(&["status"])?;
    let found = status["pods"].as_array().into_iter().flatten().find(|listed| listed["name"] == pod);
    found.cloned().ok_or_else(|| anyhow::anyhow!("no {pod} in {status}"))
}

/// The findings of a fresh audit. The agent has also made every write that is due by the time it answers.
fn findings(node: &Node) -> Vec<Value> {
    node.json(&["audit"]).unwrap()["findings"].as_array().unwrap().clone()
}

/// Shows that nothing is taken for drift. A limit is judged only after a call to the API server, so a real foreign
/// write goes last: once that is reported, the agent has judged everything before it.
#[track_caller]
fn assert_no_false_finding(node: &mut Node) {
    node.run(&best_effort("canary"));
    let canary = node.container("canary", "app");
    canary.set("cpu.weight", "5000");
    let found = node.until("the foreign write is reported", |node| {
        let found = findings(node);
        holds(found.iter().any(|it| it["pod"] == "canary" && it["kind"] == "drift")).map(|()| found)
    });
    assert_eq!(found.len(), 1, "{found:?}");
    assert!(node.agent().metrics().unwrap().values("numapod_repairs_total", &[]).unwrap().iter().all(|&it| it == 0.0));
    canary.set("cpu.weight", "1");
}
