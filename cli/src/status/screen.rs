//! The picture of `numapod status`. Its lists are cut short, so that its height depends on the machine and not on the
//! number of pods.

use std::fmt::{self, Display};

use anyhow::{Context, Result};
use numapod_api::v1;
use numapod_podspec::quantity;
use numapod_topology::CpuSet;

use super::Report;
use crate::core_map::{CoreMap, MapPod};
use crate::findings;
use crate::output::{self, HEADING, Table, counted, or_dash, printable};

const MAX_POD_ROWS: usize = 12;
const MAX_PROBLEMS: usize = 6;

pub(super) struct Screen<'a> {
    report: &'a Report,
    reserved: CpuSet,
    /// The pods that hold CPUs or are owed some, those that are owed first.
    pods: Vec<MapPod>,
}

impl<'a> Screen<'a> {
    pub(super) fn new(report: &'a Report) -> Result<Self> {
        let mut listed: Vec<_> = report.placements.pods.iter().filter(|pod| pod.state != "shared").collect();
        listed.sort_by_key(|pod| !findings::is_owed_cpus(&pod.state));
        let pods: Result<Vec<_>> = listed.into_iter().map(MapPod::try_from).collect();
        let mut pods = pods.context("cannot read the agent's placements")?;
        if pods.iter().map(|pod| 1 + pod.containers.len()).sum::<usize>() > MAX_POD_ROWS {
            pods.iter_mut().for_each(|pod| pod.containers.clear());
        }
        Ok(Self { report, reserved: report.placements.reserved_cpus.parse()?, pods })
    }

    fn write_title(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let v1::Status { node, mode, kubelet_policy, released, .. } = &self.report.agent;
        let remark = match (mode.as_str(), kubelet_policy.as_str()) {
            ("release", _) if *released => "; nothing of numapod's is left",
            ("release", _) => "; still undoing placements",
            (_, "static") => "; the kubelet places",
            ("audit", _) => "; the map is what numapod would do",
            _ => "",
        };
        let facts = printable(format_args!("mode {mode}, kubelet policy {kubelet_policy}{remark}"));
        writeln!(f, "{HEADING}{}{HEADING:#}: {facts}\n", printable(node))
    }

    fn write_map(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every pod is drawn. The map ends with its key, which by now has one line for each of too many pods.
        let map = CoreMap::new(&self.report.machine, &self.reserved, &self.pods).to_string();
        let hidden = self.pods.len().saturating_sub(MAX_POD_ROWS);
        map.lines().take(map.lines().count() - hidden).try_for_each(|line| writeln!(f, "{line}"))?;
        if hidden > 0 {
            writeln!(f, "  and {hidden} more; `-o json` lists all")?;
        }
        let placements = &self.report.placements;
        let shared = counted(placements.pods.len() - self.pods.len(), "shared pod");
        writeln!(f, "\nNode pool: {}, with {shared}", printable(&placements.shared_cpus))
    }

    fn write_capacity(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let v1::Capacity { cpu_millis: Some(cpu), memory_bytes: Some(memory), .. } = &self.report.capacity else {
            return writeln!(f, "Capacity is not known while the API server is unreachable");
        };
        let mut table = Table::new(["RESOURCE", "ALLOCATABLE", "APPLIED", "COMMITTED", "PENDING"]);
        table.row(capacity_row("cpu", cpu, quantity::format_millis));
        table.row(capacity_row("memory", memory, output::bytes));
        write!(f, "\n{table}")
    }

    fn problems(&self) -> Vec<String> {
        let Report { agent, placements, .. } = self.report;
        let down = agent.sources.iter().filter(|source| !source.problem.is_empty());
        let mut lines: Vec<_> = down.map(|source| format!("{} is down: {}", source.name, source.problem)).collect();
        lines.extend(agent.warnings.iter().cloned());
        let owed = placements.pods.iter().filter(|pod| findings::is_owed_cpus(&pod.state)).count();
        if owed > 0 {
            lines.push(format!("{} waiting or short; `numapod explain` says why", counted(owed, "pod")));
        }
        lines.extend(agent.findings.iter().map(findings::line));
        for pod in &placements.pods {
            let name = format_args!("{}/{}", pod.namespace, pod.name);
            if agent.mode == "enforce" && !pod.cpus.is_empty() && !pod.applied {
                lines.push(format!("{name}: the kernel does not show it on its CPUs"));
            }
            lines.extend(
                pod.pending_resize.iter().map(|resize| format!("{name}: resize {}", findings::resize_line(resize))),
            );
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

fn capacity_row(name: &str, sums: &v1::ResourceCapacity, format: fn(u64) -> String) -> [String; 5] {
    let part = |part: &v1::Pending| {
        let sign = if part.direction == "down" { '-' } else { '+' };
        format!("{sign}{} {}", format(part.amount), part.reason.replace('_', " "))
    };
    let pending = sums.pending.iter().map(part).collect::<Vec<_>>().join(", ");
    [name.into(), format(sums.allocatable), format(sums.applied), format(sums.committed), or_dash(pending)]
}
