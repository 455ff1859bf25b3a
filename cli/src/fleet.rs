//! Reads what the agents have published, for the commands that need only a kubeconfig.

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use kube::api::{Api, ListParams};
use numapod_agent::NodeReport;
use numapod_fleet::{HOW_TO_TURN_ON, Malformed, Node, NodePlacement, Reader, Standing, Status};

use crate::cluster::{Cluster, refusal_code};

/// A page is held as parsed JSON, which takes ten times its bytes.
const PAGE_SIZE: u32 = 100;

/// All that one node has published.
pub(crate) struct Published {
    pub node: Node,
    pub report: NodeReport,
    /// Why this may not be the present.
    pub doubt: Option<String>,
}

impl Published {
    pub(crate) fn read(status: Status, reader: &mut Reader) -> Result<Self, Malformed> {
        let report = status.report.unpack().map_err(|error| Malformed(format!("status.report: {error}")))?;
        let node = reader.node(status, |_| true)?;
        let standing = node.standing(Timestamp::now());
        Ok(Self { node, report, doubt: (standing != Standing::Live).then(|| standing.to_string()) })
    }
}

/// Hands over each node that has a `NodePlacement`, by name.
pub(crate) async fn for_each(cluster: &Cluster, mut visit: impl FnMut(&str, Result<Status, Malformed>)) -> Result<()> {
    let read = |object: NodePlacement| visit(object.node_name(), object.read());
    let params = ListParams::default().limit(PAGE_SIZE);
    cluster.for_each_in::<_, NodePlacement>(None, params, read).await.map_err(|error| match refusal_code(&error) {
        Some(404) => anyhow!("the cluster has no NodePlacements: {HOW_TO_TURN_ON}"),
        _ => error,
    })
}

pub(crate) async fn get(cluster: &Cluster, node: &str) -> Result<Published> {
    let api = Api::<NodePlacement>::all(cluster.client.clone());
    let object = cluster.ask(&format!("get the NodePlacement of {node}"), api.get_opt(node)).await?;
    let object = object.with_context(|| {
        format!("node {node} has no NodePlacement: check its name and that an agent runs there, or {HOW_TO_TURN_ON}")
    })?;
    let published = object.read().and_then(|status| Published::read(status, &mut Reader::default()));
    published.with_context(|| format!("node {node}"))
}
