//! Polls the kubelet's PodResources, which has no watch.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use numapod_node::{Assignment, ContainerAssignment, Event, KubeletReport};
use numapod_planner::DeviceCounts;
use numapod_podresources_proto::pod_resources_lister_client::PodResourcesListerClient;
use numapod_podresources_proto::{
    AllocatableResourcesRequest, ContainerDevices, ContainerMemory, ListPodResourcesRequest, PodResources, TopologyInfo,
};
use numapod_topology::{CpuId, CpuSet, NodeId, NodeSet};
use tokio::sync::{Notify, watch};

use super::{Feed, back_off, with_causes};
use crate::clock::Clock;
use crate::handle::KubeletAnswer;
use crate::health::Source;

const INTERVAL: Duration = Duration::from_secs(10);
/// Two calls a poll make at most 10 a second. The kubelet allows 100, among all its clients.
const LEAST_INTERVAL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 16 << 20;

pub(crate) struct Poller<'a> {
    pub socket: &'a Path,
    pub clock: Clock,
    pub refresh: Arc<Notify>,
    pub answers: watch::Sender<Option<Arc<KubeletAnswer>>>,
    pub feed: Feed,
}

impl Poller<'_> {
    pub(crate) async fn run(self) -> Infallible {
        let mut failures = 0;
        loop {
            let Err(problem) = self.poll(&mut failures).await;
            self.feed.health.down(Source::PodResources, format!("no answer from {}: {problem}", self.socket.display()));
            self.answers.send_replace(None);
            failures += 1;
            back_off(failures, LONGEST_RETRY).await;
        }
    }

    async fn poll(&self, failures: &mut u32) -> Result<Infallible, String> {
        let channel = numapod_api::connect(self.socket, TIMEOUT).await.map_err(|error| with_causes(&error))?;
        let mut client = PodResourcesListerClient::new(channel).max_decoding_message_size(LARGEST_ANSWER);
        loop {
            let asked = self.clock.now();
            let ask = async {
                let allocatable = client.get_allocatable_resources(AllocatableResourcesRequest {}).await?.into_inner();
                Ok(KubeletAnswer { allocatable, list: client.list(ListPodResourcesRequest {}).await?.into_inner() })
            };
            let answer = tokio::time::timeout(TIMEOUT, ask).await.map_err(|elapsed| elapsed.to_string())?;
            let answer =
                answer.map_err(|status: tonic::Status| format!("{:?}: {}", status.code(), status.message()))?;
            *failures = 0;
            self.feed.health.up(Source::PodResources);
            self.feed.send(Event::Kubelet(report(&answer, asked))).await;
            self.answers.send_replace(Some(Arc::new(answer)));
            tokio::time::sleep(LEAST_INTERVAL).await;
            let _due = tokio::time::timeout(INTERVAL - LEAST_INTERVAL, self.refresh.notified()).await;
        }
    }
}

fn report(answer: &KubeletAnswer, asked: Timestamp) -> KubeletReport {
    KubeletReport {
        asked,
        allocatable_cpus: cpus(&answer.allocatable.cpu_ids),
        manages_memory: !answer.allocatable.memory.is_empty(),
        devices: count(answer.allocatable.devices.iter()),
        pods: answer.list.pod_resources.iter().map(assignment).collect(),
    }
}

fn assignment(pod: &PodResources) -> Assignment {
    let mems = |memory: &[ContainerMemory]| nodes(memory.iter().map(|block| &block.topology));
    let devices = pod.containers.iter().flat_map(|container| &container.devices);
    let containers = pod.containers.iter().map(|container| ContainerAssignment {
        name: container.name.clone(),
        cpus: cpus(&container.cpu_ids),
        mems: mems(&container.memory),
        device_nodes: nodes(container.devices.iter().map(|devices| &devices.topology)).iter().collect(),
    });
    Assignment {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        cpus: cpus(&pod.cpu_ids),
        mems: mems(&pod.memory),
        devices: count(devices),
        containers: containers.collect(),
    }
}

/// A device is listed for each NUMA node and each container that it has, and counts once.
fn count<'a>(listed: impl Iterator<Item = &'a ContainerDevices>) -> DeviceCounts {
    let (mut counts, mut seen) = (DeviceCounts::new(), BTreeSet::new());
    for devices in listed {
        let Some(node) = nodes([&devices.topology].into_iter()).iter().next() else { continue };
        for _ in devices.device_ids.iter().filter(|&id| seen.insert((&devices.resource_name, id))) {
            *counts.entry(devices.resource_name.clone()).or_default().entry(node).or_default() += 1;
        }
    }
    counts
}

fn cpus(ids: &[i64]) -> CpuSet {
    ids.iter().copied().filter_map(os_id).map(CpuId).collect()
}

fn nodes<'a>(topologies: impl Iterator<Item = &'a Option<TopologyInfo>>) -> NodeSet {
    topologies.flatten().flat_map(|topology| &topology.nodes).filter_map(|node| os_id(node.id)).map(NodeId).collect()
}

/// A device plugin gives -1 for "no NUMA node".
fn os_id(id: i64) -> Option<u32> {
    u32::try_from(id).ok()
}
