//! CPU time and memory of the whole process, at 250 pods and at ten times as many.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::time::ClockId;
use numapod_benches::samples::Samples;
use numapod_tests::api_server::{Request, Verb};
use numapod_tests::scripted::Node;

use crate::bare_loop;
use crate::workload::{Kind, node_with};

const ROUNDS: usize = 15;
/// One of the agent's own audits, which come every 300 s.
const IDLE: Duration = Duration::from_secs(305);

fn mix(index: usize) -> Kind {
    match index % 10 {
        0 => Kind::Pinned,
        1..5 => Kind::Fractional,
        5..9 => Kind::Burstable,
        _ => Kind::BestEffort,
    }
}

fn cpu_time(node: &Node) -> Result<Duration> {
    Ok(ClockId::pid_cpu_clock_id(node.agent().pid())?.now()?.into())
}

/// The medians of the CPU time that the agent spends while `ask` runs, and of a bare loop's in turn with it.
fn costs_ms(node: &Node, ask: fn(&Node) -> Result<()>) -> Result<[f64; 2]> {
    let files = bare_loop::files_read(&node.path("cgroup"), || ask(node))?;
    let round = |_| {
        let before = cpu_time(node)?;
        ask(node)?;
        Ok((cpu_time(node)? - before, bare_loop::cost(&files)?))
    };
    let (agent, bare): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).collect::<Result<_>>()?;
    Ok([agent, bare].map(|times| Samples::from_iter(times).percentile_us(50) / 1000.0))
}

fn audit(node: &Node) -> Result<()> {
    let run = node.numapod(&["audit"]);
    ensure!(run.code == Some(0), "{run:?}");
    Ok(())
}

fn scrape(node: &Node) -> Result<()> {
    node.agent().metrics()?.sum("numapod_container_cpu_usage_seconds_total", &[]).map(drop)
}

fn placement_kib(node: &Node) -> f64 {
    node.api.list("nodeplacements").iter().map(|object| object.to_string().len() as f64 / 1024.0).sum()
}

pub(crate) fn bench() -> Result<()> {
    let (small, large) = (&node_with((0..250).map(mix))?, &node_with((0..2500).map(mix))?);
    println!("\n| Pods of 3 containers | 250 | 2,500 | Ratio (target 12) | Target at 250 |\n|---|---|---|---|---|");
    let row = |name: &str, unit: &str, target: &str, [small, large]: [f64; 2]| {
        println!("| {name} | {small:.2} {unit} | {large:.2} {unit} | {:.1} | {target} |", large / small);
    };
    let both = |measure: &dyn Fn(&Node) -> Result<f64>| anyhow::Ok([measure(small)?, measure(large)?]);
    for (name, ask) in [("a full audit", audit as fn(&Node) -> _), ("a scrape", scrape)] {
        let costs = [costs_ms(small, ask)?, costs_ms(large, ask)?];
        row(&format!("CPU for {name}"), "ms", "", costs.map(|[agent, _]| agent));
        row("The same, over a bare loop's", "times", "1.25", costs.map(|[agent, bare]| agent / bare));
    }

    let seconds = || both(&|node| Ok(cpu_time(node)?.as_secs_f64()));
    let is_write = |request: &&Request| request.is(Verb::Update, "nodeplacements");
    let writes = || both(&|node| Ok(node.api.requests().iter().filter(is_write).count() as f64));
    let (before, written, started) = (seconds()?, writes()?, Instant::now());
    std::thread::sleep(IDLE);
    let (after, elapsed) = (seconds()?, started.elapsed().as_secs_f64());
    row("Idle CPU, of one core", "%", "0.15", [0, 1].map(|node| (after[node] - before[node]) / elapsed * 100.0));
    let all = writes()?;
    row("NodePlacement writes, idle", "a minute", "1", [0, 1].map(|node| (all[node] - written[node]) / elapsed * 60.0));
    row("NodePlacement size", "KiB", "64", both(&|node| Ok(placement_kib(node)))?);

    let memory = |field| both(&|node| Ok(f64::from(node.agent().memory_kib(field)?) / 1024.0));
    row("Resident", "MiB", "20", memory(|status| status.vmrss)?);
    row("Peak resident", "MiB", "20", memory(|status| status.vmhwm)?);
    row("Resident, less mapped files", "MiB", "", memory(|status| status.rssanon)?);

    let mut pinned = node_with([Kind::Pinned; 250].into_iter())?;
    pinned.until("all are published", |node| {
        ensure!(node.api.list("nodeplacements").iter().any(|it| it["status"]["counts"]["placed"] == 250));
        Ok(())
    });
    println!("\nWith all 250 pods placed, the NodePlacement has {:.1} KiB.", placement_kib(&pinned));
    Ok(())
}
