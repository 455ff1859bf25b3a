//! Times, on the running lab's node, the repair of a foreign write, the move of a primary's neighbours, and one call to
//! systemd. It prints and never judges.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Container, Lab, Manifest, Watch, scenario};
use serde_json::json;

/// At most five to each file: the agent holds back a sixth repair within a minute.
const WRITES: usize = 300;
const PODS: [&str; 4] = ["a", "b", "c", "d"];
const CONTAINERS: [&str; 3] = ["x", "y", "z"];
const LIMIT_SECONDS: u32 = 15;
const NEIGHBOURS: usize = 25;
const MOVES: usize = 10;

/// The writes take turns over four files of sixteen cgroups.
fn repairs(lab: &Lab) -> Result<Vec<Duration>> {
    let pod = |name| Manifest::new(name, CONTAINERS.map(|container| Container::guaranteed(container, "1")));
    lab.arrange(&json!({}), &PODS.map(pod))?;
    let cgroups = lab.until("all are pinned", |view| {
        let mut paths = Vec::new();
        for pod in PODS {
            paths.push(view.pod_cgroup(pod)?.path.clone());
            for container in CONTAINERS {
                view.exclusive(pod, container, 1)?;
                paths.push(view.container(pod, container)?.path.clone());
            }
        }
        Ok(paths)
    })?;
    let all_cpus = lab.kernel()?.online.to_string();
    let values = [("cpuset.cpus", &*all_cpus), ("cpu.max", "50000 100000"), ("cpu.weight", "7"), ("memory.max", "1G")];
    let writes =
        values.iter().flat_map(|(file, value)| cgroups.iter().map(move |path| (format!("{path}/{file}"), *value)));
    let time = |(path, value): (String, &str)| {
        lab.time_repair(&path, value, LIMIT_SECONDS)?.with_context(|| format!("{path}: no repair in {LIMIT_SECONDS} s"))
    };
    writes.cycle().take(WRITES).map(time).collect()
}

/// A Burstable primary grows by a CPU. Its neighbours share its parent, so each pod must be moved by itself.
/// The time is from the first change to the node pool or to any of them until the last, as polled on the node.
fn moves(lab: &Lab) -> Result<Vec<Duration>> {
    let small = |name| Container::new(name).request("cpu", "10m");
    let primary =
        Manifest::new("primary", [Container::guaranteed("app", "2"), small("proxy")]).asking("primary", "app");
    lab.arrange(&json!({}), &[primary])?;
    let names = Vec::from_iter((0..NEIGHBOURS).map(|index| format!("neighbour-{index}")));
    for some in names.chunks(5) {
        lab.start(&Vec::from_iter(some.iter().map(|name| Manifest::new(name, [small("app")]))))?;
    }
    let resize = |cpus: usize| {
        lab.resize("primary", &[("app", "cpu", &cpus.to_string())])?;
        lab.until("the neighbours have all CPUs but the primary's", |view| {
            view.exclusive("primary", "app", cpus)?;
            names.iter().try_for_each(|name| view.ensure_on_node_pool(name, "app"))
        })
    };
    let view = lab.view()?;
    let neighbours = names.iter().map(|name| view.container(name, "app"));
    let watched: Vec<_> = neighbours.chain([view.kernel.qos("besteffort")]).collect::<Result<_>>()?;
    let time = |_| {
        resize(2)?;
        let watch = Watch::start(lab, watched.iter().copied())?;
        resize(3)?;
        let changes = watch.stop()?;
        ensure!(changes.len() > NEIGHBOURS, "only these changed: {changes:?}");
        Ok(changes[changes.len() - 1].at.saturating_sub(changes[0].at))
    };
    (0..MOVES).map(time).collect()
}

fn print_row(measure: &str, mut samples: Vec<Duration>) {
    samples.sort();
    let millis = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    println!("| {measure} | {} | {:.0} | {:.0} | {:.0} |", samples.len(), millis(50), millis(99), millis(100));
}

fn main() -> Result<()> {
    scenario(|lab| {
        let repairs = repairs(lab)?;
        println!("| Measure | Samples | Median, ms | p99, ms | Most, ms |\n|---|--:|--:|--:|--:|");
        print_row("A foreign write until its repair", repairs);
        print_row(&format!("Moving {NEIGHBOURS} neighbours off a Burstable primary's CPUs"), moves(lab)?);
        lab.keep_only(&[])?;
        let (mut calls, mut pings) = (Vec::new(), Vec::new());
        for (call, ping) in lab.ssh(include_str!("systemd.sh"))?.lines().filter_map(|line| line.split_once(' ')) {
            calls.push(Duration::from_micros(call.parse()?));
            pings.push(Duration::from_micros(ping.parse()?));
        }
        print_row("`busctl` setting `AllowedCPUs`", calls);
        print_row("`busctl` asking the bus for its id, to subtract from that", pings);
        Ok(())
    })
}
