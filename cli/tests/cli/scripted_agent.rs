//! An agent's socket with answers that the test sets.

use std::path::Path;
use std::sync::{Arc, Mutex};

use numapod_api::v1::{self, agent_server};
use numapod_podresources_proto as kubelet;
use numapod_podresources_proto::pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tonic::{Request, Response, Status};

use crate::support::{Run, numapod};

/// What the agent, and the kubelet behind the same socket, answer.
#[derive(Clone)]
pub(crate) struct Node {
    pub status: v1::Status,
    pub placements: v1::Placements,
    pub capacity: v1::Capacity,
    pub allocatable_cpus: Vec<i64>,
}

impl Default for Node {
    /// `shop/db` is placed, `shop/web` is on the node pool, and nothing is wrong.
    fn default() -> Self {
        let container = |name: &str, role: &str, cpus: &str| v1::Container {
            name: name.into(),
            role: role.into(),
            cpus: cpus.into(),
        };
        let db = v1::Pod {
            pool_cpus: "5".into(),
            containers: vec![container("app", "exclusive", "2-4"), container("proxy", "pod-pool", "5")],
            ..pod("db", "placed", "2-5")
        };
        let sums = |allocatable, applied| {
            Some(v1::ResourceCapacity { allocatable, applied, committed: applied, pending: Vec::new() })
        };
        Self {
            status: v1::Status {
                node: "worker-1".into(),
                version: "0.1.0".into(),
                mode: "enforce".into(),
                kubelet_policy: "none".into(),
                ready: true,
                ..Default::default()
            },
            placements: v1::Placements {
                shared_cpus: "0-1,6-15".into(),
                reserved_cpus: "0-1".into(),
                pods: vec![db, pod("web", "shared", "")],
            },
            capacity: v1::Capacity {
                cpu_millis: sums(14_000, 4500),
                memory_bytes: sums(30 << 30, 3 << 30),
                ..Default::default()
            },
            allocatable_cpus: Vec::new(),
        }
    }
}

pub(crate) fn pod(name: &str, state: &str, cpus: &str) -> v1::Pod {
    v1::Pod {
        namespace: "shop".into(),
        name: name.into(),
        state: state.into(),
        reason: "the reason".into(),
        cpus: cpus.into(),
        mems: if cpus.is_empty() { "" } else { "0" }.into(),
        applied: true,
        ..Default::default()
    }
}

pub(crate) fn drift() -> v1::Finding {
    v1::Finding {
        kind: "drift".into(),
        namespace: "shop".into(),
        pod: "db".into(),
        container: "app".into(),
        file: "cpuset.cpus".into(),
        expected: "2-4".into(),
        found: "0-15".into(),
        since: "2027-01-15T08:00:00Z".into(),
        detail: String::new(),
    }
}

pub(crate) struct ScriptedAgent {
    pub socket: String,
    service: Service,
    _runtime: Runtime,
    folder: TempDir,
}

impl ScriptedAgent {
    pub(crate) fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("agent.sock").to_str().unwrap().to_owned();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(async { tokio::net::UnixListener::bind(&socket) }).unwrap();
        let service = Service::default();
        runtime.spawn(
            tonic::transport::Server::builder()
                .add_service(agent_server::AgentServer::new(service.clone()))
                .add_service(PodResourcesListerServer::new(service.clone()))
                .serve_with_incoming(tokio_stream::wrappers::UnixListenerStream::new(listener)),
        );
        Self { socket, service, _runtime: runtime, folder }
    }

    /// For the test's other files.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn edit(&self, change: impl FnOnce(&mut Node)) {
        change(&mut self.service.0.lock().unwrap());
    }

    pub(crate) fn run(&self, args: &[&str]) -> Run {
        numapod(&[args, &["--socket", &self.socket]].concat(), "")
    }
}

#[derive(Clone, Default)]
struct Service(Arc<Mutex<Node>>);

type Answer<Message> = Result<Response<Message>, Status>;

impl Service {
    fn node(&self) -> Node {
        self.0.lock().unwrap().clone()
    }

    fn ready_node(&self) -> Result<Node, Status> {
        Some(self.node()).filter(|node| node.status.ready).ok_or_else(|| Status::unavailable("the agent is not ready"))
    }
}

#[tonic::async_trait]
impl agent_server::Agent for Service {
    async fn get_status(&self, _: Request<v1::GetStatusRequest>) -> Answer<v1::Status> {
        Ok(Response::new(self.node().status))
    }

    /// Two NUMA nodes of four cores, whose two threads have neighbouring ids.
    async fn get_topology(&self, _: Request<v1::GetTopologyRequest>) -> Answer<v1::Topology> {
        let node = |id, cpus: &str| v1::NumaNode { id, cpus: cpus.into(), ..Default::default() };
        let cores = (0..16).step_by(2).map(|cpu| v1::Core { cpus: format!("{cpu}-{}", cpu + 1), kind: 0 }).collect();
        Ok(Response::new(v1::Topology {
            numa_nodes: vec![node(0, "0-7"), node(1, "8-15")],
            cores,
            ..Default::default()
        }))
    }

    async fn get_capacity(&self, _: Request<v1::GetCapacityRequest>) -> Answer<v1::Capacity> {
        Ok(Response::new(self.ready_node()?.capacity))
    }

    async fn list_placements(&self, _: Request<v1::ListPlacementsRequest>) -> Answer<v1::Placements> {
        Ok(Response::new(self.ready_node()?.placements))
    }

    type WatchPlacementsStream = tokio_stream::Empty<Result<v1::Placements, Status>>;

    async fn watch_placements(&self, _: Request<v1::WatchPlacementsRequest>) -> Answer<Self::WatchPlacementsStream> {
        Err(Status::unimplemented("no command calls this"))
    }

    async fn audit(&self, _: Request<v1::AuditRequest>) -> Answer<v1::AuditReport> {
        let v1::Status { findings, warnings, unjudged, .. } = self.ready_node()?.status;
        let remote_memory = vec![v1::RemoteMemory { namespace: "shop".into(), pod: "db".into(), ratio: 0.25 }];
        Ok(Response::new(v1::AuditReport { pods_audited: 2, findings, warnings, remote_memory, unjudged }))
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Answer<v1::Explanation> {
        let node = self.ready_node()?;
        let pod = node.placements.pods.into_iter().find(|pod| pod.name == request.get_ref().name);
        let pod = Some(pod.ok_or_else(|| Status::not_found("the pod does not run on this node"))?);
        let v1::Status { findings, mode, .. } = node.status;
        Ok(Response::new(v1::Explanation {
            pod,
            details: vec!["a detail".into()],
            findings,
            mode,
            unjudged: Vec::new(),
        }))
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Service {
    async fn get_allocatable_resources(
        &self,
        _: Request<kubelet::AllocatableResourcesRequest>,
    ) -> Answer<kubelet::AllocatableResourcesResponse> {
        Ok(Response::new(kubelet::AllocatableResourcesResponse {
            cpu_ids: self.node().allocatable_cpus,
            ..Default::default()
        }))
    }

    async fn list(&self, _: Request<kubelet::ListPodResourcesRequest>) -> Answer<kubelet::ListPodResourcesResponse> {
        Err(Status::unimplemented("no command calls this"))
    }

    async fn get(&self, _: Request<kubelet::GetPodResourcesRequest>) -> Answer<kubelet::GetPodResourcesResponse> {
        Err(Status::unimplemented("no command calls this"))
    }
}
