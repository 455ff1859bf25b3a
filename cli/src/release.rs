//! `numapod release`: undoes all that numapod set on a node that has no agent.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use numapod_agent::{Error, Release};
use numapod_podspec::CONDITION;

use crate::cluster::{ClusterArgs, block_on};
use crate::output::{self, printable};
use crate::verdict::Verdict;
use crate::{findings, input};

const MAX_FINDINGS: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The agent's configuration, for its paths [default: the host's usual paths]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The name of this node's Node object [default: the host name]
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,
    /// How long to try, before saying what is left
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u16,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let config = args.config.as_deref().map(input::load_config).transpose()?.unwrap_or_default();
    let node_name = args.node_name.map_or_else(host_name, Ok)?;
    // Credentials are optional, but those that the user names must work.
    if args.cluster.kubeconfig.is_some() || args.cluster.context.is_some() {
        block_on(args.cluster.connect())?;
    }
    let connect = async { Some(args.cluster.connect().await.ok()?.client) };
    let release = match numapod_agent::release(&config, &node_name, connect, Duration::from_secs(args.timeout.into())) {
        Err(Error::SecondAgent(lock)) => {
            bail!("an agent runs on this node, and holds {}: uninstall it, or give it mode: release", lock.display())
        }
        release => release?,
    };
    let (verdict, lines) = describe(&release);
    output::print(lines.iter().map(|line| printable(line) + "\n").collect::<String>())?;
    Ok(verdict)
}

/// As the kubelet names its Node.
fn host_name() -> Result<String> {
    let name =
        fs::read_to_string("/proc/sys/kernel/hostname").context("cannot read the host name; pass --node-name")?;
    Ok(name.trim().to_lowercase())
}

fn describe(release: &Release) -> (Verdict, Vec<String>) {
    if release.released {
        return (Verdict::Fine, vec!["Released: nothing of numapod's is left on this node.".into()]);
    }
    let mut lines = vec![if release.cgroups_released {
        format!("The cgroups are released. Pods may still have the condition {CONDITION}.")
    } else {
        "The cgroups are not all released.".to_owned()
    }];
    if !release.cgroups_released {
        let listed = release.findings.iter().take(MAX_FINDINGS);
        lines.extend(listed.map(|finding| format!("  {}", findings::Finding::from(finding))));
        if release.findings.len() > MAX_FINDINGS {
            lines.push(format!("  and {} more", release.findings.len() - MAX_FINDINGS));
        }
    }
    if let Some(problems) = &release.steering_problems {
        lines.push("The masks of interrupts and workqueues are not all put back.".into());
        lines.extend(problems.iter().map(|problem| format!("  {problem}")));
    }
    let is_fine = release.cgroups_released && release.steering_problems.is_none() && !release.had_credentials;
    if !is_fine {
        lines.extend(release.api_problem.iter().chain(&release.problems).map(|problem| format!("  {problem}")));
    }
    if !release.had_credentials {
        lines.push(
            "No credentials for the cluster were found. To use it, pass --kubeconfig; the kubelet's will do.".into(),
        );
    }
    (Verdict::finding_if(!is_fine), lines)
}
