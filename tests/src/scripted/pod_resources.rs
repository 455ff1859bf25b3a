//! The kubelet's PodResources service, with its rate limit, on a Unix socket.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use numapod_podresources_proto::pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer};
use numapod_podresources_proto::{self as proto, AllocatableResourcesResponse, ListPodResourcesResponse};
use numapod_topology::{CpuId, CpuSet};
use tokio::runtime::{Builder, Runtime};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status};

const CALLS_PER_SECOND: f64 = 100.0;
const BURST: f64 = 10.0;

#[derive(Default)]
struct State {
    allocatable: AllocatableResourcesResponse,
    pods: Vec<proto::PodResources>,
    delay: Duration,
    is_crowded: bool,
    /// How much of the burst is used up.
    spent: f64,
    calls: Vec<Instant>,
    refusals: usize,
}

#[derive(Clone, Default)]
struct Service(Arc<Mutex<State>>);

/// Starts as a kubelet with CPU policy `none`.
pub struct PodResources {
    service: Service,
    socket: PathBuf,
    server: Option<Runtime>,
}

impl PodResources {
    pub(super) fn start(socket: PathBuf) -> Self {
        let mut this = Self { service: Service::default(), socket, server: None };
        this.set_down(false);
        this
    }

    /// During an outage there is no socket, and every connection is closed.
    pub fn set_down(&mut self, down: bool) {
        if self.server.take().is_some() {
            std::fs::remove_file(&self.socket).expect("the socket is removed");
        }
        if down {
            return;
        }
        let server = Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let listener = server.block_on(async { tokio::net::UnixListener::bind(&self.socket) }).expect("a socket");
        let service = PodResourcesListerServer::new(self.service.clone());
        server
            .spawn(tonic::transport::Server::builder().serve_with_incoming(service, UnixListenerStream::new(listener)));
        self.server = Some(server);
    }

    /// Holds every new call this long.
    pub fn set_delay(&self, delay: Duration) {
        self.service.lock().delay = delay;
    }

    /// While it is set, other clients use up the whole rate limit.
    pub fn set_crowded(&self, is_crowded: bool) {
        self.service.lock().is_crowded = is_crowded;
    }

    /// Turns on the static CPU policy.
    pub fn set_allocatable_cpus(&self, cpus: &CpuSet) {
        self.service.lock().allocatable.cpu_ids = cpus.iter().map(|cpu| cpu.0.into()).collect();
    }

    /// Lists a pod. Give it before the pod is admitted, and its containers start on those CPUs.
    pub fn put(&self, pod: proto::PodResources) {
        self.remove(&pod.name);
        self.service.lock().pods.push(pod);
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.service.lock().pods.iter().any(|pod| pod.name == name)
    }

    pub(super) fn remove(&self, name: &str) {
        self.service.lock().pods.retain(|pod| pod.name != name);
    }

    /// The cpuset that the static policy gives a new container; `None` under policy `none`.
    pub(super) fn cpuset(&self, pod: &str, container: &str, all: &CpuSet) -> Option<CpuSet> {
        let state = self.service.lock();
        state.allocatable.cpu_ids.first()?;
        let set = |ids: &[i64]| ids.iter().filter_map(|&id| u32::try_from(id).ok()).map(CpuId).collect::<CpuSet>();
        let less_exclusive = |cpus: CpuSet, pod: &proto::PodResources| {
            pod.containers.iter().fold(cpus, |cpus, container| &cpus - &set(&container.cpu_ids))
        };
        let pod = state.pods.iter().find(|listed| listed.name == pod)?;
        let own = pod.containers.iter().find(|listed| listed.name == container).map(|listed| set(&listed.cpu_ids));
        let shared = state.pods.iter().fold(all.clone(), |cpus, pod| less_exclusive(&cpus - &set(&pod.cpu_ids), pod));
        own.into_iter().chain([less_exclusive(set(&pod.cpu_ids), pod), shared]).find(|cpus| !cpus.is_empty())
    }

    /// When each call so far came, refused ones included.
    pub fn calls(&self) -> Vec<Instant> {
        self.service.lock().calls.clone()
    }

    /// How many calls were over the rate limit.
    pub fn refusals(&self) -> usize {
        self.service.lock().refusals
    }
}

impl Service {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn answer<T>(&self, read: impl FnOnce(&State) -> T) -> Result<Response<T>, Status> {
        let delay = {
            let mut state = self.lock();
            let refill = state.calls.last().map_or(0.0, |last| last.elapsed().as_secs_f64() * CALLS_PER_SECOND);
            state.spent = (state.spent - refill).max(0.0);
            state.calls.push(Instant::now());
            if state.is_crowded || state.spent + 1.0 > BURST {
                state.refusals += 1;
                return Err(Status::resource_exhausted("rejected by rate limit"));
            }
            state.spent += 1.0;
            state.delay
        };
        tokio::time::sleep(delay).await;
        Ok(Response::new(read(&self.lock())))
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Service {
    async fn list(
        &self,
        _: Request<proto::ListPodResourcesRequest>,
    ) -> Result<Response<ListPodResourcesResponse>, Status> {
        self.answer(|state| ListPodResourcesResponse { pod_resources: state.pods.clone() }).await
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<proto::AllocatableResourcesRequest>,
    ) -> Result<Response<AllocatableResourcesResponse>, Status> {
        self.answer(|state| state.allocatable.clone()).await
    }

    /// As before 1.34, where its feature gate is off.
    async fn get(
        &self,
        _: Request<proto::GetPodResourcesRequest>,
    ) -> Result<Response<proto::GetPodResourcesResponse>, Status> {
        self.answer(|_| ()).await?;
        Err(Status::unknown("Get is disabled"))
    }
}
