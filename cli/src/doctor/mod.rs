//! `numapod doctor`: each prerequisite of the agent, and the fix for one that is missing.
//!
//! It only reads, and needs no agent. Paths come from the configuration, so the same checks work on the host and in the
//! agent's pod.

mod cgroups;
mod check;
mod cpus;
mod leftovers;
mod peers;
mod pins;

use std::fmt;
use std::path::PathBuf;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use numapod_config::Config;
use numapod_topology::Machine;
use serde::Serialize;

use self::check::{Check, Grade};
use crate::cluster::block_on;
use crate::input;
use crate::output::{Output, printable};
use crate::verdict::Verdict;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The agent's configuration, for its paths and settings; in its pod, /etc/numapod/config.yaml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The agent's socket [default: the configuration's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    checks: Vec<Check>,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let mut config = args.config.as_deref().map(input::load_config).transpose()?.unwrap_or_default();
    if let Some(socket) = args.socket {
        config.paths.socket = socket;
    }
    let report = Report { checks: block_on(async { Ok(examine(&config).await) })? };
    args.output.print(&report, || &report)?;
    Ok(Verdict::finding_if(report.checks.iter().any(|check| check.result == Grade::Fail)))
}

/// A check that depends on one that failed is left out.
async fn examine(config: &Config) -> Vec<Check> {
    let (agent, is_static) =
        tokio::join!(peers::ask_agent(&config.paths.socket), peers::policy_is_static(&config.paths));
    let mut checks = Vec::new();
    let states = cgroups::check(config, &mut checks).await;
    checks.push(peers::check_nri(&config.paths, agent.as_ref().ok()));
    checks.push(peers::check_pod_resources(&config.paths, &is_static));

    match agent.as_ref().map(|agent| agent.machine.clone()).or_else(|_| Machine::detect()) {
        Ok(machine) => {
            checks.push(cpus::check_machine(&machine));
            let reserved = agent.as_ref().ok().and_then(|agent| agent.reserved.clone());
            checks.push(cpus::check_reserved(config, &machine, reserved));
            if let (Some(states), Ok(is_static)) = (&states, is_static) {
                let findings = agent.as_ref().map_or(&[][..], |agent| &agent.status.findings);
                checks.push(cpus::check_other_placers(is_static, findings, states, &machine));
            }
            checks.extend(
                states
                    .iter()
                    .filter(|_| agent.is_err())
                    .map(|states| leftovers::check(states, &machine, &config.paths)),
            );
        }
        Err(error) => checks.push(Check::fail("topology", error.to_string(), "make the host's /sys readable")),
    }
    checks.extend(peers::check_agent(&agent));
    checks
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
        for Check { name, result, detail, fix } in &self.checks {
            let (word, style): (_, Style) = match result {
                Grade::Ok => ("ok", AnsiColor::Green.on_default()),
                Grade::Warn => ("warn", AnsiColor::Yellow.on_default()),
                Grade::Fail => ("FAIL", AnsiColor::Red.on_default().bold()),
            };
            writeln!(f, "{style}{word:4}{style:#}  {name:width$}  {}", printable(detail))?;
            if !fix.is_empty() {
                writeln!(f, "      {:width$}  fix: {}", "", printable(fix))?;
            }
        }
        Ok(())
    }
}
