//! Memory and hugepages: where they are planned, and when they make a pod wait.

use numapod_planner::{Demand, Page, State};
use numapod_topology::{MemoryKind, NodeId, NumaNode, Parts};

use crate::support::*;

fn sized(count: u32, gib: u64) -> Demand {
    Demand { memory_bytes: gib * GIB, ..app(count) }
}

fn bound(count: u32, gib: u64) -> Demand {
    Demand { bind_memory: true, ..sized(count, gib) }
}

fn huge(gib: u64) -> Demand {
    Demand { hugepages: [(HUGE, gib * GIB)].into(), ..app(2) }
}

fn with_hugepages(gib: [u64; 2]) -> Parts {
    let mut machine = parts(2, 8, 1);
    for (node, gib) in machine.nodes.iter_mut().zip(gib) {
        node.hugepages.insert(HUGE, gib * GIB);
    }
    machine
}

#[test]
fn hugepages_that_an_unplaced_pod_uses_are_not_room() {
    let mut by_kernel = Host::new(with_hugepages([4, 4]));
    by_kernel.0.set_free_memory(kernel_has(&[(16, 1), (16, 4)]));
    assert_eq!(by_kernel.place("g", huge(2)).mems, nodes("1"));

    let mut by_plan = Host::new(with_hugepages([4, 4]));
    by_plan.0.set_unplaced_hugepages("burstable", [(HUGE, 3 * GIB)].into());
    assert_eq!(by_plan.place("g", huge(2)).mems, nodes("1"));
    by_plan.refuse("h", huge(4), State::Waiting);
    assert_eq!(by_plan.release("burstable"), ["h"]);
}

#[test]
fn a_node_without_hugepages_has_none() {
    let mut host = Host::new(with_hugepages([4, 0]));
    assert_eq!(host.place("a", huge(3)).mems, nodes("0"));
    let reason = host.refuse("b", huge(2), State::Waiting);
    assert!(reason.starts_with("it needs 2Gi of 2Mi hugepages"), "{reason}");
}

#[test]
fn a_running_pod_is_not_refused_the_hugepages_that_it_uses() {
    let mut host = Host::new(with_hugepages([4, 4]));
    host.0.set_free_memory(kernel_has(&[(16, 0), (16, 0)]));
    assert_eq!(host.place("a", Demand { near: nodes("1"), ..huge(4) }).mems, nodes("1"));
}

#[test]
fn memory_steers_a_pod_and_spans_without_splitting_its_cpus() {
    let mut host = Host::new(parts(2, 8, 1));
    host.place("a", sized(1, 12));
    assert_eq!(host.place("b", sized(2, 8)).mems, nodes("1"));
    let placement = host.place("c", sized(2, 10));
    assert_eq!((host.0.machine().nodes_of(&placement.cpus).len(), placement.mems), (1, nodes("0-1")));
}

#[test]
fn unbound_memory_that_fits_nowhere_delays_only_a_single_node_pod() {
    let mut host = Host::new(parts(2, 8, 1));
    host.refuse("strict", single_node(sized(2, 20)), State::Waiting);
    host.refuse("bound", bound(2, 40), State::Waiting);
    assert_eq!(host.place("a", sized(2, 40)).planned_bytes(Page::Ordinary), 16 * GIB);
    assert!(host.claim("a").reason.to_string().ends_with("24Gi of memory found no room to be planned in"));
}

#[test]
fn bound_memory_waits_for_the_kernel_and_counts_what_was_promised_since() {
    let mut host = Host::new(parts(2, 8, 1));
    host.0.set_free_memory(kernel_has(&[(1, 0), (6, 0)]));
    assert_eq!(host.place("a", bound(2, 4)).mems, nodes("1"));
    host.refuse("b", bound(2, 4), State::Waiting);
    host.place("unbound", sized(2, 4));
    host.0.set_free_memory(kernel_has(&[(5, 0), (2, 0)]));
    assert_eq!(host.0.retry(), ["b"]);
}

#[test]
fn special_memory_is_never_room() {
    let mut machine = parts(2, 4, 1);
    machine.nodes[1].memory_kind = MemoryKind::Hbm;
    machine.nodes.push(NumaNode {
        id: NodeId(9),
        memory_bytes: 99 * GIB,
        memory_kind: MemoryKind::Nvm,
        ..Default::default()
    });
    let mut host = Host::new(machine);
    host.refuse("a", bound(1, 17), State::Waiting);
    let placement = host.place("b", bound(4, 1));
    assert_eq!((placement.cpus, placement.mems), (cpus("4-7"), nodes("0")));
}

#[test]
fn the_kubelets_memory_nodes_are_followed_even_when_they_look_full() {
    let mut host = Host::new(parts(2, 8, 1));
    host.0.set_free_memory(kernel_has(&[(16, 0), (0, 0)]));
    let placement = host.place("a", Demand { memory_nodes: nodes("1"), ..bound(2, 20) });
    assert_eq!((placement.cpus, placement.mems), (cpus("8-9"), nodes("1")));
}

#[test]
fn bound_memory_that_outgrows_its_node_adds_the_nearest_and_never_narrows() {
    let mut host = Host::new(in_a_line(parts(4, 4, 1)));
    let demand = |gib| Demand { near: nodes("3"), ..single_node(bound(2, gib)) };
    let before = host.place("a", demand(8));
    let grown = host.place("a", demand(20));
    assert_eq!((&grown.cpus, &grown.mems), (&before.cpus, &nodes("2-3")));
    assert!(host.claim("a").spills_memory());
    assert_eq!(host.place("a", demand(1)).mems, nodes("2-3"));
    assert_eq!(host.0.usage()[2].memory.planned_bytes, 0);
    assert_eq!(host.place("a", demand(999)).mems, nodes("0-3"), "with no room anywhere it is unconfined, not short");
}

#[test]
fn a_near_miss_is_not_rounded_into_a_fit() {
    let mut machine = parts(2, 8, 1);
    machine.nodes[0].memory_bytes -= 30 << 20;
    let mut host = Host::new(machine);
    host.place("a", sized(2, 16));
    let details = host.0.claim("a").unwrap().reason.details();
    assert!(details[0].ends_with("but 30Mi short of the 16Gi of memory needed"), "{details:?}");
}
