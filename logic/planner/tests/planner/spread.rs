//! Equal parts of NUMA nodes: on arrival, through resizes and restarts, and against brute force.

use std::sync::Arc;

use fastrand::Rng;
use numapod_planner::{Allocator, Demand, Found, Spread, State};
use numapod_topology::{CpuSet, Machine};

use crate::random::{self, seeds};
use crate::support::*;

fn even(demand: Demand) -> Demand {
    Demand { spread: Spread::Even, ..demand }
}

fn all(demand: Demand) -> Demand {
    Demand { spread: Spread::All, ..demand }
}

fn by_node(host: &Host, cpus: &CpuSet) -> Vec<usize> {
    host.0.machine().nodes().iter().map(|node| node.cpus.intersection_len(cpus)).collect()
}

#[track_caller]
fn place(host: &mut Host, demand: Demand) -> Vec<usize> {
    let cpus = host.place("a", demand).cpus;
    by_node(host, &cpus)
}

#[test]
fn even_takes_the_fewest_nodes_in_equal_parts() {
    for (count, expected) in [(6, [6, 0, 0]), (10, [5, 5, 0]), (16, [0, 8, 8]), (17, [5, 6, 6])] {
        assert_eq!(place(&mut Host::new(parts(3, 8, 1)), even(app(count))), expected);
    }
}

#[test]
fn all_takes_every_node_that_has_cpus() {
    let mut machine = parts(4, 4, 1);
    machine.cores.truncate(12);
    let mut host = Host::new(machine);
    assert_eq!(place(&mut host, all(app(7))), [2, 3, 2, 0]);
    assert_eq!(host.claim("a").reason.to_string(), "7 CPUs on NUMA nodes 0-2: spread all: equal parts of every node");
}

#[test]
fn parts_are_whole_cores_where_the_count_allows() {
    let mut host = Host::new(parts(2, 4, 2));
    let cpus = host.place("a", even(app(10))).cpus;
    assert_eq!(cpus, self::cpus("2-5,8-13"));
    assert_eq!(place(&mut Host::new(parts(4, 4, 2)), all(app(4))), [1; 4], "a node is worth splitting a core for");
    assert_eq!(place(&mut Host::new(parts(4, 4, 2)), whole_cores(all(app(4)))), [0, 2, 2, 0]);
}

#[test]
fn each_container_and_the_pod_set_are_even() {
    let mut host = Host::new(parts(2, 8, 1));
    let placement = host.place("a", even(Demand { budget: Some(12), ..containers(&[("x", 7), ("y", 4)]) }));
    let sets = [&placement.exclusive["x"], &placement.exclusive["y"], &placement.cpus];
    assert_eq!(sets.map(|cpus| by_node(&host, cpus)), [[3, 4], [2, 2], [6, 6]]);
}

#[test]
fn parts_stay_equal_through_resizes_and_nothing_moves() {
    let mut host = Host::new(parts(2, 8, 1));
    let first = host.place("a", even(app(4))).cpus;
    let mut last = first.clone();
    for (count, expected) in [(10, [5, 5]), (13, [6, 7]), (8, [4, 4]), (4, [4, 0])] {
        let cpus = host.place("a", even(app(count))).cpus;
        assert_eq!(by_node(&host, &cpus), expected);
        assert!(cpus.is_subset(&last) || last.is_subset(&cpus), "{last} to {cpus}");
        assert!(host.claim("a").reason.to_string().contains("; spread even: in equal parts"));
        host.0.settle("a");
        last = cpus;
    }
    assert_eq!(last, first);
}

#[test]
fn a_pod_is_short_rather_than_uneven_or_moved() {
    let mut host = Host::new(parts(2, 8, 1));
    let before = host.place("a", even(app(7))).cpus;
    assert_eq!(
        host.refuse("a", even(app(10)), State::Short),
        "has 7 of 10 CPUs: spread even: container app cannot have 10 CPUs in equal parts and keep the 7 that it has \
         on one node (node 0: 0 free CPUs, node 1: 8 free CPUs); free more, change the count, re-create the pod, or \
         set numapod.io/spread to off"
    );
    assert_eq!(host.cpus("a"), before);
    assert_eq!(place(&mut host, even(app(13))), [7, 6]);
}

#[test]
fn a_pod_waits_for_its_part_of_a_full_node() {
    let mut host = Host::new(parts(2, 8, 1));
    host.occupy("x", "1-6");
    let reason = host.refuse("a", all(app(4)), State::Waiting);
    assert!(reason.starts_with("spread all: container app cannot have 4 CPUs in equal parts on every"), "{reason}");
    assert_eq!(host.release("x"), ["a"]);
}

#[test]
fn spread_with_single_node_is_an_error() {
    let reason = Host::new(parts(2, 8, 1)).refuse("a", single_node(even(app(2))), State::Waiting);
    assert!(reason.starts_with("spread cannot go with single-node"), "{reason}");
}

#[test]
fn adoption_keeps_equal_parts_also_of_a_stopped_container() {
    let demand = even(with_pool(9, 2));
    let placement = Host::new(parts(3, 8, 1)).place("a", demand.clone());
    let stopped = Found { cpus: placement.cpus.clone(), pool: placement.pool(), ..Found::default() };
    for found in [found(&placement), stopped] {
        let claim = Host::new(parts(3, 8, 1)).adopt("a", demand.clone(), found);
        assert_eq!((claim.state, claim.placement.unwrap().exclusive), (State::Placed, placement.exclusive.clone()));
    }
}

