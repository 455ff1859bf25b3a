//! `numapod preview`: what `mode: enforce` would change on the nodes that are in `audit`. Their agents work that out.

use std::fmt;

use anyhow::{Result, ensure};
use numapod_fleet::{Malformed, Reader, Status};
use numapod_node::{KubeletPolicy, Mode, PodPreview};
use numapod_podspec::PodState;
use serde::Serialize;

use crate::answers::{self, is_owed_cpus};
use crate::cluster::{Cluster, ClusterArgs, block_on};
use crate::fleet::{self, Published};
use crate::object_name;
use crate::output::{HEADING, Output, Table, counted, or_dash, printable};
use crate::selection::Filters;
use crate::verdict::Verdict;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filters: Filters,
    /// Only this node
    #[arg(long, value_name = "NAME", value_parser = object_name::name)]
    node: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Preview {
    nodes: Vec<NodePreview>,
    /// The nodes that could not be previewed, each with the cause.
    unjudged: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodePreview {
    name: String,
    kubelet_policy: String,
    pods: Vec<PodPreview>,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let preview = block_on(async { read(&args.cluster.connect().await?, &args).await })?;
    args.output.print(&preview, || &preview)?;
    let is_owed = preview.nodes.iter().flat_map(|node| &node.pods).any(|pod| is_owed_cpus(pod.state));
    Ok(Verdict::finding_if(is_owed || !preview.unjudged.is_empty()))
}

async fn read(cluster: &Cluster, args: &Args) -> Result<Preview> {
    let chosen = args.filters.choose(cluster).await?;
    let (mut preview, mut reader, mut has_audit) = (Preview::default(), Reader::default(), false);
    let add = |name: &str, status: Result<Status, Malformed>| {
        let is_audit = status.as_ref().map_or(true, |status| answers::mode(&status.mode).is(Mode::Audit));
        if !is_audit || args.node.as_deref().is_some_and(|node| node != name) {
            return;
        }
        has_audit = true;
        match status.and_then(|status| Published::read(status, &mut reader)) {
            Err(malformed) => preview.unjudged.push(format!("node {name}, as {malformed}")),
            Ok(Published { doubt: Some(doubt), .. }) => preview.unjudged.push(format!("node {name}, as {doubt}")),
            Ok(Published { mut report, .. }) => {
                preview.unjudged.extend(report.status.unjudged.iter().map(|what| format!("on node {name}: {what}")));
                report.preview.retain(|pod| chosen.has(&pod.namespace, &pod.name));
                let node = NodePreview {
                    name: name.into(),
                    kubelet_policy: report.status.kubelet_policy,
                    pods: report.preview,
                };
                preview.nodes.extend(Some(node).filter(|node| !node.pods.is_empty()));
            }
        }
    };
    fleet::for_each(cluster, add).await?;
    let place = args.node.as_ref().map_or("any node".into(), |node| format!("node {node}"));
    ensure!(has_audit, "no agent is in mode audit on {place}; `numapod nodes` shows each node's mode");
    Ok(preview)
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.nodes.iter().try_for_each(|node| writeln!(f, "{node}"))?;
        self.unjudged.iter().try_for_each(|what| writeln!(f, "cannot judge {}", printable(what)))?;
        let pods = || self.nodes.iter().flat_map(|node| &node.pods);
        writeln!(
            f,
            "Under enforce, of {} on {}: {} placed, {} waiting or short, {} nearly eligible, {} repaired.",
            counted(pods().count(), "pod"),
            counted(self.nodes.len(), "node"),
            pods().filter(|pod| pod.state == PodState::Placed).count(),
            pods().filter(|pod| is_owed_cpus(pod.state)).count(),
            pods().filter(|pod| pod.is_near_miss).count(),
            counted(pods().map(|pod| pod.repairs.len()).sum(), "limit"),
        )
    }
}

impl fmt::Display for NodePreview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_static = answers::kubelet_policy(&self.kubelet_policy).is(KubeletPolicy::Static);
        let remark = if is_static { ", once the kubelet's CPU policy is none" } else { "" };
        writeln!(f, "{HEADING}{}{HEADING:#}{remark}", printable(&self.name))?;
        let mut table = Table::new(["POD", "CONTAINER", "ROLE", "NOW", "UNDER ENFORCE", "LOSES"]);
        let mut pods = Vec::from_iter(&self.pods);
        pods.sort_by_key(|pod| pod.state == PodState::Shared);
        let mut notes = Vec::new();
        for pod in pods {
            let name = format!("{}/{}", pod.namespace, pod.name);
            for it in &pod.containers {
                let cpus = [&it.cpus_now, &it.cpus, &it.lost_cpus].map(or_dash);
                table.row([name.clone(), it.name.clone(), it.role.as_str().into()].into_iter().chain(cpus));
            }
            if is_owed_cpus(pod.state) {
                notes.push(format!("{name} would be {}: {}", pod.state.as_str(), pod.reason));
            } else if pod.is_near_miss {
                notes.push(format!("{name} is a near miss: {}", pod.reason));
            }
            notes.extend(pod.repairs.iter().map(|it| {
                let place =
                    if it.container.is_empty() { String::new() } else { format!(", container {}", it.container) };
                format!("{name}{place}: {} would be repaired from {} to {}", it.file, it.found, it.expected)
            }));
        }
        write!(f, "{table}")?;
        notes.iter().try_for_each(|note| writeln!(f, "- {}", printable(note)))
    }
}
