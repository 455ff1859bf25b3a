//! Times, on the running lab's node, the repair of a foreign write and one call to systemd. It prints and never judges.

use std::time::Duration;

use anyhow::{Context, Result};
use numapod_tests::lab::{Container, Lab, Manifest, scenario};
use serde_json::json;

/// At most five to each file: the agent holds back a sixth repair within a minute.
const WRITES: usize = 300;
const PODS: [&str; 4] = ["a", "b", "c", "d"];
const CONTAINERS: [&str; 3] = ["x", "y", "z"];
const LIMIT_SECONDS: u32 = 15;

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
