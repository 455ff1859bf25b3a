//! The `numapod.v1.Agent` service.

use std::future::ready;

use futures::StreamExt;
use futures::stream::BoxStream;
use numapod_api::v1::{self, agent_server::Agent};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};

use super::messages;
use super::ready::{adopted, not_ready};
use crate::handle::Handle;
use crate::publish::trust::Trust;

pub(super) struct Service(pub Handle);

type Answer<Message> = Result<Response<Message>, Status>;

impl Service {
    fn answer<Message>(&self, message: Option<Message>) -> Answer<Message> {
        message.map(Response::new).ok_or_else(|| not_ready(&self.0))
    }
}

#[tonic::async_trait]
impl Agent for Service {
    async fn get_status(&self, _: Request<v1::GetStatusRequest>) -> Answer<v1::Status> {
        self.0.finish_checks().await;
        Ok(Response::new(messages::status(&self.0.snapshot(), &self.0)))
    }

    async fn get_topology(&self, _: Request<v1::GetTopologyRequest>) -> Answer<v1::Topology> {
        Ok(Response::new(messages::topology(&self.0.snapshot().machine)))
    }

    async fn get_capacity(&self, _: Request<v1::GetCapacityRequest>) -> Answer<v1::Capacity> {
        let snapshot = self.0.snapshot();
        let sums = Trust::of(&snapshot, &self.0).capacity;
        self.answer(snapshot.allocation.as_ref().map(|allocation| messages::capacity(allocation, sums)))
    }

    async fn list_placements(&self, _: Request<v1::ListPlacementsRequest>) -> Answer<v1::Placements> {
        self.answer(messages::placements(&self.0.snapshot()))
    }

    type WatchPlacementsStream = BoxStream<'static, Result<v1::Placements, Status>>;

    /// There is no queue: a message is made from the latest snapshot when the client has room for one.
    async fn watch_placements(&self, _: Request<v1::WatchPlacementsRequest>) -> Answer<Self::WatchPlacementsStream> {
        adopted(&self.0)?;
        let mut sent = None;
        let changes = WatchStream::new(self.0.snapshots.clone()).filter_map(move |snapshot| {
            let changed = messages::placements(&snapshot).filter(|placements| sent.as_ref() != Some(placements));
            if changed.is_some() {
                sent.clone_from(&changed);
            }
            ready(changed.map(Ok))
        });
        Ok(Response::new(changes.boxed()))
    }

    async fn audit(&self, _: Request<v1::AuditRequest>) -> Answer<v1::AuditReport> {
        adopted(&self.0)?;
        let snapshot = self.0.audit().await.ok_or_else(|| Status::unavailable("the agent is too busy to audit"))?;
        // With no cgroups read, "no findings" would be a false all-clear.
        let trust = Trust::of(&snapshot, &self.0);
        self.answer(trust.findings.map(|_| messages::audit(&snapshot, &trust)))
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Answer<v1::Explanation> {
        let v1::ExplainRequest { namespace, name } = request.into_inner();
        let snapshot = adopted(&self.0)?;
        let pod = snapshot.pods.iter().find(|pod| pod.view.namespace == namespace && pod.view.name == name);
        let missing = || Status::not_found(format!("pod {namespace}/{name} does not run on node {}", self.0.node_name));
        let trust = Trust::of(&snapshot, &self.0);
        Ok(Response::new(messages::explanation(pod.ok_or_else(missing)?, &snapshot, &trust)))
    }
}
