//! The `numapod` binary: one module for each command, with its `Args` and its `run`.
//!
//! Exit 0 means that all is well, 1 that the answer is a finding, and 2 that there is no answer.

mod agent;
mod agent_client;
mod answers;
mod audit;
mod capacity;
mod cluster;
mod completions;
mod controller;
mod core_grid;
mod core_map;
mod core_strip;
mod doctor;
mod explain;
mod findings;
mod fleet;
mod input;
mod listen;
mod logging;
mod nodes;
mod noise;
mod object_name;
mod output;
mod plan;
mod preview;
mod release;
mod scheduler;
mod selection;
mod status;
mod topology;
mod uninstall_hook;
mod verdict;
mod word;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::verdict::Verdict;

/// Exclusive NUMA-aligned cores for Kubernetes pods, kept through in-place resize
#[derive(Parser)]
#[command(
    name = "numapod",
    version,
    after_help = "Exits with 0 when all is well, 1 when the answer is a finding, and 2 on an error."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the node daemon
    Agent(agent::Args),
    /// List a cluster's nodes with their cores, trouble first
    Nodes(nodes::Args),
    /// Show a node's core map, its capacity, and anything wrong
    Status(status::Args),
    /// Compare this node's cgroups with what they should hold
    Audit(audit::Args),
    /// Tell why a pod is where it is
    Explain(explain::Args),
    /// Watch this node's exclusive CPUs, and name what else runs there, with its fix
    Noise(noise::Args),
    /// Check this node for each prerequisite, and name the fix for any that is missing
    Doctor(doctor::Args),
    /// Undo all that numapod set on this node, when no agent runs on it
    Release(release::Args),
    /// Show a machine: its NUMA nodes, L3 groups, cores, memory and distances
    Topology(topology::Args),
    /// Show where the agent would place the pods of some manifests
    Plan(plan::Args),
    /// Show what mode enforce would change on the nodes that are in mode audit
    Preview(preview::Args),
    /// Report a cluster's capacity, pending resizes and who could be preempted
    Capacity(capacity::Args),
    /// Resize pods in place from their load, as their PodResizePolicy says
    Controller(controller::Args),
    /// Tell a kube-scheduler which nodes have cores for a pod, as its extender
    Scheduler(scheduler::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Delete the agents' DaemonSet and wait until their nodes are released; `helm uninstall` runs this
    #[command(hide = true)]
    UninstallHook(uninstall_hook::Args),
}

fn run(command: Command) -> Result<Verdict> {
    match command {
        Command::Agent(args) => agent::run(args),
        Command::Nodes(args) => nodes::run(args),
        Command::Status(args) => status::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Noise(args) => noise::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Release(args) => release::run(args),
        Command::Topology(args) => topology::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Preview(args) => preview::run(args),
        Command::Capacity(args) => capacity::run(args),
        Command::Controller(args) => controller::run(args),
        Command::Scheduler(args) => scheduler::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::UninstallHook(args) => uninstall_hook::run(args),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(Verdict::Fine) => ExitCode::SUCCESS,
        Ok(Verdict::Finding) => ExitCode::from(1),
        Err(error) => {
            output::note(format_args!("{error:#}"));
            ExitCode::from(2)
        }
    }
}
