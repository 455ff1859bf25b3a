//! What the agent has found, and how much of that calls for a person.

use std::collections::HashSet;
use std::fmt;

use numapod_node::{Finding, FindingKind, Mode, Snapshot};

use super::page::Page;
use crate::publish::trust::Trust;

pub(super) fn write(page: &mut Page, snapshot: &Snapshot, trust: &Trust) -> fmt::Result {
    let all = || trust.findings.unwrap_or_default().iter();
    // A zero is an all-clear, so it is left out unless everything was judged.
    let zeros = trust.has_judged_all();
    page.gauge("findings", "Ways in which the kernel differs from what is desired now.", by_kind(all(), zeros))?;

    let placed = snapshot.pods.iter().filter(|pod| snapshot.mode == Mode::Enforce && !pod.view.cpus.is_empty());
    let placed: HashSet<_> = placed.map(|pod| (&pod.view.namespace, &pod.view.name)).collect();
    // Limits drift on a stock node too, such as memory.oom.group at each reload of systemd.
    let is_only_audited = |finding: &Finding| {
        finding.kind == FindingKind::Drift
            && !finding.file.starts_with("cpuset.")
            && !placed.contains(&(&finding.namespace, &finding.pod))
    };
    let actionable = by_kind(all().filter(|finding| !is_only_audited(finding)), zeros);
    page.gauge("actionable_findings", "Findings, less drift of limits on pods that numapod has not placed.", actionable)
}

fn by_kind<'a>(
    findings: impl Iterator<Item = &'a Finding> + Clone,
    zeros: bool,
) -> impl Iterator<Item = ([(&'static str, &'static str); 1], usize)> {
    let count = |kind: FindingKind| ([("kind", kind.as_str())], findings.clone().filter(|it| it.kind == kind).count());
    FindingKind::ALL.map(count).into_iter().filter(move |(_, count)| zeros || *count > 0)
}
