//! `numapod scheduler`: the extender that runs beside a kube-scheduler.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use numapod_service::shutdown;

use crate::cluster::{ClusterArgs, block_on};
use crate::logging::Logging;
use crate::verdict::Verdict;
use crate::{listen, object_name};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The schedulerName of the kube-scheduler that calls it
    #[arg(long, value_name = "NAME", default_value = "numapod", value_parser = object_name::name)]
    scheduler_name: String,
    /// Where that scheduler reaches it. Its callers can bind pods, so this must be a loopback address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9850", value_parser = loopback)]
    extender_address: SocketAddr,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDRESS", default_value = "[::]:9849")]
    metrics_address: SocketAddr,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    logging: Logging,
}

fn loopback(text: &str) -> Result<SocketAddr> {
    let address: SocketAddr = text.parse()?;
    ensure!(address.ip().is_loopback(), "it must be a loopback address, as the extender authenticates nobody");
    Ok(address)
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    block_on(async {
        let client = args.cluster.connect_without_retries().await?.client;
        let (extender, metrics) = (listen::on(args.extender_address)?, listen::on(args.metrics_address)?);
        let shutdown = shutdown::requested()?;
        args.logging.start();
        tracing::info!(extender = %extender.local_addr()?, metrics = %metrics.local_addr()?, "starting");
        numapod_scheduler::run(client, &args.scheduler_name, extender, metrics, shutdown).await;
        Ok(Verdict::Fine)
    })
}
