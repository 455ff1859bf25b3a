//! The gRPC services on the agent's socket: `numapod.v1`, PodResources, health and reflection.

mod agent;
mod merge;
pub(super) mod messages;
mod pod_resources;
mod ready;
#[cfg(test)]
mod tests;

use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use numapod_api::v1::agent_server::{self, AgentServer};
use numapod_podresources_proto::pod_resources_lister_server::{self, PodResourcesListerServer};
use numapod_service::connections;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tonic_reflection::server as reflection;

pub(crate) use self::messages::finding as finding_message;
use crate::handle::Handle;
use numapod_api::authority;

const MAX_CONNECTIONS: usize = 64;
const MAX_CALLS_PER_CONNECTION: u32 = 32;
/// A stream is asked for its next message only while less than this waits unsent, so a slow watcher holds little.
const SEND_BUFFER_BYTES: usize = 16 * 1024;
const HEALTH_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn serve(listener: UnixListener, handle: Handle) -> Result<(), reflection::Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let routes = Routes::new(AgentServer::new(agent::Service(handle.clone())))
        .add_service(PodResourcesListerServer::new(pod_resources::Service(handle.clone())))
        .add_service(health)
        .add_service(descriptors().build_v1()?)
        .add_service(descriptors().build_v1alpha()?)
        .prepare();
    let mut server = http2::Builder::new(TokioExecutor::new());
    server
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .max_frame_size(u32::from(authority::MAX_FRAME_BYTES));
    let accept = connections::accept(UnixListenerStream::new(listener), MAX_CONNECTIONS, |stream| {
        let stream = TokioIo::new(authority::remove_from(stream));
        let connection = server.serve_connection(stream, TowerToHyperService::new(routes.clone()));
        async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "a gRPC connection failed");
            }
        }
    });
    // Health goes first: the reporter starts out as "serving".
    tokio::join!(biased; report_health(&reporter, &handle), accept);
    Ok(())
}

fn descriptors() -> reflection::Builder<'static> {
    reflection::Builder::configure()
        .register_encoded_file_descriptor_set(numapod_api::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(numapod_podresources_proto::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}

/// It also polls, because a main loop that hangs announces nothing.
async fn report_health(reporter: &HealthReporter, handle: &Handle) {
    let (mut reported, mut snapshots, mut kubelet) = ([None; 3], handle.snapshots.clone(), handle.kubelet.clone());
    loop {
        let ready = handle.is_ready();
        let services = [
            ("", ready),
            (agent_server::SERVICE_NAME, ready),
            (pod_resources_lister_server::SERVICE_NAME, ready && handle.kubelet.borrow().is_some()),
        ];
        for ((service, serving), reported) in services.into_iter().zip(&mut reported) {
            if reported.replace(serving) != Some(serving) {
                let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
                reporter.set_service_status(service, status).await;
            }
        }
        tokio::select! {
            Ok(()) = snapshots.changed() => {}
            Ok(()) = kubelet.changed() => {}
            () = tokio::time::sleep(HEALTH_INTERVAL) => {}
        }
    }
}
