//! CPU time of steering 2,000 interrupts on 384 CPUs: each change, and the whole agent's idling with it and without.
//!
//! The masks are files in memory, so the kernel's own work of moving an interrupt is not in these figures.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::time::ClockId;
use numapod_benches::binary::release_binary;
use numapod_benches::samples::Samples;
use numapod_noise::InterruptCounts;
use numapod_noise::scripted::{Host, Irqbalance};
use numapod_noise::steering::{Goal, Steer, Steerer, Target};
use numapod_tests::lab::{Container, Manifest};
use numapod_tests::scripted::{Node, Setup};
use numapod_topology::{CpuId, CpuSet, NodeId};
use serde_json::json;

const CPUS: u32 = 384;
const INTERRUPTS: u32 = 2000;
const ROUNDS: usize = 15;
/// Long enough for every mask to be looked at once.
const IDLE: Duration = Duration::from_secs(120);

/// With no agent yet. Every interrupt may run anywhere, so each one has to be moved.
fn large_node(binary: &Path) -> (Node, Host) {
    let parent = Some(PathBuf::from("/dev/shm")).filter(|it| it.is_dir()).unwrap_or_else(std::env::temp_dir);
    let setup = Setup { cores_per_node: CPUS / 4, threads_per_core: 2, parent, ..Setup::default() };
    let node = Node::new(binary, setup);
    let host = Host::new(&node.path(""), CPUS);
    for number in 0..INTERRUPTS {
        host.add_interrupt(number, "eth0", (number % 2).cast_signed(), &format!("0-{}", CPUS - 1));
        host.set_counts(number, &[(number % CPUS, 1_000_000)]);
    }
    (node, host)
}

/// Two CPUs of each `stride` are exclusive, on both NUMA nodes.
fn goal(stride: u32) -> Goal {
    let (exclusive, housekeeping) = (0..CPUS).map(CpuId).partition(|cpu| cpu.0 % stride >= stride - 2);
    let half = |id| (NodeId(id), (id * CPUS / 2..(id + 1) * CPUS / 2).map(CpuId).collect());
    Goal {
        steer: [Steer::Interrupts, Steer::Workqueues].into(),
        exclusive,
        housekeeping,
        numa_nodes: [0, 1].map(half).into(),
    }
}

fn cpu_time_of(work: impl FnOnce()) -> Result<Duration> {
    let before = ClockId::CLOCK_THREAD_CPUTIME_ID.now()?;
    work();
    Ok((ClockId::CLOCK_THREAD_CPUTIME_ID.now()? - before).into())
}

fn changes() -> Result<()> {
    let (_node, host) = large_node(&release_binary()?);
    let irqbalance = Irqbalance::start(&host.roots().irqbalance, "", &[]);
    let steps = [("The first placement", goal(16)), ("A resize", goal(8)), ("The release", Goal::default())];
    let (mut times, mut reads) = ([const { Vec::new() }; 3], Vec::new());
    for _ in 0..ROUNDS {
        let mut steerer = Steerer::new(host.roots(), String::new());
        for ((_, goal), times) in steps.iter().zip(&mut times) {
            let before = host.get(Target::Interrupt(INTERRUPTS - 1));
            times.push(cpu_time_of(|| steerer.look(goal))?);
            ensure!(host.get(Target::Interrupt(INTERRUPTS - 1)) != before, "{:?}", steerer.problems());
            irqbalance.scan();
            steerer.look(goal);
        }
        let mut counts = Ok(InterruptCounts::default());
        reads.push(cpu_time_of(|| counts = InterruptCounts::read(&host.roots().sys))?);
        counts?;
    }
    let row = |name: &str, times: Vec<Duration>, target: &str| {
        let mut samples = Samples::from_iter(times);
        let [median, most] = [50, 100].map(|percent| samples.percentile_us(percent) / 1000.0);
        println!("| {name} | {median:.1} ms | {most:.1} ms | {target} |");
    };
    println!("\n| CPU time, {INTERRUPTS} interrupts on {CPUS} CPUs | Median | Most | Target |\n|---|--:|--:|--:|");
    steps.iter().zip(times).for_each(|((name, _), times)| row(name, times, "50 ms"));
    row("Counting them, for a scrape", reads, "");
    Ok(())
}

fn idle() -> Result<()> {
    let mut nodes = Vec::new();
    for steer in [&[][..], &["interrupts", "workqueues"]] {
        let (mut node, host) = large_node(&release_binary()?);
        let irqbalance = Irqbalance::start(&host.roots().irqbalance, "", &[]);
        node.config["steer"] = json!(steer);
        node.start_agent();
        node.run(&Manifest::new("db", [Container::guaranteed("app", "16")]));
        node.until("the pod is placed, and steered for", |node| {
            let (cpus, banned) = (node.pod_set("db", 16)?, irqbalance.scan().parse::<CpuSet>()?);
            ensure!(steer.is_empty() || banned == cpus, "irqbalance has banned {banned}");
            Ok(())
        });
        nodes.push((node, irqbalance));
    }
    // The agent sees irqbalance take up the ban at its next look.
    std::thread::sleep(Duration::from_secs(10));
    let seconds = |index: usize| {
        anyhow::Ok(Duration::from(ClockId::pid_cpu_clock_id(nodes[index].0.agent().pid())?.now()?).as_secs_f64())
    };
    let (before, started) = ([seconds(0)?, seconds(1)?], Instant::now());
    std::thread::sleep(IDLE);
    let percent = |index| anyhow::Ok((seconds(index)? - before[index]) / started.elapsed().as_secs_f64() * 100.0);
    let (without, with) = (percent(0)?, percent(1)?);
    println!("\n| Idle agent, of one core | Without steering | With | Added | Target |\n|---|--:|--:|--:|--:|");
    println!("| CPU | {without:.3}% | {with:.3}% | {:.3}% | 0.05% |", with - without);
    Ok(())
}

fn main() -> Result<()> {
    changes()?;
    idle()
}
