//! What a pod asks of the planner: its spec's demand, unless what runs on the node speaks against it.

use jiff::SignedDuration;
use numapod_cgroupv2::{QosClass, values};
use numapod_planner::{Claim, Demand, Rank};
use numapod_podspec::{PodFacts, Qos};
use numapod_topology::{CpuSet, NodeId};

use super::devices::{add_device_nodes, awaits_claims};
use crate::clock::Clock;
use crate::observed::{Container, Observed, Pod, is_unset};

/// How long a pod's placement waits to learn where its devices and memory are.
const ASSIGNMENT_WAIT: SignedDuration = SignedDuration::from_secs(10);
const LEAST_HOME_BYTES: u64 = 8 << 20;

/// What the spec asks for, and where the pod's devices and pages already are.
pub(super) fn demand(pod: &Pod, claim: Option<&Claim>, is_bound: bool) -> Option<Demand> {
    let intent = &pod.spec.as_ref()?.intent;
    let mut demand = intent.demand.clone()?;
    // Memory that is bound stays so, even where its namespace may no longer ask for that.
    demand.bind_memory |= intent.bind_refused && is_bound;
    add_device_nodes(&mut demand, pod);
    if let Some(assignment) = &pod.assignment {
        demand.memory_nodes = assignment.all_mems();
    }
    demand.near = match claim.filter(|claim| claim.placement.is_some()) {
        Some(claim) => claim.demand.near.clone(),
        None => home(pod, &demand).into_iter().collect(),
    };
    Some(demand)
}

/// The NUMA node that clearly has most of a running pod's memory. A narrow lead gains nothing, and may be gone at the
/// next reading, so that a preview would not come true.
fn home(pod: &Pod, demand: &Demand) -> Option<NodeId> {
    let mut nodes = Vec::from_iter(pod.pages.iter().map(|(&node, &bytes)| (bytes, node)));
    nodes.sort_unstable();
    let (most, node) = nodes.pop().filter(|&(bytes, _)| bytes > 0)?;
    let next = nodes.pop().map_or(0, |(bytes, _)| bytes);
    // The kernel shows a running pod's own hugepages as taken, so it could have them nowhere else.
    let has_hugepages = demand.hugepages.values().any(|&bytes| bytes > 0);
    (has_hugepages || (most / 2 >= next && most >= LEAST_HOME_BYTES)).then_some(node)
}

pub(super) fn rank(pod: &Pod) -> Rank {
    pod.facts().map_or(Rank { priority: 0, since: u64::MAX }, PodFacts::rank)
}

/// Whether a new pod's placement, or its audit under the static policy, depends on an answer from PodResources
/// or about its DRA claims.
pub(crate) fn awaits_assignment(pod: &Pod, observed: &Observed, clock: &Clock) -> bool {
    let Some((spec, own)) = pod.spec.as_ref().zip(pod.cgroup.as_ref()) else { return false };
    let depends = spec.intent.demand.is_some() && (spec.facts.wants_devices || observed.kubelet.manages_memory);
    (depends || observed.kubelet.is_static())
        && (pod.assignment.is_none() || (depends && awaits_claims(pod, observed)))
        && !pod.is_ending()
        && !clock.passed(own.first_seen, ASSIGNMENT_WAIT)
}

/// Why a pod must be left alone although its spec asks for exclusive CPUs.
pub(super) fn obstacle(pod: &Pod, is_placed: bool, online: &CpuSet, clock: &Clock) -> Option<String> {
    let own = pod.cgroup.as_ref()?;
    let has_found_one = own.records(|record| record.found_container) || pod.containers.iter().any(Container::is_found);
    let missing = || pod.missing_cgroup(clock).filter(|_| !has_found_one);
    foreign_cpuset(pod, is_placed, online).or_else(missing).or_else(|| misleading_mirror(pod).filter(|_| !is_placed))
}

fn foreign_cpuset(pod: &Pod, is_placed: bool, online: &CpuSet) -> Option<String> {
    // A pause container may have a cpuset of its own, as CRI-O can give them all.
    let named = pod.containers.iter().filter(|container| container.name.is_some());
    for container in named.clone() {
        if let Some(cpus) = container.resources.cpus.as_ref().filter(|cpus| !is_unset(cpus, online)) {
            let container = pod.describe(&container.cgroup.id);
            return Some(format!(
                "the runtime set the cpuset of {container} to {cpus}, so the pod is left to its owner"
            ));
        }
    }
    // On a placed pod's own cgroup, another's write is drift.
    let cgroups = pod.cgroup.iter().filter(|_| !is_placed).chain(named.map(|container| &container.cgroup));
    cgroups.into_iter().find_map(|cgroup| {
        let is_foreign_partition = cgroup.state.partition.is_in_force() && !cgroup.records(|record| record.partition);
        let cpus = if is_foreign_partition { cgroup.foreign_exclusive_cpus() } else { cgroup.foreign_cpuset(online) };
        let place = || pod.describe(&cgroup.id);
        (!cpus.is_empty())
            .then(|| format!("another component set the cpuset of {} to {cpus}, so the pod is left to it", place()))
    })
}

/// The API server adds a LimitRange's defaults to a mirror pod, while the kubelet runs the manifest as it is.
fn misleading_mirror(pod: &Pod) -> Option<String> {
    let (spec, own) = pod.spec.as_ref().filter(|spec| spec.facts.is_static).zip(pod.cgroup.as_ref())?;
    let is_same = match (spec.facts.qos, own.state.class) {
        (Qos::Guaranteed, None) => true,
        (Qos::Burstable, Some(QosClass::Burstable)) => {
            values::weight_matches(values::shares(spec.limits.pod.cpu_request_millis), own.state.cpu_weight)
        }
        _ => false,
    };
    let cause =
        "its mirror pod has resources that the kubelet did not apply, as from a LimitRange; set them in the manifest";
    (!is_same).then(|| cause.into())
}
