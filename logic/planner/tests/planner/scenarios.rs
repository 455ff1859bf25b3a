//! Faults that users of other placers have met, and the queue of waiting pods.

use numapod_planner::{Demand, Rank, State, reserved_cpus};
use numapod_topology::{Description, MemoryKind, NodeId, NumaNode};

use crate::support::*;

#[test]
fn a_single_node_pod_waits_with_the_free_counts_and_is_placed_after_a_delete() {
    let mut host = Host::new(parts(2, 8, 1));
    host.place("a", single_node(app(5)));
    host.place("b", single_node(app(5)));
    assert_eq!(
        host.refuse("c", single_node(app(4)), State::Waiting),
        "single-node: no NUMA node can give it 4 CPUs (node 0: 2 free CPUs, node 1: 3 free CPUs); \
         free that much on one node, or set numapod.io/alignment to best-effort"
    );
    assert_eq!(host.release("a"), ["c"]);
    assert_eq!(host.cpus("c"), cpus("1-4"));
}

#[test]
fn a_pod_goes_to_its_device_on_34_nodes_of_which_2_have_cpus() {
    let mut machine = parts(2, 72, 1);
    let gpu =
        |id| NumaNode { id: NodeId(id), memory_bytes: 96 * GIB, memory_kind: MemoryKind::Gpu, ..Default::default() };
    machine.nodes.extend((2..34).map(gpu));
    let socket = |id: u32| if id < 2 { id } else { (id - 2) / 16 };
    let distance = |from, to| if from == to { 10 } else { 40 + 40 * socket(from).abs_diff(socket(to)) };
    machine.distances = (0..34).map(|from| (0..34).map(|to| distance(from, to)).collect()).collect();
    let mut host = Host::new(machine);

    for (key, device) in [("on-cpu-node", "1"), ("on-gpu-node", "20"), ("on-both", "1,18-25")] {
        let placement = host.place(key, Demand { memory_bytes: 4 * GIB, device_nodes: nodes(device), ..app(8) });
        assert!(placement.cpus.is_subset(&cpus("72-143")), "{key}");
        assert_eq!(placement.mems, nodes("1"));
        assert_eq!(host.claim(key).reason.to_string(), "8 CPUs on NUMA node 1: beside its devices");
    }
}

#[test]
fn the_node_pool_is_never_empty() {
    for reserved in ["0", "", "99"] {
        let mut host = Host::reserving(parts(1, 8, 1), reserved);
        for key in ["a", "b", "c"] {
            host.place(key, app(2));
        }
        let reason = host.refuse("d", app(2), State::Waiting);
        assert_eq!(reason, "it needs 2 free CPUs and the machine has 1; free 1 more");
        host.place("e", app(1));
        assert_eq!(host.0.node_pool(), cpus("0"));
    }
}

#[test]
fn a_sidecar_and_an_app_get_disjoint_cpus_and_nothing_more() {
    let placement = Host::new(parts(1, 16, 1)).place("a", containers(&[("sidecar", 4), ("app", 4)]));
    assert_eq!(placement.cpus.len(), 8);
    assert!(placement.exclusive["sidecar"].is_disjoint(&placement.exclusive["app"]));
}

#[test]
fn a_pool_that_would_be_empty_makes_the_pod_wait() {
    let reason = Host::new(parts(1, 8, 1)).refuse("a", with_pool(4, 0), State::Waiting);
    assert!(reason.starts_with("the pod pool would be empty"), "{reason}");
}

#[test]
fn absurd_demands_wait() {
    let mut host = Host::new(parts(2, 4, 2));
    let reason = host.refuse("a", containers(&[("a", u32::MAX), ("b", u32::MAX)]), State::Waiting);
    assert!(reason.contains("this machine has 15"), "{reason}");
    host.refuse("b", whole_cores(containers(&[("a", u32::MAX), ("b", 1)])), State::Waiting);
    host.refuse("c", Demand { budget: Some(2), ..app(4) }, State::Waiting);
    host.refuse("d", Demand { hugepages: [(0, u64::MAX)].into(), ..app(1) }, State::Waiting);
    host.refuse("e", Demand { memory_bytes: u64::MAX, bind_memory: true, ..app(1) }, State::Waiting);
}

#[test]
fn room_goes_to_short_pods_then_by_priority_then_to_the_longest_wait() {
    let mut host = Host::new(parts(1, 6, 1));
    let fillers = ["f1", "f2", "f3", "f4"];
    for key in fillers.into_iter().chain(["short"]) {
        host.place(key, app(1));
    }
    for (key, count, priority, since) in [("late", 1, 0, 2), ("old", 1, 0, 1), ("urgent", 1, 9, 3), ("short", 2, -5, 4)]
    {
        host.0.request(key, app(count), Rank { priority, since });
    }
    assert_eq!(fillers.map(|key| host.release(key)).concat(), ["short", "urgent", "old", "late"]);
}

#[test]
fn a_pod_that_cannot_fit_does_not_hold_up_the_queue() {
    let mut host = Host::new(parts(1, 4, 1));
    host.place("filler", app(3));
    host.0.request("large", app(6), Rank { priority: 9, since: 0 });
    host.refuse("small", app(2), State::Waiting);
    assert_eq!(host.release("filler"), ["small"]);
}

#[test]
fn reserved_cpus_come_core_by_core_from_the_lowest() {
    let machine = Description::synthetic("pack:1 [numa] core:4 pu:2(indexes=2*4:1*2)").unwrap().machine;
    assert_eq!(
        [0, 2, 3].map(|count| reserved_cpus(&machine, None, count, None)),
        [cpus("0"), cpus("0,4"), cpus("0-1,4")]
    );
    assert_eq!(reserved_cpus(&machine.with_isolated(cpus("0,4")), None, 1, None), cpus("1"));
}

#[test]
fn usage_accounts_for_every_cpu_and_byte() {
    let mut host = Host::new(parts(2, 8, 1));
    host.place("a", Demand { memory_bytes: 6 * GIB, ..with_pool(3, 1) });
    host.place("b", Demand { memory_bytes: 4 * GIB, ..app(6) });
    let node = &host.0.usage()[0];
    let sets = [&node.reserved, &node.exclusive, &node.pod_pool, &node.free].map(ToString::to_string);
    assert_eq!(sets, ["0", "1-3", "4", "5-7"]);
    assert_eq!((node.memory.capacity_bytes, node.memory.planned_bytes), (16 * GIB, 6 * GIB));
    let largest = host.0.largest_fit();
    assert_eq!((largest.cpus, largest.memory_bytes), (3, 12 * GIB));
}
