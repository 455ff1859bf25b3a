//! The time from an NRI call to its reply, beside 250 pods of which half are Guaranteed and pinned.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use numapod_benches::samples::Samples;
use numapod_tests::scripted::{Cgroup, Node};

use crate::workload::{Kind, exactly, name_of, node_with, pod, rest, run};

const ROUNDS: usize = 60;
const SYNCHRONIZATIONS: usize = 10;
/// Less than a real runtime takes between two calls, in which it runs runc.
const RUNTIME_WORK: Duration = Duration::from_millis(5);

fn mix(index: usize) -> Kind {
    match index % 10 {
        0..5 => Kind::Pinned,
        5..9 => Kind::Burstable,
        _ => Kind::BestEffort,
    }
}

fn row(name: &str, times: Vec<Duration>) {
    let (count, mut samples) = (times.len(), Samples::from_iter(times));
    let [median, p99, most] = [50, 99, 100].map(|percent| samples.percentile_us(percent) / 1000.0);
    println!("| {name} | {count} | {median:.2} ms | {p99:.2} ms | {most:.2} ms |");
}

/// Starts, resizes and ends pinned pods, and gives each reply's time with the name of its call.
fn churn(node: &mut Node, pause: Duration) -> Result<Vec<(&'static str, Duration)>> {
    node.runtime.pause = pause;
    for _ in 0..ROUNDS {
        ensure!(run(node, "db", Kind::Pinned)? == 1, "a container started unpinned");
        node.edit("db", |pod| pod["spec"]["containers"][0]["resources"] = exactly("2"));
        node.admit_resize("db");
        node.apply_resize("db");
        node.delete("db");
    }
    ensure!(node.runtime.has_plugin(), "the agent hung up");
    rest(node)?;
    Ok(node.runtime.replies.drain(..).map(|(kind, time)| (kind.as_str(), time)).collect())
}

/// Starts a container just as the agent begins to give a deleted pod's CPUs back to 250 others. Gives each reply's
/// time, and how many of those pods were still to be written at the last reply.
fn beside_queued_writes() -> Result<(Vec<Duration>, Vec<usize>)> {
    let mut node = node_with((0..250).map(|_| Kind::Fractional))?;
    let neighbours = Vec::from_iter((1..=250).map(|number| node.cgroup(&name_of(number)).clone()));
    // With no placed pod left, the neighbours would get no cpuset at all.
    run(&mut node, "cache", Kind::Pinned)?;
    node.runtime.pause = Duration::ZERO;
    let (mut times, mut queued) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        run(&mut node, "db", Kind::Pinned)?;
        node.admit(pod("web", Kind::Burstable));
        rest(&mut node)?;
        let narrow = neighbours[0].get("cpuset.cpus");
        let is_narrow = |cgroup: &&Cgroup| cgroup.get("cpuset.cpus") == narrow;
        node.delete("db");
        let deadline = Instant::now() + Duration::from_secs(30);
        while neighbours.iter().step_by(25).all(|cgroup| is_narrow(&cgroup)) {
            ensure!(Instant::now() < deadline, "the CPUs were not given back");
        }
        node.start("web", "app").map_err(|refusal| anyhow!(refusal))?;
        queued.push(neighbours.iter().filter(is_narrow).count());
        let start = node.runtime.replies.drain(..).rfind(|(kind, _)| kind.as_str() == "StartContainer");
        times.extend(start.map(|(_, time)| time));
        node.delete("web");
    }
    Ok((times, queued))
}

pub(crate) fn bench() -> Result<()> {
    let mut node = node_with((0..250).map(mix))?;
    println!("\ntargets: 2 ms at p99 for an event, 50 ms for Synchronize\n");
    println!("| Call | Replies | Median | p99 | Slowest |\n|---|---|---|---|---|");
    let paced = churn(&mut node, RUNTIME_WORK)?;
    row("Every event", paced.iter().map(|&(_, time)| time).collect());
    for kind in ["RunPodSandbox", "StartContainer", "UpdateContainer", "PostUpdateContainer"] {
        row(kind, paced.iter().filter(|&&(of, _)| of == kind).map(|&(_, time)| time).collect());
    }
    let hurried = churn(&mut node, Duration::ZERO)?;
    row("Every event, with no pause between calls", hurried.into_iter().map(|(_, time)| time).collect());
    let reconnect = |_| {
        node.runtime.listen();
        node.synchronize()
    };
    row("Synchronize", (0..SYNCHRONIZATIONS).map(reconnect).collect());
    let (times, mut queued) = beside_queued_writes()?;
    row("StartContainer, while 250 other pods are being written", times);
    queued.sort_unstable();
    println!("\nAt the median reply, {} of those pods were still to be written.", queued[queued.len() / 2]);
    Ok(())
}
