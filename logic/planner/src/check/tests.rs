//! The checker finds each kind of fault. The tests of the allocator show that it accepts what is valid.

use numapod_topology::{Description, Parts};

use super::*;
use crate::choices::CoreKind;
use crate::placement::Charge;

const GIB: u64 = 1 << 30;

fn cpus(list: &str) -> CpuSet {
    list.parse().unwrap()
}

fn nodes(list: &str) -> NodeSet {
    list.parse().unwrap()
}

fn app(count: u32) -> Demand {
    Demand { exclusive: vec![("app".into(), count)], ..Demand::default() }
}

fn with_pool(count: u32, pool: u32) -> Demand {
    Demand { budget: Some(count + pool), needs_pool: true, ..app(count) }
}

fn on(list: &str) -> Placement {
    let (exclusive, given) = ([("app".into(), cpus(list))].into(), [("app".into(), vec![cpus(list)])].into());
    Placement { cpus: cpus(list), exclusive, given, mems: nodes("0"), memory: Vec::new() }
}

fn in_batches(container: &str, batches: &[&str]) -> Placement {
    Placement { given: [(container.into(), batches.iter().copied().map(cpus).collect())].into(), ..on("2-3") }
}

fn charged(node: u32, gib: u64) -> Placement {
    Placement { memory: vec![Charge { node: NodeId(node), page: Page::Ordinary, bytes: gib * GIB }], ..on("2") }
}

/// CPUs 12-13 are a slow core.
fn machine() -> Machine {
    let plain = Description::synthetic("pack:2 [numa(memory=16GiB)] core:4 pu:2").unwrap().machine;
    let mut cores = plain.cores().to_vec();
    cores[6].kind = 1;
    Machine::new(Parts { nodes: plain.nodes().to_vec(), cores, isolated: cpus("15"), ..Parts::default() }).unwrap()
}

fn faults(reserved: &str, pods: &[(State, Demand, Placement)]) -> String {
    let machine = machine();
    let draining = &CpuSet::new();
    let entries: Vec<Entry> = (["a", "b"].into_iter().zip(pods))
        .map(|(key, (state, demand, placement))| Entry {
            key,
            demand,
            state: *state,
            placement: Some(placement),
            draining,
        })
        .collect();
    let violations = check_placements(&machine, &cpus(reserved), &entries);
    violations.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

#[test]
fn each_broken_rule_of_one_pod_is_named() {
    let sized = |gib| Demand { memory_bytes: gib * GIB, ..app(1) };
    let cases = [
        (app(1), on("0"), "a: CPUs 0 are reserved"),
        (app(1), on("16"), "a: CPUs 16 are not online"),
        (app(3), on("2-3"), "container app has 2 CPUs for a demand of 3"),
        (app(1), on("2-3"), "the pod set has 2 CPUs for a demand of 1"),
        (app(2), Placement { cpus: cpus("3-4"), ..on("2-3") }, "outside the pod set"),
        (app(2), in_batches("app", &["2"]), "batches of container app"),
        (app(2), in_batches("app", &["2", "4"]), "batches of container app"),
        (app(2), in_batches("app", &["2", "2-3"]), "batches of container app"),
        (app(2), in_batches("app", &["2-3", ""]), "batches of container app"),
        (app(2), in_batches("gone", &["2-3"]), "batches of container gone"),
        (with_pool(2, 0), on("2-3"), "the pod pool is needed and empty"),
        (app(2), on("14-15"), "isolated CPUs 15"),
        (with_pool(1, 1), Placement { cpus: cpus("14-15"), ..on("14") }, "isolated CPUs 15"),
        (Demand { whole_cores: true, ..app(2) }, on("3-4"), "part of a core"),
        (Demand { single_node: true, ..app(2) }, on("7-8"), "not within one NUMA node"),
        (Demand { isolated_cpus: IsolatedCpus::Never, ..app(1) }, on("15"), "CPUs 15 are isolated, despite"),
        (Demand { isolated_cpus: IsolatedCpus::Only, ..app(2) }, on("14-15"), "exclusive CPUs 14 are not isolated"),
        (Demand { core_kind: CoreKind::Fastest, ..app(2) }, on("11-12"), "CPUs 12 are not on performance cores"),
        (Demand { spread: Spread::Even, ..app(5) }, on("4-8"), "CPUs 4-8 are not in equal parts"),
        (Demand { spread: Spread::All, ..app(3) }, on("2-4"), "CPUs 2-4 are not in equal parts"),
        (Demand { spread: Spread::All, ..with_pool(1, 3) }, Placement { cpus: cpus("2-5"), ..on("2") }, "CPUs 3-5 are"),
        (Demand { spread: Spread::Even, single_node: true, ..app(1) }, on("2"), "both spread and single-node"),
        (app(1), Placement { mems: nodes("5"), ..on("2") }, "memory nodes 5 do not exist"),
        (Demand { memory_nodes: nodes("1"), ..app(1) }, on("2"), "which the kubelet chose"),
        (sized(1), charged(1, 1), "outside its memory nodes"),
        (sized(1), charged(0, 2), "than it asks for"),
        (sized(17), charged(0, 17), "node: node 0 has 18253611008 bytes"),
    ];
    for (demand, placement, expected) in cases {
        let found = faults("0", &[(State::Placed, demand, placement)]);
        assert!(found.contains(expected), "expected {expected:?} in {found:?}");
    }
}

#[test]
fn overlap_a_false_state_and_an_empty_node_pool_are_named() {
    let pods = [(State::Placed, app(2), on("2-3")), (State::Placed, app(2), on("3-4"))];
    assert_eq!(faults("0", &pods), "b: CPUs 3 are also held by a");
    assert_eq!(faults("0", &[(State::Short, app(2), on("2-3"))]), "a: it is Short, which its CPUs do not bear out");
    assert_eq!(faults("", &[(State::Placed, app(15), on("0-14"))]), "node: the node pool is empty");
}

#[test]
fn a_reserved_cpu_in_the_node_pool_is_named_under_strict_reservation() {
    let fault = |barred, pool| check_node_pool(&machine(), &cpus(barred), &cpus("0-3"), cpus(pool));
    assert_eq!(fault("0", "0-3"), Some(Fault::ReservedInNodePool(cpus("0"))));
    assert_eq!(fault("", "1-3"), Some(Fault::WrongNodePool(cpus("1-3"))));
    assert_eq!(fault("0", "1-3"), None);
}
