//! Pods that wait or span more NUMA nodes than they need, under churn at 85% load, with the extender's score and without.
//!
//! Both see the same arrivals and departures. kube-scheduler is a model: it takes the node with the most points, and
//! its own points are those for leaving the most room. Each node is the real planner. Exits with failure when the
//! extender leaves more than a tenth as many such pods.

use std::process::ExitCode;
use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;
use numapod_benches::machines::{self, EPYC_NPS4, Shape};
use numapod_fleet::{Arrival, Node, points, score};
use numapod_planner::{Rank, State};
use numapod_podspec::{PodFacts, Resources};
use numapod_tests::stand_ins::facts;
use serde_json::json;

const SMALL: Shape = ("64 threads, 2 nodes", "pack:2 [numa(memory=128GiB)] l3:2 core:8 pu:2");
const MEDIUM: Shape = ("192 threads, 2 nodes", "pack:2 [numa(memory=384GiB)] l3:6 core:8 pu:2");
const SIZES: [u32; 12] = [1, 2, 2, 2, 4, 4, 4, 6, 8, 12, 16, 24];
const NODES: usize = 50;
const LOAD_PERCENT: u64 = 85;
const WARM_UP: usize = 10_000;
const ARRIVALS: usize = 30_000;

/// A pod of each size, with each alignment.
fn kinds() -> Vec<PodFacts> {
    let pod = |cpus: u32, alignment| {
        let amounts = json!({"cpu": cpus.to_string(), "memory": format!("{}Gi", 2 * cpus)});
        facts(&json!({
            "metadata": {"name": "pod", "uid": "pod", "annotations": {"numapod.io/alignment": alignment}},
            "spec": {"containers": [{"name": "app", "resources": {"requests": amounts, "limits": amounts}}]},
        }))
    };
    SIZES.into_iter().flat_map(|cpus| [pod(cpus, "single-node"), pod(cpus, "best-effort")]).collect()
}

/// The pods that found no node or waited on theirs, and those that spanned NUMA nodes.
fn churn(shape: Shape, has_extender: bool) -> [usize; 2] {
    let (empty, kinds) = (Node::planned(machines::allocator(shape), Arc::default()), kinds());
    let machine = empty.allocator().machine().clone();
    let allocatable = Resources {
        cpu_millis: u64::from(empty.allocator().free().count()) * 1000,
        memory_bytes: machine.nodes().iter().map(|node| node.memory_bytes).sum(),
    };
    let mut nodes = vec![(empty, Resources::default()); NODES];
    let (mut arrivals, mut ties) = (Rng::with_seed(100), Rng::with_seed(101));
    let (mut pods, mut load, mut tally) = (Vec::<(String, Resources, Option<usize>)>::new(), 0, [0; 2]);
    for number in 0..WARM_UP + ARRIVALS {
        let pod = &kinds[arrivals.usize(..kinds.len())];
        let (key, requests, mut arrival) = (number.to_string(), pod.requests(&pod.desired), Arrival::new(pod));
        load += requests.cpu_millis;
        while load > allocatable.cpu_millis * NODES as u64 * LOAD_PERCENT / 100 {
            let (key, requests, home) = pods.swap_remove(arrivals.usize(..pods.len()));
            load -= requests.cpu_millis;
            if let Some((node, requested)) = home.map(|home| &mut nodes[home]) {
                node.apply(&key, None, Rank::default());
                *requested = requested.saturating_sub(requests);
            }
        }
        let rate = |(index, (node, requested)): (usize, &(Node, Resources))| {
            let requested = requested.saturating_add(requests);
            requested.saturating_sub(allocatable).is_zero().then(|| {
                let score = if has_extender { score(arrival.judge(Some(Ok(node)), Timestamp::UNIX_EPOCH)) } else { 0 };
                (points(score, allocatable, requested), ties.u32(..), index)
            })
        };
        let home = nodes.iter().enumerate().filter_map(rate).max().map(|(_, _, index)| index);
        let numa_nodes = home.and_then(|home| {
            let (node, requested) = &mut nodes[home];
            *requested = requested.saturating_add(requests);
            node.apply(&key, node.demand(pod, &pod.desired), Rank { priority: 0, since: number as u64 });
            let claim = node.allocator().claim(&key).filter(|claim| claim.state == State::Placed)?;
            Some(machine.nodes_of(&claim.held()).len())
        });
        // Every size fits one NUMA node.
        if number >= WARM_UP && numa_nodes != Some(1) {
            tally[usize::from(numa_nodes.is_some())] += 1;
        }
        pods.push((key, requests, home));
    }
    tally
}

fn main() -> ExitCode {
    println!(
        "| {NODES} machines of | Default: wait, span | With the extender | Ratio (target 0.1) |\n|---|--:|--:|--:|"
    );
    let mut is_met = true;
    for shape in [SMALL, MEDIUM, EPYC_NPS4] {
        let tallies = [false, true].map(|has_extender| churn(shape, has_extender));
        let shares =
            tallies.map(|tally| tally.map(|pods| format!("{:.2}%", 100.0 * pods as f64 / ARRIVALS as f64)).join(", "));
        let [default, extended] = tallies.map(|[waited, spanned]| waited + spanned);
        println!("| {} | {} | {:.3} |", shape.0, shares.join(" | "), extended as f64 / default as f64);
        is_met &= 10 * extended <= default;
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
