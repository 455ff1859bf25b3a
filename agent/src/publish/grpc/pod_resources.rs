//! The kubelet's `v1.PodResourcesLister` service, with numapod's placements merged in.
//!
//! Answers come from the agent's last poll, so no number of clients adds to the kubelet's rate limit.

use std::sync::Arc;

use numapod_podresources_proto::pod_resources_lister_server::PodResourcesLister;
use numapod_podresources_proto::{
    AllocatableResourcesRequest, AllocatableResourcesResponse, GetPodResourcesRequest, GetPodResourcesResponse,
    ListPodResourcesRequest, ListPodResourcesResponse, PodResources,
};
use tonic::{Request, Response, Status};

use super::merge;
use super::ready::adopted;
use crate::handle::{Handle, KubeletAnswer};

pub(super) struct Service(pub Handle);

impl Service {
    fn kubelet(&self) -> Result<Arc<KubeletAnswer>, Status> {
        self.0.kubelet.borrow().clone().ok_or_else(|| Status::unavailable("the kubelet's PodResources is unreachable"))
    }

    fn pods(&self) -> Result<Vec<PodResources>, Status> {
        Ok(merge::pods(&self.kubelet()?.list.pod_resources, &*adopted(&self.0)?))
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Service {
    async fn list(&self, _: Request<ListPodResourcesRequest>) -> Result<Response<ListPodResourcesResponse>, Status> {
        Ok(Response::new(ListPodResourcesResponse { pod_resources: self.pods()? }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<AllocatableResourcesRequest>,
    ) -> Result<Response<AllocatableResourcesResponse>, Status> {
        Ok(Response::new(merge::allocatable(&self.kubelet()?.allocatable, &*adopted(&self.0)?)))
    }

    async fn get(&self, request: Request<GetPodResourcesRequest>) -> Result<Response<GetPodResourcesResponse>, Status> {
        let GetPodResourcesRequest { pod_name, pod_namespace } = request.into_inner();
        match self.pods()?.into_iter().find(|pod| pod.name == pod_name && pod.namespace == pod_namespace) {
            Some(pod) => Ok(Response::new(GetPodResourcesResponse { pod_resources: Some(pod) })),
            // The kubelet's code and words, which clients match on.
            None => Err(Status::unknown(format!("pod {pod_name} in namespace {pod_namespace} not found"))),
        }
    }
}
