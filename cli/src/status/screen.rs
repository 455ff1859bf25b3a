//! The picture of `numapod status`. Its lists are cut short, so that its height depends on the machine and not on the
//! number of pods.

use std::fmt::{self, Display};

use numapod_node::{KubeletPolicy, Mode};
use numapod_podspec::{Direction, PodState, quantity};

use super::report::Report;
use crate::answers::{Status, Sums};
use crate::core_map::{CoreMap, MapPod};
use crate::output::{self, HEADING, Table, counted, or_dash, printable};
use crate::word::Word;

const MAX_POD_ROWS: usize = 12;
const MAX_PROBLEMS: usize = 6;

pub(super) struct Screen<'a> {
    report: &'a Report,
    /// The pods that hold CPUs or are owed some, those that are owed first.
    pods: Vec<MapPod>,
}

impl<'a> Screen<'a> {
    pub(super) fn new(report: &'a Report) -> Self {
        let mut listed: Vec<_> = report.placements.pods.iter().filter(|pod| !pod.state.is(PodState::Shared)).collect();
        listed.sort_by_key(|pod| !pod.is_owed_cpus());
        let mut pods: Vec<_> = listed.into_iter().map(MapPod::from).collect();
        if pods.iter().map(|pod| 1 + pod.containers.len()).sum::<usize>() > MAX_POD_ROWS {
            pods.iter_mut().for_each(|pod| pod.containers.clear());
        }
        Self { report, pods }
    }

    fn write_title(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Status { node, mode, kubelet_policy, released, .. } = &self.report.agent;
        let remark = match (mode.known(), kubelet_policy.known()) {
            (Some(Mode::Release), _) if *released => "; nothing of numapod's is left",
            (Some(Mode::Release), _) => "; still undoing placements",
            (_, Some(KubeletPolicy::Static)) => "; the kubelet places",
            (Some(Mode::Audit), _) => "; the map is what numapod would do",
            _ => "",
        };
        let facts = printable(format_args!("mode {mode}, kubelet policy {kubelet_policy}{remark}"));
        writeln!(f, "{HEADING}{}{HEADING:#}: {facts}\n", printable(node))
    }

    fn write_map(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let placements = &self.report.placements;
        // Every pod is drawn. The map ends with its key, which by now has one line for each of too many pods.
        let map = CoreMap::new(&self.report.messages.machine, &placements.reserved, &self.pods).to_string();
        let hidden = self.pods.len().saturating_sub(MAX_POD_ROWS);
        map.lines().take(map.lines().count() - hidden).try_for_each(|line| writeln!(f, "{line}"))?;
        if hidden > 0 {
            writeln!(f, "  and {hidden} more; `-o json` lists all")?;
        }
        let shared = counted(placements.pods.len() - self.pods.len(), "shared pod");
        writeln!(f, "\nNode pool: {}, with {shared}", placements.node_pool)
    }

    fn write_capacity(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((cpu, memory)) = &self.report.sums else {
            return writeln!(f, "Capacity is not known while the API server is unreachable");
        };
        let mut table = Table::new(["RESOURCE", "ALLOCATABLE", "APPLIED", "COMMITTED", "PENDING"]);
        table.row(capacity_row("cpu", cpu, quantity::format_millis));
        table.row(capacity_row("memory", memory, output::bytes));
        write!(f, "\n{table}")
    }

    /// The gravest first, since the list is cut short.
    fn problems(&self) -> Vec<String> {
        let Report { agent, placements, .. } = self.report;
        let mut lines: Vec<_> = agent.unjudged.iter().map(|what| format!("cannot judge {what}")).collect();
        lines.extend(agent.outages());
        for pod in &placements.pods {
            if pod.is_off_its_cpus(&agent.mode) {
                lines.push(format!("{pod}: the kernel does not show it on its CPUs"));
            }
            if pod.lost_cpus {
                lines.push(format!("{pod}: it has lost its exclusive CPUs: {}", pod.reason));
            }
        }
        lines.extend(agent.warnings.iter().cloned());
        let owed = placements.pods.iter().filter(|pod| pod.is_owed_cpus()).count();
        if owed > 0 {
            lines.push(format!("{} waiting or short; `numapod explain` says why", counted(owed, "pod")));
        }
        lines.extend(agent.findings.iter().map(ToString::to_string));
        for pod in &placements.pods {
            lines.extend(pod.pending_resize.iter().map(|resize| format!("{pod}: resize {resize}")));
        }
        lines
    }
}

impl Display for Screen<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_title(f)?;
        self.write_map(f)?;
        self.write_capacity(f)?;

        let problems = self.problems();
        if problems.is_empty() {
            return writeln!(f, "\nNothing is wrong.");
        }
        writeln!(f, "\n{HEADING}Needs attention{HEADING:#}")?;
        problems.iter().take(MAX_PROBLEMS).try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
        if problems.len() > MAX_PROBLEMS {
            writeln!(f, "  and {} more; see `numapod audit`, or `-o json`", problems.len() - MAX_PROBLEMS)?;
        }
        Ok(())
    }
}

fn capacity_row(name: &str, sums: &Sums, format: fn(u64) -> String) -> [String; 5] {
    let part = |(direction, amount, reason): &(Word<Direction>, u64, String)| {
        let sign = if direction.is(Direction::Down) { '-' } else { '+' };
        format!("{sign}{} {reason}", format(*amount))
    };
    let pending = sums.pending.iter().map(part).collect::<Vec<_>>().join(", ");
    [name.into(), format(sums.allocatable), format(sums.applied), format(sums.committed), or_dash(pending)]
}
