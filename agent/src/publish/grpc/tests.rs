//! The services through their socket, as a client sees them.

use std::sync::Arc;

use futures::StreamExt;
use numapod_api::v1::{self, agent_client::AgentClient};
use numapod_node::Snapshot;
use numapod_podresources_proto::pod_resources_lister_client::PodResourcesListerClient;
use numapod_podresources_proto::{GetPodResourcesRequest, ListPodResourcesRequest};
use tonic::Code;
use tonic::transport::Channel;
use tonic_health::pb::{HealthCheckRequest, health_check_response, health_client::HealthClient};

use super::*;
use crate::health::Source;
use crate::publish::fixtures::{Served, shared_pod, snapshot, soon, starting_snapshot};

async fn channel(agent: &Served) -> Channel {
    numapod_api::connect(&agent.socket, Duration::from_secs(60)).await.unwrap()
}

async fn client(agent: &Served) -> AgentClient<Channel> {
    AgentClient::new(channel(agent).await)
}

#[tokio::test]
async fn a_starting_agent_tells_its_state_and_refuses_to_list_no_pods() {
    let agent = Served::start(starting_snapshot());
    agent.health.down(Source::Api, "connection refused".into());
    let mut client = client(&agent).await;

    let status = client.get_status(v1::GetStatusRequest {}).await.unwrap().into_inner();
    assert_eq!((&*status.node, status.ready, &*status.sources[0].problem), ("worker-1", false, "connection refused"));
    let topology = client.get_topology(v1::GetTopologyRequest {}).await.unwrap().into_inner();
    assert_eq!((&*topology.numa_nodes[1].cpus, &*topology.numa_nodes[1].distances), ("8-15", &[20, 10][..]));

    let refusal = client.list_placements(v1::ListPlacementsRequest {}).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert_eq!(refusal.message(), "the agent is not ready; api: connection refused");
    assert_eq!(client.audit(v1::AuditRequest {}).await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn capacity_has_no_sums_while_the_api_server_is_lost() {
    let agent = Served::start(snapshot());
    let mut client = client(&agent).await;
    let cpu = client.get_capacity(v1::GetCapacityRequest {}).await.unwrap().into_inner().cpu_millis.unwrap();
    let pending = vec![v1::Pending { direction: "up".into(), reason: "deferred".into(), amount: 1500 }];
    assert_eq!(cpu, v1::ResourceCapacity { allocatable: 15_000, applied: 500, committed: 2000, pending });

    agent.health.down(Source::Api, "connection refused".into());
    let capacity = client.get_capacity(v1::GetCapacityRequest {}).await.unwrap().into_inner();
    assert_eq!((capacity.cpu_millis, capacity.numa_nodes[0].exclusive_cpus), (None, 3));
}

#[tokio::test]
async fn explain_gives_one_pods_details_and_findings() {
    let agent = Served::start(snapshot());
    let mut client = client(&agent).await;
    let request = |name: &str| v1::ExplainRequest { namespace: "shop".into(), name: name.into() };

    let db = client.explain(request("db")).await.unwrap().into_inner();
    assert_eq!((&*db.pod.unwrap().cpus, &*db.details[0]), ("2-5", "node 1 fits less tightly"));
    assert_eq!((&*db.findings[0].found, &*db.findings[0].since), ("0-15", "2027-01-15T08:00:00Z"));
    assert_eq!(client.explain(request("web")).await.unwrap().into_inner().findings, []);
    assert_eq!(client.explain(request("other")).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn audit_answers_from_a_fresh_read() {
    let mut agent = Served::start(snapshot());
    let mut client = client(&agent).await;
    let owner = async {
        let reply = soon(agent.audits.recv()).await.unwrap();
        reply.send(Arc::new(Snapshot { findings: Vec::new(), ..snapshot() })).unwrap();
    };
    let report = tokio::join!(client.audit(v1::AuditRequest {}), owner).0.unwrap().into_inner();
    assert_eq!((report.pods_audited, report.findings.len(), report.remote_memory[0].ratio), (2, 0, 0.25));
}

#[tokio::test]
async fn a_watch_starts_with_the_present_and_skips_what_changes_no_placement() {
    let agent = Served::start(snapshot());
    let mut client = client(&agent).await;
    let mut watch = client.watch_placements(v1::WatchPlacementsRequest {}).await.unwrap().into_inner();
    assert_eq!(soon(watch.message()).await.unwrap().unwrap().pods.len(), 2);

    agent.publish(Snapshot { findings: Vec::new(), ..snapshot() });
    // A round trip, so that the server has seen that snapshot.
    client.get_status(v1::GetStatusRequest {}).await.unwrap();
    agent.publish(Snapshot { pods: Vec::new(), ..snapshot() });
    assert_eq!(soon(watch.message()).await.unwrap().unwrap().pods, []);
}

#[tokio::test]
async fn a_watcher_that_does_not_read_skips_to_the_latest_and_stalls_nobody() {
    const STATES: usize = 100;
    let agent = Served::start(snapshot());
    let (mut slow, mut other) = (client(&agent).await, client(&agent).await);
    let mut watch = slow.watch_placements(v1::WatchPlacementsRequest {}).await.unwrap().into_inner();
    for state in 1..=STATES {
        let mut pod = shared_pod(&state.to_string(), &[]);
        // A few of these fill the client's flow control window.
        pod.view.reason = "x".repeat(512 * 1024);
        agent.publish(Snapshot { pods: vec![pod], ..snapshot() });
        other.get_status(v1::GetStatusRequest {}).await.unwrap();
    }
    let mut stale = 0;
    while soon(watch.message()).await.unwrap().unwrap().pods[0].name != STATES.to_string() {
        stale += 1;
    }
    assert!(stale < 10, "{stale} states were queued");
}

#[tokio::test]
async fn pod_resources_are_merged_and_fail_as_the_kubelets_do() {
    let agent = Served::start(snapshot());
    let mut client = PodResourcesListerClient::new(channel(&agent).await);
    assert_eq!(client.list(ListPodResourcesRequest {}).await.unwrap_err().code(), Code::Unavailable);

    agent.kubelet.send_replace(Some(Arc::default()));
    let request = |name: &str| GetPodResourcesRequest { pod_name: name.into(), pod_namespace: "shop".into() };
    let db = client.get(request("db")).await.unwrap().into_inner().pod_resources.unwrap();
    assert_eq!(db.cpu_ids, [2, 3, 4, 5]);
    let missing = client.get(request("other")).await.unwrap_err();
    assert_eq!((missing.code(), missing.message()), (Code::Unknown, "pod other in namespace shop not found"));
}

#[tokio::test]
async fn health_follows_readiness() {
    use health_check_response::ServingStatus::{NotServing, Serving};
    let agent = Served::start(starting_snapshot());
    let mut client = HealthClient::new(channel(&agent).await);
    let mut watch = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(soon(watch.message()).await.unwrap().unwrap().status(), NotServing);
    agent.publish(snapshot());
    assert_eq!(soon(watch.message()).await.unwrap().unwrap().status(), Serving);
}

macro_rules! reflection_test {
    ($name:ident, $version:ident) => {
        #[tokio::test]
        async fn $name() {
            use tonic_reflection::pb::$version::{
                ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
                server_reflection_request::MessageRequest,
            };
            let agent = Served::start(snapshot());
            let message_request = Some(MessageRequest::ListServices(String::new()));
            let requests = futures::stream::iter([ServerReflectionRequest { host: String::new(), message_request }]);
            let answers = ServerReflectionClient::new(channel(&agent).await).server_reflection_info(requests).await;
            let listed = format!("{:?}", soon(answers.unwrap().into_inner().next()).await);
            for service in ["numapod.v1.Agent", "v1.PodResourcesLister", "grpc.health.v1.Health"] {
                assert!(listed.contains(service), "{listed}");
            }
        }
    };
}

reflection_test!(reflection_v1_lists_the_services, v1);
reflection_test!(reflection_v1alpha_lists_the_services, v1alpha);

#[tokio::test]
async fn a_client_that_sends_the_socket_path_as_its_authority_is_answered_on_every_call() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    const DATA: u8 = 0x0;
    const HEADERS: u8 = 0x1;
    const RST_STREAM: u8 = 0x3;
    const SETTINGS: u8 = 0x4;
    const END_STREAM: u8 = 0x1;
    const END_HEADERS: u8 = 0x4;
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, u8::try_from(payload.len()).unwrap(), kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let request: [(&[u8], &[u8]); 5] = [
        (b":method", b"POST"),
        (b":scheme", b"http"),
        (b":authority", b"/run/numapod/numapod.sock"),
        (b":path", b"/numapod.v1.Agent/GetStatus"),
        (b"content-type", b"application/grpc"),
    ];
    let agent = Served::start(snapshot());
    let mut client = tokio::net::UnixStream::connect(&agent.socket).await.unwrap();
    client.write_all(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[])].concat()).await.unwrap();
    let mut encoder = loona_hpack::Encoder::new();
    for stream in [1, 3] {
        client.write_all(&frame(HEADERS, END_HEADERS, stream, &encoder.encode(request))).await.unwrap();
        client.write_all(&frame(DATA, END_STREAM, stream, &[0; 5])).await.unwrap();
        let answer = loop {
            let length_and_kind = soon(client.read_u32()).await.unwrap();
            let mut rest = vec![0; 5 + (length_and_kind >> 8) as usize];
            client.read_exact(&mut rest).await.unwrap();
            match length_and_kind.to_be_bytes()[3] {
                DATA => break rest,
                kind => assert_ne!(kind, RST_STREAM),
            }
        };
        assert!(String::from_utf8_lossy(&answer).contains("worker-1"));
    }
}
