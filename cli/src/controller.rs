//! `numapod controller`: the resize controller.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use numapod_controller::{Controller, Options, PrometheusOptions};
use numapod_service::shutdown;

use crate::cluster::{ClusterArgs, block_on};
use crate::listen;
use crate::logging::Logging;
use crate::verdict::Verdict;

/// As for Kubernetes' own controllers.
const LEASE_DURATION: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where Prometheus serves its API, with any path prefix
    #[arg(long, value_name = "URL")]
    prometheus_url: String,
    /// A bearer token for Prometheus, read again for each query
    #[arg(long, value_name = "FILE")]
    prometheus_token_file: Option<PathBuf>,
    /// PEM roots to verify Prometheus with [default: the system's]
    #[arg(long, value_name = "FILE")]
    prometheus_ca_file: Option<PathBuf>,
    /// Send each policy's namespace in this URL parameter, for prom-label-proxy
    #[arg(long, value_name = "NAME")]
    prometheus_namespace_param: Option<String>,
    /// How often each policy is evaluated
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = interval)]
    interval: Duration,
    /// Where to serve /metrics and /healthz
    #[arg(long, value_name = "ADDRESS", default_value = "[::]:9848")]
    metrics_address: SocketAddr,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    logging: Logging,
}

fn interval(text: &str) -> Result<Duration> {
    let interval: SignedDuration = text.parse().context("give a number with its unit, such as 15s")?;
    ensure!(
        (SignedDuration::from_secs(1)..=SignedDuration::from_hours(1)).contains(&interval),
        "must be from 1s to 1h"
    );
    Ok(interval.unsigned_abs())
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let prometheus = PrometheusOptions {
        url: args.prometheus_url,
        token_file: args.prometheus_token_file,
        ca_file: args.prometheus_ca_file,
        namespace_parameter: args.prometheus_namespace_param,
    };
    // A restarted container has the host name and the process id of the one before.
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "numapod".to_owned());
    let identity = format!("{host}_{:x}", Timestamp::now().as_nanosecond());
    let options = Options { prometheus, interval: args.interval, identity, lease_duration: LEASE_DURATION };
    block_on(async {
        let controller = Controller::new(options)?;
        let client = args.cluster.connect().await?.client;
        let listener = listen::on(args.metrics_address)?;
        let shutdown = shutdown::requested()?;
        args.logging.start();
        controller.run(client, listener, shutdown).await;
        Ok(Verdict::Fine)
    })
}
