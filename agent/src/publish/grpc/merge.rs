//! The kubelet's PodResources answers with numapod's placements merged in, in the form of Kubernetes 1.37.
//!
//! In that form a container lists only the CPUs that it has to itself, and a pod lists its whole set, theirs included.
//! So a sum over pods, or one over containers, counts no CPU twice. Only what is in force is merged, never a plan.

use std::collections::{BTreeSet, HashMap, HashSet};

use numapod_node::{KubeletPolicy, Mode, PodReport, Snapshot};
use numapod_podresources_proto::{
    AllocatableResourcesResponse, ContainerMemory, ContainerResources, NumaNode, PodResources, TopologyInfo,
};
use numapod_podspec::Role;
use numapod_topology::{CpuSet, NodeId};

const ORDINARY_MEMORY: &str = "memory";

pub(super) fn pods(listed: &[PodResources], snapshot: &Snapshot) -> Vec<PodResources> {
    let mut unlisted: HashMap<_, _> = snapshot.pods.iter().map(|report| (key(report), report)).collect();
    let mut pods: Vec<_> =
        listed.iter().map(|pod| (pod.clone(), unlisted.remove(&(&*pod.namespace, &*pod.name)))).collect();

    let in_force = |report: &PodReport| numapod_places(snapshot) && report.applied && !report.view.cpus.is_empty();
    // The kubelet's answer is polled, so a pod can be placed before it is listed.
    for report in snapshot.pods.iter().filter(|report| in_force(report) && unlisted.contains_key(&key(report))) {
        let (namespace, name) = (report.view.namespace.clone(), report.view.name.clone());
        pods.push((PodResources { namespace, name, ..PodResources::default() }, Some(report)));
    }

    for (pod, report) in &mut pods {
        fill_pod_level(pod);
        match report {
            Some(report) if in_force(report) => add_placement(pod, report),
            Some(report) => clear_pool_members(pod, report),
            None => {}
        }
    }

    // Before 1.34 the kubelet goes on listing a finished pod, with CPUs that it has since given to another.
    let held: HashSet<i64> =
        pods.iter().filter(|(_, report)| report.is_some()).flat_map(|(pod, _)| pod.cpu_ids.iter().copied()).collect();
    pods.retain(|(pod, report)| report.is_some() || !pod.cpu_ids.iter().any(|cpu| held.contains(cpu)));
    pods.into_iter().map(|(pod, _)| pod).collect()
}

pub(super) fn allocatable(kubelet: &AllocatableResourcesResponse, snapshot: &Snapshot) -> AllocatableResourcesResponse {
    let mut answer = kubelet.clone();
    if let Some(allocation) = snapshot.allocation.as_ref().filter(|_| numapod_places(snapshot)) {
        answer.cpu_ids = cpu_ids(&(snapshot.machine.online() - &allocation.reserved));
        if answer.memory.is_empty() {
            answer.memory = memory(allocation.numa.iter().map(|node| (node.node, node.memory.capacity_bytes)));
        }
    }
    answer
}

fn numapod_places(snapshot: &Snapshot) -> bool {
    snapshot.mode == Mode::Enforce && snapshot.policy == Some(KubeletPolicy::None)
}

fn key(report: &PodReport) -> (&str, &str) {
    (&report.view.namespace, &report.view.name)
}

/// Where the kubelet gave no pod-level values, they are those of the containers together.
fn fill_pod_level(pod: &mut PodResources) {
    if pod.cpu_ids.is_empty() {
        let cpus: BTreeSet<i64> = pod.containers.iter().flat_map(|container| &container.cpu_ids).copied().collect();
        pod.cpu_ids = cpus.into_iter().collect();
    }
    if pod.memory.is_empty() {
        for block in pod.containers.iter().flat_map(|container| &container.memory) {
            match pod
                .memory
                .iter_mut()
                .find(|sum| sum.memory_type == block.memory_type && sum.topology == block.topology)
            {
                Some(sum) => sum.size = sum.size.saturating_add(block.size),
                None => pod.memory.push(block.clone()),
            }
        }
    }
}

/// In 1.36 each member of a pod pool lists the pool as its own.
fn clear_pool_members(pod: &mut PodResources, report: &PodReport) {
    for container in &mut pod.containers {
        if report.view.containers.iter().any(|view| view.name == container.name && view.role == Role::PodPool) {
            container.cpu_ids.clear();
        }
    }
}

fn add_placement(pod: &mut PodResources, report: &PodReport) {
    pod.cpu_ids = cpu_ids(&report.view.cpus);
    // What the kubelet's Memory Manager assigned stands: the placement follows it.
    if pod.memory.is_empty() {
        pod.memory = memory(report.memory_bytes.iter().map(|(&node, &bytes)| (node, bytes)));
    }
    for view in report.view.containers.iter().filter(|view| view.role == Role::Exclusive) {
        let cpu_ids = cpu_ids(&view.cpus);
        match pod.containers.iter_mut().find(|container| container.name == view.name) {
            Some(container) => container.cpu_ids = cpu_ids,
            None => pod.containers.push(ContainerResources { name: view.name.clone(), cpu_ids, ..Default::default() }),
        }
    }
}

fn cpu_ids(cpus: &CpuSet) -> Vec<i64> {
    cpus.iter().map(|cpu| cpu.0.into()).collect()
}

