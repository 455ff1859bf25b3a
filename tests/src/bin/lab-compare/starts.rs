//! The start of a pod with numapod and without. The two take turns, so that a host that slows down slows both.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use numapod_tests::lab::{Container, Lab, Manifest};
use serde_json::json;

const POD: &str = "timed";
/// For the work that follows an installation or the last pod's end to be over.
const SETTLE: Duration = Duration::from_secs(5);

/// In seconds.
pub(crate) struct Start {
    pub until_ready: f64,
    pub in_runtime: f64,
}

#[derive(Default)]
pub(crate) struct Starts {
    pub stock: Vec<Start>,
    pub numapod: Vec<Start>,
}

pub(crate) fn measure(lab: &Lab, runs: u32) -> Result<Starts> {
    let neighbour = |name| Manifest::new(name, [Container::new("app").request("cpu", "100m")]);
    lab.arrange_without_agent(&["neighbour-1", "neighbour-2"].map(neighbour))?;
    // So that no run pays for the first use of an image or of code.
    time_start(lab)?;
    let mut starts = Starts::default();
    for run in 0..runs {
        eprintln!("compare: starts, {} of {runs}", run + 1);
        // Each goes first every other time, which also halves the installations.
        for has_agent in [run % 2 == 1, run % 2 == 0] {
            if has_agent {
                lab.install(&json!({}))?;
            } else {
                lab.uninstall()?;
            }
            // The kubelet looks at its containers once a second. The runs are spread over that second.
            sleep(SETTLE + Duration::from_secs(1) * run / runs);
            if has_agent { &mut starts.numapod } else { &mut starts.stock }.push(time_start(lab)?);
        }
    }
    lab.keep_only(&[]).map(|_| starts)
}

fn time_start(lab: &Lab) -> Result<Start> {
    let containers = [("app", "2"), ("proxy", "500m"), ("logs", "500m")];
    let started = Instant::now();
    lab.create(&[Manifest::new(POD, containers.map(|(name, cpu)| Container::guaranteed(name, cpu)))])?;
    lab.kubectl(&["wait", "pod", POD, "--for=condition=Ready", "--timeout=150s"])?;
    let until_ready = started.elapsed().as_secs_f64();

    let pod = lab.pod(POD)?;
    let log = lab.ssh("journalctl --unit containerd --output short-unix --lines 300")?;
    let time_of = |words: &[&str]| {
        let line = log.lines().find(|line| words.iter().all(|word| line.contains(word)));
        let line = line.with_context(|| format!("containerd's log has no line with {words:?}"))?;
        anyhow::Ok(line.split(' ').next().unwrap_or_default().parse::<f64>()?)
    };
    let last_started = time_of(&["StartContainer", pod.container_id("logs")?, "returns"])?;
    let in_runtime = last_started - time_of(&["RunPodSandbox", pod.uid()])?;
    lab.delete(&[POD])?;
    Ok(Start { until_ready, in_runtime })
}
