//! The outcomes as a Markdown table, with a column per set-up.

use crate::starts::{Start, Starts};
use crate::workload::{Outcome, REPAIR_LIMIT_SECONDS, Repair, Run};

/// The least, the median and the most.
fn summary(values: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let (least, most) = (*values.first()?, *values.last()?);
    Some([least, f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]), most])
}

fn spread(values: impl Iterator<Item = f64>, decimals: usize) -> Option<String> {
    let [least, median, most] = summary(values)?;
    Some(format!("{median:.decimals$} ({least:.decimals$} to {most:.decimals$})"))
}

/// The spread over the runs that have a value, and `otherwise` for those that have none.
fn cell(outcome: &Outcome, decimals: usize, otherwise: &str, value: impl Fn(&Run) -> Option<f64>) -> String {
    let missing = outcome.runs.iter().filter(|run| value(run).is_none()).count();
    match spread(outcome.runs.iter().filter_map(value), decimals) {
        None => otherwise.into(),
        Some(spread) if missing == 0 => spread,
        Some(spread) => format!("{spread}; {otherwise} in {missing} of {}", outcome.runs.len()),
    }
}

fn column(outcome: &Outcome) -> [(&'static str, String); 9] {
    let always = |decimals, value: fn(&Run) -> f64| cell(outcome, decimals, "", |run| Some(value(run)));
    let unrepaired = if outcome.runs.iter().all(|run| matches!(run.repair, Repair::NoCpuset)) {
        "has no cpuset".into()
    } else {
        format!("not in {REPAIR_LIMIT_SECONDS} s")
    };
    let repair = |run: &Run| if let Repair::After(time) = run.repair { Some(time.as_secs_f64()) } else { None };
    [
        ("Primary's involuntary context switches a second", always(1, |run| run.switches_per_second)),
        ("Primary's run-queue wait, ms a second", always(1, |run| run.wait_millis_per_second)),
        ("Device interrupts on the primary's CPUs, a second", always(1, |run| run.interrupts_per_second)),
        ("Primary's throttled periods", always(0, |run| run.throttled_periods)),
        (
            "Exclusive CPUs to keep the sidecars off the primary and on its node",
            outcome.exclusive_cpus.map_or("cannot".into(), |count| count.to_string()),
        ),
        ("Resize 2, 4, 2, s", cell(outcome, 1, "Infeasible", |run| Some(run.resize?.as_secs_f64()))),
        ("Restarts", outcome.runs.iter().map(|run| run.restarts).sum::<u64>().to_string()),
        ("Pod start, s", always(1, |run| run.start.as_secs_f64())),
        ("Repair of an overwritten cpuset, s", cell(outcome, 2, &unrepaired, repair)),
    ]
}

pub(crate) fn print(outcomes: &[(&str, Outcome)]) {
    let columns = Vec::from_iter(outcomes.iter().map(|(_, outcome)| column(outcome)));
    println!("| Median (least to most) | {} |", Vec::from_iter(outcomes.iter().map(|(name, _)| *name)).join(" | "));
    println!("|---|{}", "--:|".repeat(outcomes.len()));
    for (row, (measure, _)) in columns.first().into_iter().flatten().enumerate() {
        println!("| {measure} | {} |", Vec::from_iter(columns.iter().map(|cells| cells[row].1.as_str())).join(" | "));
    }
}

pub(crate) fn print_targets(static_policy: &Outcome, cpusets: &Outcome, steered: &Outcome) {
    let row = |measure: &str, outcome: &Outcome, value: fn(&Run) -> f64, target: f64| {
        let median = |outcome: &Outcome| summary(outcome.runs.iter().map(value)).map_or(0.0, |[_, median, _]| median);
        let (own, base) = (median(outcome), median(static_policy));
        if base > 0.0 {
            println!(
                "| {measure} | {:.2} | {target} | {} |",
                own / base,
                if own <= base * target { "yes" } else { "no" }
            );
        } else {
            println!("| {measure} | {own:.1} against none | {target} | cannot tell |");
        }
    };
    println!("\n| Median, over the static policy's | Ratio | Target, at most | Met |\n|---|--:|--:|---|");
    row("Run-queue wait, with cpusets alone", cpusets, |run| run.wait_millis_per_second, 1.0);
    row("Run-queue wait, with partitions and steering", steered, |run| run.wait_millis_per_second, 0.1);
    row("Device interrupts, with partitions and steering", steered, |run| run.interrupts_per_second, 0.1);
}

/// The ratio is of the means, as a median of times that come in steps of a second jumps by a whole step.
pub(crate) fn print_starts(starts: &Starts) {
    let row = |measure: &str, seconds: fn(&Start) -> f64| {
        let [stock, numapod] = [&starts.stock, &starts.numapod].map(|starts| {
            let mean = starts.iter().map(seconds).sum::<f64>() / starts.len() as f64;
            (mean, spread(starts.iter().map(seconds), 2).unwrap_or_default())
        });
        println!("| {measure} | {} | {} | {:.2} |", stock.1, numapod.1, numapod.0 / stock.0);
    };
    println!(
        "\n| Pod start, s: median (least to most) | Stock kubelet | numapod | Ratio of the means |\n|---|--:|--:|--:|"
    );
    row("From the request until the pod is Ready", |start| start.until_ready);
    row("Of that, from the sandbox to the last container in containerd's log", |start| start.in_runtime);
    row("The rest", |start| start.until_ready - start.in_runtime);
}