fn memory(bytes_by_node: impl Iterator<Item = (NodeId, u64)>) -> Vec<ContainerMemory> {
    let block = |(node, size): (NodeId, u64)| ContainerMemory {
        memory_type: ORDINARY_MEMORY.into(),
        size,
        topology: Some(TopologyInfo { nodes: vec![NumaNode { id: node.0.into() }] }),
    };
    bytes_by_node.filter(|&(_, bytes)| bytes > 0).map(block).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::publish::fixtures::{GIB, snapshot};

    fn listed(name: &str, containers: &[(&str, &[i64])]) -> PodResources {
        let container = |&(name, cpus): &(&str, &[i64])| ContainerResources {
            name: name.into(),
            cpu_ids: cpus.into(),
            ..Default::default()
        };
        let containers = containers.iter().map(container).collect();
        PodResources { namespace: "shop".into(), name: name.into(), containers, ..Default::default() }
    }

    fn on_node(node: u32, bytes: u64) -> Vec<ContainerMemory> {
        memory([(NodeId(node), bytes)].into_iter())
    }

    fn under_static() -> Snapshot {
        Snapshot { policy: Some(KubeletPolicy::Static), ..snapshot() }
    }

    fn db_without_cpus() -> PodResources {
        listed("db", &[("app", &[]), ("proxy", &[])])
    }

    #[test]
    fn a_placement_fills_the_pod_and_its_exclusive_container_and_keeps_devices() {
        let mut db = db_without_cpus();
        db.containers[0].devices.push(Default::default());
        let web = listed("web", &[("app", &[])]);

        let mut expected = PodResources { cpu_ids: vec![2, 3, 4, 5], memory: on_node(0, 2 * GIB), ..db.clone() };
        expected.containers[0].cpu_ids = vec![2, 3, 4];
        assert_eq!(pods(&[db, web.clone()], &snapshot()), [expected, web]);
    }

    #[test]
    fn a_placed_pod_that_the_kubelet_has_not_listed_yet_is_added() {
        let merged = pods(&[], &snapshot());
        assert_eq!(merged.len(), 1);
        assert_eq!((&*merged[0].name, &*merged[0].containers[0].cpu_ids), ("db", &[2, 3, 4][..]));
    }

    #[test]
    fn neither_a_plan_nor_a_failed_write_is_shown_as_in_force() {
        let audit = Snapshot { mode: Mode::Audit, ..snapshot() };
        let mut unwritten = snapshot();
        unwritten.pods[0].applied = false;
        for snapshot in [&audit, &unwritten] {
            assert_eq!(pods(&[db_without_cpus()], snapshot), [db_without_cpus()]);
        }
        assert_eq!(allocatable(&Default::default(), &audit), Default::default());
    }

    #[test]
    fn an_older_kubelets_containers_add_up_to_the_pod_level() {
        let mut pod = listed("web", &[("app", &[9, 8]), ("cache", &[10])]);
        pod.containers.iter_mut().for_each(|container| container.memory = on_node(1, GIB));
        let merged = pods(&[pod], &under_static());
        assert_eq!((&*merged[0].cpu_ids, &merged[0].memory), (&[8, 9, 10][..], &on_node(1, 2 * GIB)));
    }

    #[test]
    fn the_pod_level_fields_of_1_37_pass_unchanged() {
        let mut db = listed("db", &[("app", &[2, 3, 4]), ("proxy", &[])]);
        db.containers[0].memory = on_node(0, GIB);
        let db = [PodResources { cpu_ids: vec![2, 3, 4, 5], memory: on_node(0, 2 * GIB), ..db }];
        assert_eq!(pods(&db, &under_static()), db);
    }

    #[test]
    fn a_pool_that_1_36_lists_on_its_members_moves_to_the_pod() {
        let merged = pods(&[listed("db", &[("app", &[2, 3, 4]), ("proxy", &[5])])], &under_static());
        let expected = listed("db", &[("app", &[2, 3, 4]), ("proxy", &[])]);
        assert_eq!(merged, [PodResources { cpu_ids: vec![2, 3, 4, 5], ..expected }]);
    }

    #[test]
    fn cpus_listed_for_a_finished_pod_and_a_running_one_are_counted_once() {
        let kubelet = [
            listed("done", &[("job", &[2, 3])]),
            listed("db", &[("app", &[2, 3, 4])]),
            listed("new", &[("app", &[9])]),
        ];
        let names: Vec<_> = pods(&kubelet, &under_static()).into_iter().map(|pod| pod.name).collect();
        assert_eq!(names, ["db", "new"]);
    }

    #[test]
    fn the_memory_managers_assignment_stands() {
        let mut db = db_without_cpus();
        db.containers[0].memory = on_node(1, GIB);
        assert_eq!(pods(&[db], &snapshot())[0].memory, on_node(1, GIB));
    }

    #[test]
    fn allocatable_is_all_but_the_reserved_cpus_where_numapod_places() {
        let answer = allocatable(&Default::default(), &snapshot());
        assert_eq!(answer.cpu_ids, (1..16).collect::<Vec<_>>());
        assert_eq!(answer.memory, [on_node(0, 16 * GIB), on_node(1, 16 * GIB)].concat());

        let kubelet = AllocatableResourcesResponse { cpu_ids: vec![4, 5], ..Default::default() };
        assert_eq!(allocatable(&kubelet, &under_static()), kubelet);
    }
}
