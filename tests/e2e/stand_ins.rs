//! The real API server and kube-scheduler, with 200 nodes that are each only the agent's planner.

use std::collections::BTreeSet;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use numapod_tests::lab::{AGENT_NAMESPACE, Lab, Scheduler, eventually};
use numapod_tests::stand_ins::{Fleet, pod, with_fleet};
use serde_json::json;

const PODS: usize = 1000;

/// Polls often, as a burst is soon over.
fn await_bound(fleet: &Fleet, count: usize) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(240);
    while fleet.seen().bound() < count {
        ensure!(Instant::now() < deadline, "only {} pods are bound, not {count}", fleet.seen().bound());
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// Waits until no node has room for a pod that is left, and fails if any pod ever found its CPUs taken.
fn await_full(fleet: &Fleet) -> Result<()> {
    eventually("every pod that fits somewhere is bound", || {
        let seen = fleet.seen();
        ensure!(seen.is_settled(), "some nodes have yet to hear of their pods");
        for (name, (pod, _)) in seen.pods.iter().filter(|(_, (_, node))| node.is_none()) {
            ensure!(!seen.nodes.values().any(|node| node.would_place(pod)), "{name} fits, and is not bound");
        }
        Ok(())
    })?;
    let seen = fleet.seen();
    ensure!(seen.waited.is_empty(), "these pods were sent to nodes that had no room for them: {:?}", seen.waited);
    Ok(())
}

fn burst(lab: &Lab, fleet: &Fleet) -> Result<[Scheduler; 2]> {
    let leader = Scheduler::start(lab, 0)?;
    eventually("it leads", || lab.get(&["-n", AGENT_NAMESPACE, "lease", "numapod-scheduler"]))?;
    let (standby, mut rng) = (Scheduler::start(lab, 1)?, fastrand::Rng::with_seed(1));
    let pods = (0..PODS).map(move |number| pod(&format!("pod-{number}"), rng.usize(1..=5)).json());
    thread::scope(|scope| {
        let creation = scope.spawn(|| fleet.create(pods));
        let replicas = cause_faults(lab, fleet, leader, standby);
        creation.join().map_err(|_| anyhow!("creating the pods panicked"))?.and(replicas)
    })
}

fn cause_faults(lab: &Lab, fleet: &Fleet, leader: Scheduler, standby: Scheduler) -> Result<[Scheduler; 2]> {
    await_bound(fleet, PODS / 10)?;
    let dying = Vec::from_iter(fleet.seen().nodes.keys().step_by(10).cloned());
    fleet.seen().dead.extend(dying);
    // Longer than a bind may take, and shorter than the leader has to renew its Lease.
    lab.command(&["api", "pause"])?;
    sleep(Duration::from_secs(6));
    lab.command(&["api", "resume"])?;
    ensure!(leader.binds("unknown")? > 0.0, "no bind timed out");

    await_bound(fleet, PODS * 4 / 10)?;
    drop(leader);
    let restarted = Scheduler::start(lab, 0)?;
    await_bound(fleet, PODS * 8 / 10)?;
    ensure!(standby.binds("bound")? + restarted.binds("bound")? > 0.0, "the leader was killed too late");

    let seen = fleet.seen();
    ensure!(seen.pods.values().any(|(_, node)| node.as_ref().is_some_and(|node| seen.dead.contains(node))));
    drop(seen);
    fleet.seen().dead.clear();
    await_full(fleet)?;
    Ok([standby, restarted])
}

fn preempt(lab: &Lab, fleet: &Fleet) -> Result<()> {
    const IMPORTANT: usize = 30;
    let metadata = json!({"name": "important"});
    lab.apply(
        &json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata, "value": 9}),
    )?;
    let important =
        |number| pod(&format!("important-{number}"), 6).with("priorityClassName", json!("important")).json();
    fleet.create((0..IMPORTANT).map(important))?;
    let homes = eventually("the important pods are bound", || {
        let seen = fleet.seen();
        let pods = seen.pods.iter().filter(|(name, _)| name.starts_with("important"));
        let homes = Vec::from_iter(pods.filter_map(|(_, (_, node))| node.clone()));
        ensure!(homes.len() == IMPORTANT, "{} are, after {} evictions", homes.len(), seen.deleted.len());
        Ok(BTreeSet::from_iter(homes))
    })?;
    await_full(fleet)?;
    let seen = fleet.seen();
    let in_vain = Vec::from_iter(seen.deleted.iter().filter(|(_, node)| !homes.contains(node)));
    ensure!(
        !seen.deleted.is_empty() && in_vain.is_empty(),
        "of {} evictions, in vain: {in_vain:?}",
        seen.deleted.len()
    );
    eprint!("({} evictions) ", seen.deleted.len());
    Ok(())
}

#[test]
#[ignore = "slow"]
fn a_burst_books_no_core_twice_through_any_fault_and_no_preemption_is_in_vain() -> Result<()> {
    with_fleet(200, "pack:2 [numa(memory=16GiB)] core:8 pu:1", |lab, fleet| {
        let _replicas = burst(lab, fleet)?;
        eprint!("({} of {PODS} pods bound) ", fleet.seen().bound());
        preempt(lab, fleet)
    })
}