#[test]
fn a_running_pod_that_is_told_to_spread_keeps_all_that_equal_parts_allow() {
    let mut host = Host::new(parts(2, 8, 1));
    let before = host.place("a", app(6)).cpus;
    let after = host.place("a", all(app(6))).cpus;
    assert_eq!((by_node(&host, &after), after.intersection_len(&before)), (vec![3, 3], 3));
}

#[test]
fn even_goes_to_nodes_with_room_for_the_memory() {
    let mut host = Host::new(parts(3, 8, 1));
    host.place("x", Demand { memory_bytes: 15 * GIB, ..app(1) });
    assert_eq!(place(&mut host, even(Demand { memory_bytes: 20 * GIB, ..app(4) })), [0, 2, 2]);
}

/// The fewest nodes of any set of `count` CPUs that holds `own`, lies within it and `free`, and is even.
fn fewest_nodes(allocator: &Allocator, demand: &Demand, own: &CpuSet, free: &CpuSet) -> Option<usize> {
    let (machine, free) = (allocator.machine(), Vec::from_iter(free));
    let masks = (0_u32..1 << free.len()).filter(|mask| mask.count_ones() + own.count() == demand.cpus());
    let sets =
        masks.map(|mask| own | &(0..free.len()).filter(|bit| mask >> bit & 1 == 1).map(|bit| free[bit]).collect());
    let is_whole = |cpus: &CpuSet| cpus.iter().all(|cpu| machine.core_of(cpu).unwrap().cpus.is_subset(cpus));
    let valid = sets.filter(|cpus| (!demand.whole_cores || is_whole(cpus)) && is_even(allocator, demand, cpus, true));
    valid.map(|cpus| machine.nodes_of(&cpus).len()).min()
}

#[test]
fn a_container_lacks_cpus_only_if_no_equal_parts_exist_and_spans_the_fewest_nodes() {
    let (mut refused, mut spanned) = (0, 0);
    for seed in seeds(400) {
        let rng = &mut Rng::with_seed(seed);
        let (nodes, cores, threads) = [(4, 4, 1), (3, 3, 2), (4, 2, 2), (2, 2, 4)][rng.usize(..4)];
        let machine = Arc::new(Machine::new(parts(nodes, cores, threads)).unwrap());
        let usable: CpuSet = rng.choose_multiple(machine.online().iter().skip(1), 12).into_iter().collect();
        let mut host = Host(Allocator::new(machine.clone(), machine.online() - &usable));
        let spread = if random::one_in(rng, 3) { Spread::All } else { Spread::Even };
        let (whole_cores, mut count) = (random::one_in(rng, 4), 0);
        for _ in 0..3 {
            count += rng.u32(1..=5).next_multiple_of(if whole_cores { threads } else { 1 });
            let demand = Demand { spread, whole_cores, ..app(count) };
            let own = host.0.claim("a").map(|claim| claim.held()).unwrap_or_default();
            let fewest = fewest_nodes(&host.0, &demand, &own, &host.0.free());
            let claim = host.request("a", demand);
            assert_eq!(claim.state == State::Placed, fewest.is_some(), "seed {seed}: {claim:?}");
            assert!(own.is_subset(&claim.held()), "seed {seed}");
            if let Some(fewest) = fewest.filter(|_| spread == Spread::Even) {
                assert_eq!(machine.nodes_of(&claim.held()).len(), fewest, "seed {seed}: {claim:?}");
                spanned += usize::from(fewest > 1);
            }
            refused += usize::from(fewest.is_none());
        }
    }
    assert!(refused > 100 && spanned > 100, "the cases are too easy: {refused} refused, {spanned} spanned");
}

#[test]
fn absurd_counts_wait() {
    let mut host = Host::new(parts(2, 4, 2));
    for demand in [app(u32::MAX), with_pool(1, u32::MAX - 1), whole_cores(containers(&[("x", u32::MAX), ("y", 2)]))] {
        for demand in [even(demand.clone()), all(demand)] {
            let reason = host.refuse("a", demand, State::Waiting);
            assert!(reason.contains("this machine has 15"), "{reason}");
        }
    }
}

#[test]
fn all_leaves_no_full_node_out_of_a_pod_that_has_enough_for_each() {
    let mut host = Host::new(parts(4, 2, 2));
    host.occupy("x", "4-11");
    host.refuse("a", all(app(4)), State::Waiting);
    assert_eq!(host.release("x"), ["a"]);
    assert_eq!(by_node(&host, &host.cpus("a")), [1; 4]);
}

#[test]
fn even_keeps_a_part_beside_its_device_rather_than_go_to_one_other_node() {
    let mut host = Host::new(parts(2, 8, 1));
    host.occupy("x", "1-5");
    assert_eq!(place(&mut host, even(Demand { device_nodes: nodes("0"), ..app(4) })), [2, 2]);
    assert!(host.claim("a").reason.to_string().ends_with("could not hold it; spread even: in equal parts"));
}
