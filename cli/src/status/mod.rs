//! `numapod status`: the node on one screen.

mod report;
mod screen;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::agent_client::{self, Socket};
use crate::cluster::{ClusterArgs, block_on};
use crate::object_name;
use crate::output::{Format, Output};
use crate::verdict::Verdict;
use report::{Report, Source};
use screen::Screen;

/// Findings and capacity change without any placement changing, so the agent's placement stream would not do.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Keep running, and print again after each change
    #[arg(short, long)]
    watch: bool,
    /// In place of this node, one of the cluster, as its agent has published it
    #[arg(long, value_name = "NAME", value_parser = object_name::name, conflicts_with = "path")]
    node: Option<String>,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    block_on(async {
        let names_cluster = args.cluster.kubeconfig.is_some() || args.cluster.context.is_some();
        let mut source = match args.node {
            Some(node) => Source::Cluster(args.cluster.connect().await?, node),
            None if names_cluster => bail!("name the node with --node; `numapod nodes` lists them"),
            None => Source::Agent(agent_client::connect(&args.socket.path).await?),
        };
        let report = Report::fetch(&mut source).await?;
        if args.watch {
            return watch(&mut source, report, args.output.format).await;
        }
        args.output.print(&report.messages, || Screen::new(&report))?;
        Ok(report.verdict())
    })
}

/// Runs until the agent is lost, or the reader of the output has gone.
async fn watch(source: &mut Source, mut shown: Report, format: Format) -> Result<Verdict> {
    loop {
        let text = match format {
            Format::Table => Screen::new(&shown).to_string(),
            Format::Json => serde_json::to_string(&shown.messages)?,
        };
        match show(&text, format == Format::Table && io::stdout().is_terminal()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(shown.verdict()),
            written => written.context("cannot write to standard output")?,
        }
        shown = loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let report = Report::fetch(source).await.context("lost the agent")?;
            if report.messages != shown.messages {
                break report;
            }
        };
    }
}

fn show(text: &str, in_place: bool) -> io::Result<()> {
    if in_place {
        // Not through anstream, which would strip this along with the colours under `NO_COLOR`.
        io::stdout().write_all(CLEAR_SCREEN)?;
    }
    let mut stdout = anstream::stdout().lock();
    writeln!(stdout, "{text}")?;
    stdout.flush()
}
