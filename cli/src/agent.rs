//! `numapod agent`: the node daemon.

use std::path::PathBuf;

use anyhow::Result;

use crate::logging::Logging;
use crate::{Verdict, input};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The configuration file
    #[arg(long, value_name = "FILE", default_value = "/etc/numapod/config.yaml")]
    config: PathBuf,
    /// The name of this node's Node object
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: String,
    #[command(flatten)]
    logging: Logging,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let config = input::load_config(&args.config)?;
    args.logging.start();
    match numapod_agent::run(&config, &args.node_name) {
        Ok(()) => Ok(Verdict::Fine),
        Err(error) if error.is_in_config() => Err(anyhow::Error::new(error).context(args.config.display().to_string())),
        Err(error) => Err(error.into()),
    }
}
