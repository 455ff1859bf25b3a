//! `numapod status`: the node on one screen.

mod screen;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use numapod_api::v1;
use numapod_topology::Machine;
use serde::Serialize;

use crate::agent_client::{self, Client, Socket, answer};
use crate::cluster::block_on;
use crate::output::{Format, Output};
use crate::{Verdict, findings};
use screen::Screen;

/// Findings and capacity change without any placement changing, so the agent's placement stream would not do.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Keep running, and print again after each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    output: Output,
}

/// Its JSON has the `sharedCpus` and `pods` of `plan`.
#[derive(PartialEq, Serialize)]
struct Report {
    #[serde(flatten)]
    placements: v1::Placements,
    #[serde(flatten)]
    agent: v1::Status,
    capacity: v1::Capacity,
    #[serde(skip)]
    machine: Machine,
}

impl Report {
    async fn fetch(client: &mut Client) -> Result<Self> {
        Ok(Self {
            placements: answer(client.list_placements(v1::ListPlacementsRequest {}).await)?,
            agent: answer(client.get_status(v1::GetStatusRequest {}).await)?,
            capacity: answer(client.get_capacity(v1::GetCapacityRequest {}).await)?,
            machine: agent_client::cpu_layout(client).await?,
        })
    }

    fn verdict(&self) -> Verdict {
        let owed = self.placements.pods.iter().any(|pod| findings::is_owed_cpus(&pod.state));
        Verdict::finding_if(owed || !self.agent.findings.is_empty())
    }
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    block_on(async {
        let mut client = agent_client::connect(&args.socket.path).await?;
        let report = Report::fetch(&mut client).await?;
        if args.watch {
            return watch(&mut client, report, args.output.format).await;
        }
        let screen = Screen::new(&report)?;
        args.output.print(&report, || screen)?;
        Ok(report.verdict())
    })
}

/// Runs until the agent is lost, or the reader of the output has gone.
async fn watch(client: &mut Client, mut shown: Report, format: Format) -> Result<Verdict> {
    loop {
        let text = match format {
            Format::Table => Screen::new(&shown)?.to_string(),
            Format::Json => serde_json::to_string(&shown)?,
        };
        match show(&text, format == Format::Table && io::stdout().is_terminal()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(shown.verdict()),
            written => written.context("cannot write to standard output")?,
        }
        shown = loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let report = Report::fetch(client).await.context("lost the agent")?;
            if report != shown {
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
