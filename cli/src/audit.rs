//! `numapod audit`: what is desired against the kernel, from a fresh read of every cgroup.

use std::fmt;

use anyhow::Result;
use numapod_api::v1::{AuditReport, AuditRequest};
use numapod_node::FindingKind;

use crate::agent_client::{self, Socket, answer};
use crate::cluster::block_on;
use crate::findings;
use crate::output::{Output, Table, counted, printable};
use crate::verdict::Verdict;

/// Shared libraries alone put a little of most pods' memory on another node.
const NOTABLE_REMOTE_RATIO: f64 = 0.05;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let report =
        block_on(async { answer(agent_client::connect(&args.socket.path).await?.audit(AuditRequest {}).await) })?;
    args.output.print(&report, || fmt::from_fn(|f| write(f, &report)))?;
    Ok(Verdict::finding_if(!report.findings.is_empty() || !report.unjudged.is_empty()))
}

fn write(f: &mut fmt::Formatter<'_>, report: &AuditReport) -> fmt::Result {
    let pods = counted(report.pods_audited as usize, "pod");
    let findings = findings::read(&report.findings);
    let is_partial = !report.unjudged.is_empty() || findings.iter().any(|it| it.kind.is(FindingKind::Unverified));
    let extent = if is_partial { " only in part" } else { "" };
    writeln!(f, "{pods} audited{extent}, {}", counted(findings.len(), "finding"))?;
    report.unjudged.iter().try_for_each(|what| writeln!(f, "cannot judge {}", printable(what)))?;
    let mut remote = Table::new(["POD", "MEMORY ON REMOTE NODES"]);
    for pod in report.remote_memory.iter().filter(|pod| pod.ratio >= NOTABLE_REMOTE_RATIO) {
        remote.row([format!("{}/{}", pod.namespace, pod.pod), format!("{:.0}%", pod.ratio * 100.0)]);
    }
    for table in [findings::table(&findings), remote].iter().filter(|table| !table.is_empty()) {
        write!(f, "\n{table}")?;
    }
    report.warnings.iter().try_for_each(|warning| writeln!(f, "\nwarning: {}", printable(warning)))
}
