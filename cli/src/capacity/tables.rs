//! The reports as text for people.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use numapod_capacity::{
    Outcome, Placement, Preemption, Priorities, Progress, Report, ResizeReport, Sums, Victim, amount, amounts,
};
use numapod_podspec::{PendingReason, Resource, Resources};

use crate::output::{HEADING, Table, counted, or_dash, printable};

pub(super) fn write_report(f: &mut Formatter<'_>, report: &Report<'_>) -> fmt::Result {
    let knows_numa = report.nodes.iter().any(|node| node.largest_fit_cpus.is_some());
    let columns = ["NODE", "CPU", "APPLIED", "PENDING", "COMMITTED", "MEMORY", "APPLIED", "PENDING", "COMMITTED"];
    let mut nodes = Table::new(columns.into_iter().chain(knows_numa.then_some("LARGEST FIT")));
    let rows = report.nodes.iter().map(|node| (node.name, &node.sums, node.largest_fit_cpus));
    for (name, sums, largest_fit) in rows.chain([("TOTAL", &report.total, None)]) {
        let cells = Resource::ALL.into_iter().flat_map(|resource| sum_cells(sums, resource));
        let largest_fit = knows_numa.then(|| largest_fit.map_or("-".into(), |cpus| cpus.to_string()));
        nodes.row([name.to_owned()].into_iter().chain(cells).chain(largest_fit));
    }
    write!(f, "{nodes}")?;

    let mut unplaced = Table::new(["POD", "NODE", "STATE", "AGE", "REASON"]);
    for pod in &report.unplaced {
        let name = format!("{}/{}", pod.namespace, pod.name);
        unplaced.row([&name, pod.node, pod.state.as_str(), &age(pod.age_seconds), pod.reason]);
    }
    if unplaced.is_empty() {
        writeln!(f, "\nNo pod is waiting or short.")?;
    } else {
        write!(f, "\n{HEADING}Waiting and short pods{HEADING:#}\n{unplaced}")?;
    }

    if report.total.missing_cpus > 0 {
        let missing = counted(report.total.missing_cpus as usize, "exclusive CPU");
        writeln!(f, "Short pods lack {missing}, which the kubelet counts as applied.")?;
    }

    let mut lost = Table::new(["POD", "NODE", "REASON"]);
    for pod in &report.lost_cpus {
        lost.row([&format!("{}/{}", pod.namespace, pod.name), pod.node, pod.reason]);
    }
    if !lost.is_empty() {
        write!(f, "\n{HEADING}Pods that lost their exclusive CPUs{HEADING:#}\n{lost}")?;
    }

    if report.resizes.is_empty() {
        return writeln!(f, "No resize is pending.");
    }
    writeln!(f, "\n{HEADING}Pending resizes{HEADING:#}")?;
    report.resizes.iter().try_for_each(|resize| write_resize(f, resize))
}

fn sum_cells(sums: &Sums, resource: Resource) -> [String; 4] {
    let pending = |sign: char, by_reason: &BTreeMap<PendingReason, Resources>| {
        let sum = by_reason.values().map(|sum| sum.get(resource)).fold(0, u64::saturating_add);
        (sum > 0).then(|| format!("{sign}{}", amount(resource, sum)))
    };
    let pending: Vec<_> = pending('+', &sums.pending.up).into_iter().chain(pending('-', &sums.pending.down)).collect();
    let cell = |sum: Resources| amount(resource, sum.get(resource));
    [cell(sums.allocatable), cell(sums.applied), or_dash(pending.join("/")), cell(sums.committed)]
}

