//! `numapod capacity`: the cluster's capacity, its pending resizes and who could be preempted for them.

mod tables;

use std::fmt;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use numapod_capacity::{Budgets, Clock, Inventory, Priorities, Report, SlimPod};
use numapod_fleet::Reader;

use crate::cluster::{self, Cluster, ClusterArgs, PODS_THAT_COUNT, refusal_code};
use crate::fleet;
use crate::output::{self, Output};
use crate::selection::{Chosen, Filters};
use crate::verdict::Verdict;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filters: Filters,
    /// Audit the PriorityClasses in use instead: who could evict whom for a resize
    #[arg(long, conflicts_with_all = ["target", "namespace", "selector"])]
    priorities: bool,
    /// How long a resize may be pending before it counts as stuck
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = duration, conflicts_with = "priorities")]
    stuck_after: SignedDuration,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

fn duration(text: &str) -> Result<SignedDuration> {
    let duration = text.parse().unwrap_or(SignedDuration::MIN);
    ensure!(!duration.is_negative(), "expected a duration such as 90s, 30m or 2h");
    Ok(duration)
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let inventory = cluster::block_on(async { read_inventory(&args.cluster.connect().await?, &args).await })?;
    inventory.warnings().iter().for_each(output::note);
    if args.priorities {
        let audit = Priorities::new(&inventory);
        args.output.print(&audit, || fmt::from_fn(|f| tables::write_priorities(f, &audit)))?;
        Ok(Verdict::finding_if(audit.all_workloads_equal))
    } else {
        let report = Report::new(&inventory, Clock { now: Timestamp::now(), stuck_after: args.stuck_after });
        args.output.print(&report, || fmt::from_fn(|f| tables::write_report(f, &report)))?;
        Ok(Verdict::finding_if(report.has_finding()))
    }
}

/// Pods come after nodes and budgets, so that each is reduced to a few numbers as it arrives and its labels need not be kept.
async fn read_inventory(cluster: &Cluster, args: &Args) -> Result<Inventory> {
    let chosen = args.filters.choose(cluster).await?;
    let mut inventory = Inventory::default();
    cluster.for_each::<_, Node>(None, |node| inventory.add_node(&node)).await?;
    let mut budgets = Budgets::default();
    match cluster.for_each::<_, PodDisruptionBudget>(None, |budget| budgets.add(budget)).await {
        Ok(()) => inventory.budgets = Some(budgets),
        Err(error) if refusal_code(&error) == Some(403) => {}
        Err(error) => return Err(error),
    }
    cluster.for_each::<_, SlimPod>(Some(PODS_THAT_COUNT), |pod| inventory.add_pod(&pod)).await?;
    if !matches!(chosen, Chosen::All) {
        inventory.choose(|namespace, name| chosen.has(namespace, name));
    }
    let mut reader = Reader::default();
    let add = |node: &str, status| inventory.add_placement(node, status, &mut reader, Timestamp::now());
    if !args.priorities
        && let Err(error) = fleet::for_each(cluster, add).await
    {
        inventory.lack_placements(format!("the report knows nothing of NUMA nodes: {error:#}"));
    }
    Ok(inventory)
}
