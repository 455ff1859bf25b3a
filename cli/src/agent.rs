//! `numapod agent`: the node daemon.

use std::path::PathBuf;

use anyhow::Result;
use numapod_agent::{DaemonSetName, Identity};

use crate::input;
use crate::logging::Logging;
use crate::verdict::Verdict;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The configuration file
    #[arg(long, value_name = "FILE", default_value = "/etc/numapod/config.yaml")]
    config: PathBuf,
    /// The name of this node's Node object
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: String,
    /// The UID of the agent's own pod, so that it can keep itself off exclusive CPUs and from being starved
    #[arg(long, value_name = "UID", env = "POD_UID")]
    pod_uid: Option<String>,
    /// The agent's own DaemonSet; when that is deleted, the node is released
    #[arg(long = "daemonset", value_name = "NAMESPACE/NAME", value_parser = crate::object_name::daemon_set)]
    daemon_set: Option<DaemonSetName>,
    #[command(flatten)]
    logging: Logging,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let config = input::load_config(&args.config)?;
    args.logging.start();
    let Args { node_name, pod_uid, daemon_set, .. } = args;
    match numapod_agent::run(&config, Identity { node_name, pod_uid, daemon_set }) {
        Ok(()) => Ok(Verdict::Fine),
        Err(error) if error.is_in_config() => Err(anyhow::Error::new(error).context(args.config.display().to_string())),
        Err(error) => Err(error.into()),
    }
}
