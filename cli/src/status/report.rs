//! All that `numapod status` asks the agent, and its verdict.

use anyhow::Result;
use numapod_agent::NodeReport;
use numapod_api::v1;
use numapod_topology::Machine;
use serde::Serialize;

use crate::agent_client::{self, Client, answer};
use crate::answers::{Placements, Status, Sums};
use crate::cluster::Cluster;
use crate::fleet::{self, Published};
use crate::verdict::Verdict;

pub(super) enum Source {
    Agent(Client),
    /// With the node's name.
    Cluster(Cluster, String),
}

/// Its JSON has the `sharedCpus` and `pods` of `plan`.
#[derive(PartialEq, Serialize)]
pub(super) struct Messages {
    #[serde(flatten)]
    placements: v1::Placements,
    #[serde(flatten)]
    agent: v1::Status,
    capacity: v1::Capacity,
    #[serde(skip)]
    pub machine: Machine,
}

pub(super) struct Report {
    pub messages: Messages,
    pub placements: Placements,
    pub agent: Status,
    /// Of CPU and of memory.
    pub sums: Option<(Sums, Sums)>,
}

impl Report {
    pub(super) async fn fetch(source: &mut Source) -> Result<Self> {
        let messages = match source {
            Source::Agent(client) => Messages {
                placements: answer(client.list_placements(v1::ListPlacementsRequest {}).await)?,
                agent: answer(client.get_status(v1::GetStatusRequest {}).await)?,
                capacity: answer(client.get_capacity(v1::GetCapacityRequest {}).await)?,
                machine: agent_client::cpu_layout(client).await?,
            },
            Source::Cluster(cluster, name) => {
                let Published { node, report, doubt } = fleet::get(cluster, name).await?;
                let NodeReport { mut status, capacity, placements, .. } = report;
                status.unjudged.extend(doubt.map(|doubt| format!("anything, as {doubt}")));
                Messages { placements, agent: status, capacity, machine: (**node.allocator().machine()).clone() }
            }
        };
        let v1::Capacity { cpu_millis, memory_bytes, .. } = &messages.capacity;
        Ok(Self {
            placements: (&messages.placements).try_into()?,
            agent: (&messages.agent).into(),
            sums: cpu_millis.as_ref().map(Sums::from).zip(memory_bytes.as_ref().map(Sums::from)),
            messages,
        })
    }

    pub(super) fn verdict(&self) -> Verdict {
        let Status { mode, findings, unjudged, .. } = &self.agent;
        let has_fault = self.placements.pods.iter().any(|pod| pod.is_at_fault(mode));
        Verdict::finding_if(has_fault || !findings.is_empty() || !unjudged.is_empty())
    }
}
