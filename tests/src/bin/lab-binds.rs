//! Pods bound a second on the running lab's API server, by kube-scheduler with the extender and without, in turn.
//! It prints and never judges.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use numapod_tests::lab::{Lab, Scheduler, eventually};
use numapod_tests::stand_ins::{Fleet, pod, with_fleet};
use serde_json::json;

const PODS: usize = 1000;
const ROUNDS: usize = 3;

/// From the first bind to the last. `qps` limits kube-scheduler's own requests, and is 50 by default.
fn binds_a_second(lab: &Lab, fleet: &Fleet, has_extender: bool, qps: u32) -> Result<f64> {
    let mut rng = fastrand::Rng::with_seed(1);
    fleet.create((0..PODS).map(|number| pod(&format!("pod-{number}"), rng.usize(1..=8)).json()))?;
    lab.delete_scheduler_lease()?;
    let scheduler = Scheduler::start_with(lab, 0, |config| {
        (config["clientConnection"]["qps"], config["clientConnection"]["burst"]) = (qps.into(), (2 * qps).into());
        if !has_extender {
            (config["extenders"], config["percentageOfNodesToScore"]) = (json!([]), json!(0));
        }
    })?;
    let deadline = Instant::now() + Duration::from_secs(600);
    let when_bound = |count| {
        while fleet.seen().bound() < count {
            ensure!(Instant::now() < deadline, "only {} pods are bound", fleet.seen().bound());
            sleep(Duration::from_millis(20));
        }
        Ok(Instant::now())
    };
    let (first, last) = (when_bound(1)?, when_bound(PODS)?);
    drop(scheduler);
    fleet.delete_pods()?;
    eventually("the nodes are empty", || {
        let seen = fleet.seen();
        ensure!(seen.pods.is_empty() && seen.is_settled(), "{} pods are left", seen.pods.len());
        Ok(())
    })?;
    Ok(PODS as f64 / (last - first).as_secs_f64())
}

fn main() -> Result<()> {
    with_fleet(200, "pack:2 [numa(memory=64GiB)] core:16 pu:2", |lab, fleet| {
        println!("| kube-scheduler's requests a second | Alone | With the extender | Ratio (target 0.8) |");
        println!("|---|--:|--:|--:|");
        for qps in [50, 5000] {
            let round = |_| Ok((binds_a_second(lab, fleet, false, qps)?, binds_a_second(lab, fleet, true, qps)?));
            let (alone, extended): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).collect::<Result<_>>()?;
            let [alone, extended] = [alone, extended].map(|mut rates| {
                rates.sort_by(f64::total_cmp);
                rates[ROUNDS / 2]
            });
            println!("| {qps} | {alone:.0} | {extended:.0} | {:.2} |", extended / alone);
        }
        Ok(())
    })
}
