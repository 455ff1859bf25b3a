//! `numapod nodes`: one row a node, trouble first.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::PartialObjectMeta;
use numapod_fleet::{Counts, HOW_TO_TURN_ON, Malformed, Reader, Standing, Status};
use numapod_node::KubeletPolicy;
use serde::Serialize;

use crate::cluster::{Cluster, ClusterArgs, block_on};
use crate::core_strip::{self, strip};
use crate::output::{Output, Table, counted, or_dash};
use crate::verdict::Verdict;
use crate::{answers, fleet, object_name};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only these nodes
    #[arg(value_name = "NODE", value_parser = object_name::name)]
    names: Vec<String>,
    /// Only the nodes with these labels, such as pool=db
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "names")]
    selector: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

/// In the order in which they are listed.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Agent {
    Malformed,
    Stale,
    Stopped,
    Live,
    /// The DaemonSet may rightly leave the node out.
    #[default]
    None,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    agent: Agent,
    #[serde(flatten)]
    published: Option<Summary>,
    problems: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    mode: String,
    kubelet_policy: String,
    heartbeat: Timestamp,
    #[serde(flatten)]
    counts: Counts,
    #[serde(skip)]
    cores: String,
}

#[derive(Serialize)]
struct Report {
    nodes: Vec<Row>,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let mut nodes = block_on(async { read(&args.cluster.connect().await?, &args).await })?;
    nodes.sort_by_key(|row| (row.agent, row.problems.is_empty()));
    let report = Report { nodes };
    args.output.print(&report, || &report)?;
    Ok(Verdict::finding_if(report.nodes.iter().any(|row| !row.problems.is_empty())))
}

async fn read(cluster: &Cluster, args: &Args) -> Result<Vec<Row>> {
    let (mut rows, mut reader, mut published) = (BTreeMap::new(), Reader::default(), 0);
    let add = |node: PartialObjectMeta<Node>| {
        if args.names.is_empty() || args.names.contains(&node.name_any()) {
            rows.insert(node.name_any(), Row::default());
        }
    };
    let params = ListParams { label_selector: args.selector.clone(), ..ListParams::default() };
    cluster.for_each_in::<_, PartialObjectMeta<Node>>(None, params, add).await?;
    for name in &args.names {
        ensure!(rows.contains_key(name), "there is no node named {name}");
    }
    ensure!(!rows.is_empty(), "no node matches");
    let fill = |name: &str, status: Result<Status, Malformed>| {
        published += 1;
        let Some(row) = rows.get_mut(name) else { return };
        let broken = |it: Malformed| Row { agent: Agent::Malformed, problems: vec![it.to_string()], ..Row::default() };
        *row = status.and_then(|status| summarize(status, &mut reader)).unwrap_or_else(broken);
    };
    fleet::for_each(cluster, fill).await?;
    ensure!(published > 0, "no agent has published a NodePlacement: check that agents run, or {HOW_TO_TURN_ON}");
    Ok(rows.into_iter().map(|(name, row)| Row { name, ..row }).collect())
}

fn summarize(status: Status, reader: &mut Reader) -> Result<Row, Malformed> {
    let Status { heartbeat, counts, .. } = status;
    let (mode, kubelet_policy, unjudged) =
        (status.mode.clone(), status.kubelet_policy.clone(), status.unjudged.clone());
    let node = reader.node(status, |_| false)?;
    let standing = node.standing(Timestamp::now());
    let agent = match standing {
        Standing::Live => Agent::Live,
        Standing::Stopped => Agent::Stopped,
        Standing::Stale(_) => Agent::Stale,
    };
    let mut problems = Vec::from_iter((agent != Agent::Live).then(|| standing.to_string()));
    problems.extend(unjudged.iter().map(|what| format!("cannot judge {what}")));
    let pods = [(counts.waiting, "waiting"), (counts.short, "short"), (counts.lost_cpus, "with lost CPUs")];
    problems.extend(
        pods.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{} {what}", counted(*count, "pod"))),
    );
    problems.extend((counts.findings > 0).then(|| counted(counts.findings, "finding")));
    let published = Summary { mode, kubelet_policy, heartbeat, counts, cores: strip(node.allocator()) };
    Ok(Row { name: String::new(), agent, published: Some(published), problems })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["NODE", "MODE", "CORES", "FREE", "LARGEST FIT", "PLACED", "PROBLEMS"]);
        let is_static = |policy| answers::kubelet_policy(policy).is(KubeletPolicy::Static);
        for Row { name, agent, published, problems } in &self.nodes {
            let cells = match published {
                Some(Summary { mode, kubelet_policy, counts, cores, .. }) => [
                    if is_static(kubelet_policy) { format!("{mode}, {kubelet_policy}") } else { mode.clone() },
                    cores.clone(),
                    counts.free_cpus.to_string(),
                    counts.largest_fit_cpus.to_string(),
                    counts.placed.to_string(),
                ],
                None => [if *agent == Agent::None { "no agent" } else { "" }, "", "", "", ""].map(or_dash),
            };
            table.row([name.clone()].into_iter().chain(cells).chain([or_dash(problems.join("; "))]));
        }
        writeln!(f, "{table}\n{}", core_strip::KEY)
    }
}
