//! `numapod status`: the node on one screen.

mod report;
mod screen;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::agent_client::{self, Client, Socket};
use crate::cluster::block_on;
use crate::output::{Format, Output};
use crate::verdict::Verdict;
use report::Report;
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

pub(crate) fn run(args: Args) -> Result<Verdict> {
    block_on(async {
        let mut client = agent_client::connect(&args.socket.path).await?;
        let report = Report::fetch(&mut client).await?;
        if args.watch {
            return watch(&mut client, report, args.output.format).await;
        }
        args.output.print(&report.messages, || Screen::new(&report))?;
        Ok(report.verdict())
    })
}

/// Runs until the agent is lost, or the reader of the output has gone.
async fn watch(client: &mut Client, mut shown: Report, format: Format) -> Result<Verdict> {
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
            let report = Report::fetch(client).await.context("lost the agent")?;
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
