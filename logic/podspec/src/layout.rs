//! From a pod's placement to the CPUs of each of its containers.
//!
//! No set is ever empty, since the kernel would give such a cgroup all of its parent's CPUs. A short pod's placement
//! may lack a slice or its pool: the container then falls to the pod pool, or else to the node pool.

use numapod_planner::Placement;
use numapod_topology::{CpuSet, Machine};
use serde::{Deserialize, Serialize};

use crate::{ContainerFacts, PodFacts, PodSize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Exclusive,
    PodPool,
    NodePool,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::PodPool => "pod-pool",
            Self::NodePool => "node-pool",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Layout {
    /// For the pod's cgroup: its set, and what its containers use of the node pool.
    pub cpus: CpuSet,
    /// Parallel to [`PodFacts::containers`]. An init or ephemeral container that is not running has the CPUs that it
    /// would start on, which may lie outside `cpus`.
    pub containers: Vec<(Role, CpuSet)>,
}

/// `is_running` takes an index into [`PodFacts::containers`], and must also hold for a container that is starting.
pub fn layout(
    pod: &PodFacts,
    size: &PodSize,
    placement: &Placement,
    machine: &Machine,
    node_pool: &CpuSet,
    is_running: impl Fn(usize) -> bool,
) -> Layout {
    let slice = |container: &ContainerFacts| {
        placement.slices.get(&container.name).filter(|slice| container.kind.is_long_running() && !slice.is_empty())
    };
    let request = |index: usize| size.containers.get(index).and_then(|size| size.cpu_request).unwrap_or(0);
    let node_pool_for = |millis| nearby_part(node_pool, &placement.cpus, machine, millis);
    let pod_pool = placement.pool();

    let mut idle = placement.cpus.clone();
    let mut node_pool_millis = None::<u64>;
    for (index, container) in pod.containers.iter().enumerate().filter(|(_, it)| it.kind.is_long_running()) {
        match slice(container) {
            Some(slice) if is_running(index) => idle -= slice,
            None if pod_pool.is_empty() => {
                node_pool_millis = Some(node_pool_millis.unwrap_or(0).saturating_add(request(index)));
            }
            _ => {}
        }
    }
    let borrowed = node_pool_millis.map(node_pool_for);

    let mut cpus = placement.cpus.clone();
    let mut containers = Vec::with_capacity(pod.containers.len());
    for (index, container) in pod.containers.iter().enumerate() {
        let (role, own) = match (slice(container), &borrowed) {
            (Some(slice), _) => (Role::Exclusive, slice.clone()),
            _ if !container.kind.is_long_running() => {
                let mut own = balanced(first_usable(&idle, borrowed.as_ref(), &placement.cpus), machine);
                if !covers(&own, request(index)) {
                    own |= &node_pool_for(request(index));
                }
                (if own.is_subset(&placement.cpus) { Role::PodPool } else { Role::NodePool }, own)
            }
            (None, Some(borrowed)) => (Role::NodePool, borrowed.clone()),
            (None, None) => (Role::PodPool, pod_pool.clone()),
        };
        if container.kind.is_long_running() || is_running(index) {
            cpus |= &own;
        }
        containers.push((role, own));
    }
    Layout { cpus, containers }
}

/// Where an init or ephemeral container runs: beside the running exclusive containers if it can, and else on them.
fn first_usable<'a>(idle: &'a CpuSet, borrowed: Option<&'a CpuSet>, pod_set: &'a CpuSet) -> &'a CpuSet {
    if idle.is_empty() { borrowed.unwrap_or(pod_set) } else { idle }
}

/// The kernel does not balance load over isolated CPUs, so a set of several must have none.
fn balanced(cpus: &CpuSet, machine: &Machine) -> CpuSet {
    if cpus.len() == 1 { cpus.clone() } else { cpus - machine.isolated() }
}

fn covers(cpus: &CpuSet, millis: u64) -> bool {
    !cpus.is_empty() && cpus.len() as u64 >= millis.div_ceil(1000)
}

/// The node pool's part in the NUMA nodes of the pod set if that covers `millis`, and else all of it.
fn nearby_part(node_pool: &CpuSet, pod_set: &CpuSet, machine: &Machine, millis: u64) -> CpuSet {
    let nearby = &machine.cpus_of(&machine.nodes_of(pod_set)) & node_pool;
    if covers(&nearby, millis) {
        nearby
    } else if node_pool.is_empty() {
        // Every reserved CPU is offline.
        machine.online().clone()
    } else {
        node_pool.clone()
    }
}