fn write_resize(f: &mut Formatter<'_>, resize: &ResizeReport<'_>) -> fmt::Result {
    let state = if resize.state == Progress::Stuck { "STUCK" } else { "queued" };
    let pod = printable(format_args!("{}/{} on {}", resize.namespace, resize.name, resize.node));
    let age = resize.age_seconds.map(|seconds| format!(" for {}", age(Some(seconds)))).unwrap_or_default();
    writeln!(f, "{pod}: {state}, {}{age}", resize.reason.as_str().replace('_', " "))?;
    let mut line = |label: &str, text: &str| match text {
        "" => Ok(()),
        _ => writeln!(f, "  {label:<10}  {}", printable(text)),
    };
    line("requests", &change(resize.applied, resize.desired))?;
    line("shortfall", &amounts(resize.shortfall))?;
    line("kubelet", resize.message)?;
    match resize.placement {
        Some(Placement::Short(reason)) => line("placement", &format!("would be short: {reason}"))?,
        Some(Placement::Never(reason)) => line("placement", &format!("never possible: {reason}"))?,
        Some(Placement::Fits) | None => {}
    }
    line("next step", &resize.next_step)?;
    let Some(Preemption { outcome, victims }) = &resize.preemption else { return Ok(()) };
    line("preemption", explain(*outcome))?;
    victims.iter().try_for_each(|victim| line("", &describe(victim)))
}

fn explain(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Possible => "where it is turned on (Kubernetes 1.37), it could evict:",
        Outcome::NotNeeded => "is not needed",
        Outcome::PolicyNever => "cannot help: the pod has preemptionPolicy: Never",
        Outcome::NodeOptedOut => "cannot help: the node sets disableResizePreemption",
        Outcome::NoLowerPriority => "cannot help: no pod that could be evicted from the node has a lower priority",
        Outcome::NotEnough => "cannot help: evicting every lower-priority pod on the node would not free enough",
        Outcome::NeverPlaced => "cannot help: the pod would be short even with the node to itself",
    }
}

fn describe(victim: &Victim<'_>) -> String {
    let budgets = match victim.budgets.as_deref() {
        None | Some([]) => String::new(),
        Some(names) if victim.breaks_budget => format!(", breaks PodDisruptionBudget {}", names.join(", ")),
        Some(names) => format!(", within PodDisruptionBudget {}", names.join(", ")),
    };
    let Victim { namespace, name, priority, frees, .. } = victim;
    format!("{namespace}/{name} (priority {priority}, frees {}{budgets})", amounts(*frees))
}

pub(super) fn write_priorities(f: &mut Formatter<'_>, audit: &Priorities<'_>) -> fmt::Result {
    let name = |name: Option<&str>| name.unwrap_or("(no class)").to_owned();
    let mut table = Table::new(["CLASS", "PRIORITY", "PODS", "WITH PDB", "CPU", "MEMORY", "COULD EVICT"]);
    for class in &audit.classes {
        let lower = class.could_evict.iter().map(|it| format!("{}: {}", name(it.name), counted(it.pods, "pod")));
        let lower = lower.collect::<Vec<_>>().join(", ");
        table.row([
            name(class.name),
            class.priority.to_string(),
            class.pods.to_string(),
            class.pods_with_budget.map_or("?".into(), |pods| pods.to_string()),
            amount(Resource::Cpu, class.committed.cpu_millis),
            amount(Resource::Memory, class.committed.memory_bytes),
            if class.preempts { or_dash(lower) } else { "- (preemptionPolicy: Never)".into() },
        ]);
    }
    write!(f, "{table}")?;
    if !audit.opted_out_nodes.is_empty() {
        writeln!(f, "\nPreemption for resizes is disabled on {}.", counted(audit.opted_out_nodes.len(), "node"))?;
    }
    if audit.all_workloads_equal {
        writeln!(
            f,
            "\nWarning: every workload has the same priority, so none can preempt another for a resize.\n\
                 Give those that must be able to grow a higher PriorityClass."
        )?;
    }
    Ok(())
}

fn change(from: Resources, to: Resources) -> String {
    let changed = Resource::ALL.into_iter().filter(|&resource| from.get(resource) != to.get(resource));
    let parts = changed.map(|it| format!("{} {} -> {}", it.as_str(), amount(it, from.get(it)), amount(it, to.get(it))));
    parts.collect::<Vec<_>>().join(", ")
}

fn age(seconds: Option<i64>) -> String {
    let Some(seconds) = seconds else { return "-".into() };
    let unit = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(length, _)| seconds >= 2 * length);
    let (length, suffix) = unit.unwrap_or((1, 's'));
    format!("{}{suffix}", seconds / length)
}
