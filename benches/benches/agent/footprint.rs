//! CPU time and memory of the whole process, at 250 pods and at ten times as many.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::time::ClockId;
use numapod_benches::samples::Samples;
use numapod_tests::scripted::Node;

use crate::workload::{Kind, node_with};

const ROUNDS: usize = 15;
/// Two of the agent's own audits, and two polls of PodResources.
const IDLE: Duration = Duration::from_secs(20);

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

/// The median of the CPU time that the agent spends while `ask` runs.
fn cost_ms(node: &Node, ask: impl Fn(&Node) -> Result<()>) -> Result<f64> {
    let round = |_| {
        let before = cpu_time(node)?;
        ask(node)?;
        Ok(cpu_time(node)? - before)
    };
    Ok((0..ROUNDS).map(round).collect::<Result<Samples>>()?.percentile_us(50) / 1000.0)
}

fn audit(node: &Node) -> Result<()> {
    let run = node.numapod(&["audit"]);
    ensure!(run.code == Some(0), "{run:?}");
    Ok(())
}

fn scrape(node: &Node) -> Result<()> {
    node.agent().metrics()?.sum("numapod_container_cpu_usage_seconds_total", &[]).map(drop)
}

pub(crate) fn bench() -> Result<()> {
    let (small, large) = (&node_with((0..250).map(mix))?, &node_with((0..2500).map(mix))?);
    println!("\n| Pods of 3 containers | 250 | 2,500 | Ratio (target 12) | Target at 250 |\n|---|---|---|---|---|");
    let row = |name: &str, unit: &str, target: &str, [small, large]: [f64; 2]| {
        println!("| {name} | {small:.2} {unit} | {large:.2} {unit} | {:.1} | {target} {unit} |", large / small);
    };
    let both = |measure: &dyn Fn(&Node) -> Result<f64>| anyhow::Ok([measure(small)?, measure(large)?]);
    row("CPU for a full audit", "ms", "30", both(&|node| cost_ms(node, audit))?);
    row("CPU for a scrape", "ms", "10", both(&|node| cost_ms(node, scrape))?);

    let seconds = || both(&|node| Ok(cpu_time(node)?.as_secs_f64()));
    let (before, started) = (seconds()?, Instant::now());
    std::thread::sleep(IDLE);
    let (after, elapsed) = (seconds()?, started.elapsed().as_secs_f64());
    row("Idle CPU, of one core", "%", "0.5", [0, 1].map(|node| (after[node] - before[node]) / elapsed * 100.0));

    let memory = |field| both(&|node| Ok(f64::from(node.agent().memory_kib(field)?) / 1024.0));
    row("Resident", "MiB", "20", memory(|status| status.vmrss)?);
    row("Peak resident", "MiB", "20", memory(|status| status.vmhwm)?);
    let [small, large] = memory(|status| status.rssanon)?;
    println!("| Resident, less mapped files | {small:.2} MiB | {large:.2} MiB | {:.1} | |", large / small);
    Ok(())
}
