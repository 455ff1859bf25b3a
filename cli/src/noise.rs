//! `numapod noise`: what else runs on exclusive CPUs, and how to stop it. The agent tells only who has which CPUs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::unistd::Pid;
use numapod_api::v1;
use numapod_node::Mode;
use numapod_noise::watching::{self, Observation, Roots, Source, Unit, Watch};
use numapod_topology::{CpuSet, Machine};
use serde::Serialize;

use crate::agent_client::{self, Socket, answer};
use crate::answers::{Placements, Status};
use crate::cluster::block_on;
use crate::object_name;
use crate::output::{HEADING, Output, Table, counted, printable};
use crate::verdict::Verdict;

const SAMPLE_PAUSE: Duration = Duration::from_millis(200);
const MAX_ROWS: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The pod to watch [default: every pod with exclusive CPUs]
    #[arg(value_name = "NAMESPACE/POD", value_parser = pod_name)]
    pod: Option<(String, String)>,
    /// How long to watch
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=3600))]
    seconds: u16,
    /// Where the node's /proc is mounted
    #[arg(long, value_name = "PATH", default_value = "/proc")]
    proc: PathBuf,
    /// Where the node's /sys is mounted
    #[arg(long, value_name = "PATH", default_value = "/sys")]
    sys: PathBuf,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    output: Output,
}

fn pod_name(text: &str) -> Result<(String, String), &'static str> {
    object_name::split(text).ok_or("expected a namespace and a pod, such as default/db")
}

#[derive(Serialize)]
struct Report {
    seconds: u16,
    containers: Vec<Container>,
    unjudged: Vec<String>,
}

#[derive(PartialEq, Serialize)]
struct Container {
    namespace: String,
    pod: String,
    #[serde(skip)]
    pod_uid: String,
    container: String,
    cpus: CpuSet,
    sources: Vec<Source>,
}

/// What the agent says of its node.
struct Placed {
    containers: Vec<Container>,
    unjudged: Vec<String>,
    node_pool: CpuSet,
    machine: Machine,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let ask = || block_on(ask(&args.socket.path, args.pod.as_ref()));
    let Placed { mut containers, mut unjudged, node_pool, machine } = ask()?;
    if !containers.is_empty() {
        let cpus: CpuSet = containers.iter().map(|container| &container.cpus).collect();
        keep_to(&(&node_pool - &siblings(&machine, &cpus)));
        let record = args.socket.path.with_file_name(numapod_noise::RECORD_FILE_NAME);
        let seen = watch(Roots { proc: args.proc.clone(), sys: args.sys.clone(), record }, cpus, args.seconds);
        let after = ask().map(|placed| placed.containers).unwrap_or_default();
        for container in &mut containers {
            if !after.contains(container) {
                unjudged.push(format!("{container}, as it may not have kept its CPUs throughout: watch again"));
            }
            container.sources =
                watching::sources(&seen, &container.pod_uid, &container.cpus, &siblings(&machine, &container.cpus));
        }
        unjudged.extend(seen.unjudged);
    }
    let report = Report { seconds: args.seconds, containers, unjudged };
    args.output.print(&report, || &report)?;
    Ok(Verdict::finding_if(report.fixable() > 0 || !report.unjudged.is_empty()))
}

async fn ask(socket: &Path, wanted: Option<&(String, String)>) -> Result<Placed> {
    let mut client = agent_client::connect(socket).await?;
    let status = Status::from(&answer(client.get_status(v1::GetStatusRequest {}).await)?);
    let Placements { node_pool, mut pods, .. } =
        (&answer(client.list_placements(v1::ListPlacementsRequest {}).await)?).try_into()?;
    if let Some((namespace, name)) = wanted {
        pods.retain(|pod| (&pod.namespace, &pod.name) == (namespace, name));
        let Some(pod) = pods.first() else { bail!("pod {namespace}/{name} does not run on node {}", status.node) };
        ensure!(!pod.exclusive.is_empty(), "pod {namespace}/{name} has no exclusive CPUs: {}", pod.reason);
    }
    let (mut containers, mut unjudged) = (Vec::new(), status.unjudged);
    for pod in pods {
        for (container, cpus) in pod.exclusive {
            let (namespace, name, pod_uid) = (pod.namespace.clone(), pod.name.clone(), pod.uid.clone());
            let container = Container { namespace, pod: name, pod_uid, container, cpus, sources: Vec::new() };
            if pod.applied {
                containers.push(container);
            } else if status.mode.is(Mode::Audit) {
                unjudged.push(format!("{container}, as under mode audit its CPUs are only a plan"));
            } else {
                unjudged.push(format!("{container}, as the kernel does not show it on its CPUs"));
            }
        }
    }
    let machine = agent_client::cpu_layout(&mut client).await?;
    Ok(Placed { containers, unjudged, node_pool, machine })
}

/// The other hardware threads of the cores that `cpus` are on.
fn siblings(machine: &Machine, cpus: &CpuSet) -> CpuSet {
    &cpus.iter().filter_map(|cpu| Some(&machine.core_of(cpu)?.cpus)).collect::<CpuSet>() - cpus
}

/// Or this command would be noise itself. It fails only where none of these CPUs may be used.
fn keep_to(cpus: &CpuSet) {
    let mut mask = nix::sched::CpuSet::new();
    let _refused = cpus
        .iter()
        .try_for_each(|cpu| mask.set(cpu.0 as usize))
        .and_then(|()| nix::sched::sched_setaffinity(Pid::from_raw(0), &mask));
}

fn watch(roots: Roots, cpus: CpuSet, seconds: u16) -> Observation {
    let (started, length) = (Instant::now(), Duration::from_secs(seconds.into()));
    let mut watch = Watch::start(roots, cpus);
    while let Some(left) = length.checked_sub(started.elapsed()) {
        std::thread::sleep(left.min(SAMPLE_PAUSE));
        watch.sample();
    }
    watch.finish(started.elapsed())
}

impl Report {
    fn fixable(&self) -> usize {
        self.containers.iter().flat_map(|container| &container.sources).filter(|source| source.fixable).count()
    }
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} {}", self.namespace, self.pod, self.container)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for container in &self.containers {
            writeln!(f, "{HEADING}{}, on CPUs {}{HEADING:#}", printable(container), container.cpus)?;
            let mut table = Table::new(["", "KIND", "NAME", "COUNT", "FIX"]);
            let shown = container.sources.iter().filter(|source| source.fixable).count().max(MAX_ROWS);
            for Source { kind, name, count, unit, fixable, fix } in container.sources.iter().take(shown) {
                let count = format!("{count}{}", if *unit == Unit::Milliseconds { " ms" } else { "" });
                table.row([if *fixable { "!" } else { "" }, (*kind).into(), name, &count, fix]);
            }
            if !table.is_empty() {
                write!(f, "{table}")?;
            }
            if container.sources.len() > shown {
                writeln!(f, "and {} more, which -o json lists", container.sources.len() - shown)?;
            }
            writeln!(f)?;
        }
        self.unjudged.iter().try_for_each(|what| writeln!(f, "cannot judge {}", printable(what)))?;
        match self.fixable() {
            0 if !self.unjudged.is_empty() => Ok(()),
            0 if self.containers.is_empty() => writeln!(f, "No container on this node has exclusive CPUs."),
            0 => writeln!(f, "In {} s there was only background, and what needs a reboot.", self.seconds),
            count => writeln!(f, "In {} s: {} to fix, marked with !.", self.seconds, counted(count, "source")),
        }
    }
}
