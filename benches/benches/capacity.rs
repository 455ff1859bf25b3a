//! Time and peak memory of the release binary's `numapod capacity`, on a large scripted cluster.

#[path = "capacity/objects.rs"]
mod objects;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use numapod_benches::binary::release_binary;
use numapod_tests::api_server::ApiServer;
use serde_json::{Value, json};

const RUNS: usize = 5;
/// Makes this program measure one run against the kubeconfig that the variable names.
const MEASURE: &str = "NUMAPOD_BENCH_MEASURE";

fn main() -> Result<()> {
    if let Some(kubeconfig) = env::var_os(MEASURE) {
        return measure(kubeconfig.into());
    }
    println!("target at 1,000 nodes: 3 s, 60 MiB\n");
    println!("| Nodes | Pods | JSON listed | Wall time, median (range) | CPU time | Peak resident |");
    println!("|---|---|---|---|---|---|");
    [100, 1000].into_iter().try_for_each(bench)
}

fn bench(nodes: usize) -> Result<()> {
    let api = ApiServer::start();
    let mut bytes = 0;
    for object in objects::cluster(nodes) {
        bytes += object.to_string().len();
        api.put(object);
    }
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        // A child starts with its parent's peak memory, and this process holds the whole cluster. So a fresh one is
        // put in between.
        let output =
            Command::new(env::current_exe()?).env(MEASURE, api.kubeconfig()).stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "the run failed");
        let (figures, report): ([f64; 3], Value) = serde_json::from_slice(&output.stdout)?;
        ensure!(report["total"]["applied"]["cpuMillis"] == nodes * objects::MILLIS_PER_NODE, "pods are missing");
        let resizes = report["resizes"].as_array().context("no resizes")?;
        let with_victims = resizes.iter().filter(|resize| resize["preemption"]["outcome"] == "possible");
        ensure!(with_victims.count() == nodes, "resizes are missing");
        runs.push(figures);
    }
    runs.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let ([wall, cpu, _], fastest, slowest) = (runs[RUNS / 2], runs[0][0], runs[RUNS - 1][0]);
    let peak = runs.iter().map(|run| run[2]).fold(0.0, f64::max);
    let (pods, mib) = (nodes * objects::PODS_PER_NODE, bytes >> 20);
    println!("| {nodes} | {pods} | {mib} MiB | {wall:.2} s ({fastest:.2}-{slowest:.2}) | {cpu:.2} s | {peak:.0} MiB |");
    Ok(())
}

/// Prints wall seconds, CPU seconds and peak MiB, with the report.
fn measure(kubeconfig: PathBuf) -> Result<()> {
    let binary = release_binary()?;
    let mut command = Command::new(&binary);
    command.args(["capacity", "-o", "json", "--kubeconfig"]).arg(kubeconfig).stderr(Stdio::inherit());
    let start = Instant::now();
    let output = command.output().with_context(|| format!("cannot run {}", binary.display()))?;
    let wall = start.elapsed().as_secs_f64();
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu = (usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1000.0;
    let report: Value = serde_json::from_slice(&output.stdout).context("no report")?;
    Ok(serde_json::to_writer(io::stdout(), &json!([[wall, cpu, usage.max_rss() as f64 / 1024.0], report]))?)
}
