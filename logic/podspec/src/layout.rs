//! From a pod's placement to the CPUs of each of its containers.
//!
//! No set is ever empty, since the kernel would give such a cgroup all of its parent's CPUs. A short pod's placement
//! may lack a container's exclusive CPUs or the pod pool: the container then falls to the pod pool, or else to the
//! node pool. One on the node pool has all of it, as any part could be too small for its limit or its neighbours.

use numapod_planner::Placement;
use numapod_topology::{CpuSet, Machine};
use serde::{Deserialize, Serialize};

use crate::{ContainerFacts, PodFacts, PodSize, Qos, Resource, Size};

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
    let exclusive = |container: &ContainerFacts| {
        placement.exclusive.get(&container.name).filter(|cpus| container.kind.is_long_running() && !cpus.is_empty())
    };
    let node_pool = if node_pool.is_empty() { machine.online() } else { node_pool };
    let pod_pool = placement.pool();

    let mut idle = placement.cpus.clone();
    let mut uses_node_pool = false;
    for (index, container) in pod.containers.iter().enumerate().filter(|(_, it)| it.kind.is_long_running()) {
        match exclusive(container) {
            Some(cpus) if is_running(index) => idle -= cpus,
            Some(_) => {}
            None => uses_node_pool = pod_pool.is_empty(),
        }
    }
    // An init or ephemeral container runs beside the running exclusive containers if it can, and else on them.
    let short_lived = |index: usize| {
        let own = balanced(if idle.is_empty() && !uses_node_pool { &placement.cpus } else { &idle }, machine);
        if is_enough(&own, pod.qos, size.containers.get(index).unwrap_or(&Size::default())) {
            (Role::PodPool, own)
        } else {
            (Role::NodePool, &(&idle - machine.isolated()) | node_pool)
        }
    };

    let mut cpus = placement.cpus.clone();
    let mut containers = Vec::with_capacity(pod.containers.len());
    for (index, container) in pod.containers.iter().enumerate() {
        let (role, own) = match exclusive(container) {
            Some(own) => (Role::Exclusive, own.clone()),
            None if !container.kind.is_long_running() => short_lived(index),
            None if uses_node_pool => (Role::NodePool, node_pool.clone()),
            None => (Role::PodPool, pod_pool.clone()),
        };
        if container.kind.is_long_running() || is_running(index) {
            cpus |= &own;
        }
        containers.push((role, own));
    }
    Layout { cpus, containers }
}

/// The kernel does not balance load over isolated CPUs, so a set of several must have none.
fn balanced(cpus: &CpuSet, machine: &Machine) -> CpuSet {
    if cpus.len() == 1 { cpus.clone() } else { cpus - machine.isolated() }
}

/// Whether a container can reach its limit on `cpus`. Without one, only a Guaranteed pod's own size bounds it.
fn is_enough(cpus: &CpuSet, qos: Qos, size: &Size) -> bool {
    let limit = size.effective_limit(Resource::Cpu);
    let millis = limit.max(size.cpu_request).unwrap_or(0);
    (limit.is_some() || qos == Qos::Guaranteed) && u64::from(cpus.count()) >= millis.div_ceil(1000).max(1)
}
