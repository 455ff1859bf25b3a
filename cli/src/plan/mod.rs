//! `numapod plan`: what the agent would do with some manifests on a machine.
//!
//! Files become the steps of a [`Script`], and those run through `admission` and
//! the agent's own allocator (`simulation`). All input is read and checked before the first step runs.

mod admission;
mod simulation;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use numapod_config::Config;
use numapod_manifest::Script;
use numapod_podspec::PodState;
use numapod_topology::{CpuSet, Machine};

use self::simulation::{Outcome, Plan, simulate};
use crate::core_map::{CoreMap, MapPod};
use crate::input::{self, load_config};
use crate::output::{self, Output, Table, or_dash};
use crate::topology::MachineArgs;
use crate::verdict::Verdict;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    machine: MachineArgs,
    /// CPUs that are never exclusive, such as 0-1,16 [default: the configuration's, or else one CPU]
    #[arg(long, value_name = "LIST")]
    reserved_cpus: Option<String>,
    /// The agent's configuration, for its reserved CPUs, namespaces and defaults
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    /// YAML or JSON files; - is standard input. A pod named again is resized, and one with a deletionTimestamp leaves
    #[arg(value_name = "MANIFEST", required = true)]
    manifests: Vec<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let machine = Arc::new(args.machine.load()?.machine);
    let config = args.config.as_deref().map(load_config).transpose()?.unwrap_or_default();
    let reserved = reserved_cpus(&args, &config, &machine)?;
    let script = read_script(&args.manifests, &config)?;
    script.warnings.iter().for_each(output::note);
    if script.steps.is_empty() {
        output::note("the manifests make no pods");
    }

    let plan = simulate(Arc::clone(&machine), reserved, script.steps);
    args.output.print(&plan, || for_people(&plan, &machine))?;
    let is_owed = plan.pods.iter().any(|pod| matches!(pod.state, PodState::Waiting | PodState::Short));
    Ok(Verdict::finding_if(is_owed || plan.steps.iter().any(|step| step.outcome == Outcome::Rejected)))
}

fn reserved_cpus(args: &Args, config: &Config, machine: &Machine) -> Result<CpuSet> {
    let (source, cpus) = match (&args.reserved_cpus, args.config.as_ref().zip(config.reserved())) {
        (Some(list), _) => ("--reserved-cpus".to_owned(), list.parse().context("--reserved-cpus")?),
        (None, Some((path, cpus))) => (format!("{}: reservedCpus", path.display()), cpus),
        (None, None) => return Ok(numapod_planner::reserved_cpus(machine, None, 1, None)),
    };
    let online = machine.online();
    ensure!(cpus.is_subset(online), "{source}: the machine has CPUs {online}, and not {}", &cpus - online);
    ensure!(
        !cpus.is_subset(machine.isolated()),
        "{source}: reserve at least one CPU that is not isolated, so that the node pool is never empty"
    );
    Ok(cpus)
}

fn read_script(paths: &[PathBuf], config: &Config) -> Result<Script> {
    let inputs: Vec<_> = paths.iter().map(|path| input::read(path)).collect::<Result<_>>()?;
    Script::read(&inputs, &config.rules())
}

fn for_people(plan: &Plan, machine: &Machine) -> String {
    let pods: Vec<_> = plan.pods.iter().map(MapPod::from).collect();
    let core_map = CoreMap::new(machine, &plan.reserved_cpus, &pods);
    let final_state = format!("{core_map}\nNode pool: {}\n", plan.shared_cpus);
    // When every step is an arrival, the table of pods already tells the whole story.
    if plan.steps.len() == plan.pods.len() {
        return final_state;
    }
    let mut steps = Table::new(["STEP", "POD", "OUTCOME", "CPUS", "REASON"]);
    for (step, number) in plan.steps.iter().zip(1..) {
        let mut reason = step.reason.clone();
        if !step.unblocked.is_empty() {
            reason = format!("{reason}; that lets {} be placed", step.unblocked.join(", "));
        }
        steps.row([&format!("{number}"), &step.pod, step.outcome.as_str(), &or_dash(&step.cpus), &reason]);
    }
    format!("{steps}\n{final_state}")
}
