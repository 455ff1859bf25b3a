//! Taking over running pods, and following hotplug and changes of the reserved CPUs.

use std::sync::Arc;

use numapod_planner::{Demand, Found, State};

use crate::support::*;

fn seen(set: &str, exclusive: &[(&str, &str)], pool: &str) -> Found {
    let exclusive = exclusive.iter().map(|&(name, list)| (name.into(), cpus(list))).collect();
    Found { cpus: cpus(set), exclusive, pool: cpus(pool), ..Found::default() }
}

#[test]
fn a_newly_reserved_cpu_is_swapped_only_after_every_pod_is_adopted() {
    let mut host = Host::reserving(parts(2, 8, 1), "0-1");
    let claim = host.adopt("a", app(3), seen("1-3", &[("app", "1-3")], ""));
    assert_eq!((claim.state, claim.held()), (State::Short, cpus("2-3")));
    host.occupy("b", "4-5");
    assert_eq!(host.0.retry(), ["a"]);
    assert_eq!((host.cpus("a"), host.cpus("b")), (cpus("2-3,6"), cpus("4-5")));
}

#[test]
fn a_stopped_containers_cpus_are_what_is_left_of_the_set() {
    let claim = Host::new(parts(1, 8, 1)).adopt("a", with_pool(3, 1), seen("2-5", &[], "2"));
    assert_eq!(claim.placement.unwrap().exclusive["app"], cpus("3-5"));
}

#[test]
fn a_container_that_restarted_on_the_whole_set_takes_nothing_from_the_others() {
    let demand = Demand { budget: Some(5), needs_pool: true, ..containers(&[("x", 2), ("y", 2)]) };
    let claim = Host::new(parts(1, 8, 1)).adopt("a", demand, seen("1-5", &[("x", "1-5"), ("y", "2-3")], "1"));
    assert_eq!(claim.placement.unwrap().exclusive["x"], cpus("4-5"));
}

#[test]
fn a_cpu_seen_twice_stays_with_the_first_pod_unless_it_is_surplus_there() {
    let mut host = Host::new(parts(1, 8, 1));
    assert_eq!(host.adopt("a", app(2), seen("1-4", &[("app", "1-2")], "")).draining, cpus("3-4"));
    assert_eq!(host.adopt("b", app(2), seen("2-3", &[("app", "2-3")], "")).held(), cpus("3"));
    assert_eq!(host.claim("a").held(), cpus("1-2,4"));
}

#[test]
fn the_order_of_adoption_does_not_widen_bound_memory() {
    let mut host = Host::new(parts(2, 8, 1));
    host.0.set_free_memory(kernel_has(&[(0, 0), (16, 0)]));
    let bound = Demand { bind_memory: true, memory_bytes: 12 * GIB, ..app(1) };
    host.adopt("wide", bound.clone(), Found { mems: nodes("0-1"), ..seen("1", &[], "") });
    let claim = host.adopt("narrow", bound, Found { mems: nodes("0"), ..seen("2", &[], "") });
    assert_eq!(claim.placement.unwrap().mems, nodes("0"));
}

#[test]
fn with_no_reserved_cpu_adoption_moves_nobody() {
    let mut host = Host::reserving(parts(1, 4, 1), "");
    host.occupy("a", "0-1");
    host.occupy("b", "2");
    assert_eq!(host.0.node_pool(), cpus("3"));
}

#[test]
fn only_the_pod_on_an_offline_cpu_changes_and_only_by_that_cpu() {
    let mut host = Host::new(parts(1, 8, 1));
    let machine = host.0.machine().clone();
    host.occupy("a", "1-3");
    host.occupy("b", "4-5");
    assert_eq!(host.0.reconfigure(Arc::new(machine.without(&cpus("2"))), cpus("0")), ["a"]);
    assert_eq!(host.cpus("a"), cpus("1,3,6"));
    assert_eq!(host.0.reconfigure(machine.clone(), cpus("0")), [""; 0]);
    assert_eq!(host.0.reconfigure(machine, cpus("0,5")), ["b"]);
    assert_eq!(host.cpus("b"), cpus("2,4"));
}

#[test]
fn a_whole_cores_pod_gets_its_sibling_back() {
    let mut host = Host::new(parts(1, 8, 2));
    let machine = host.0.machine().clone();
    host.adopt("a", whole_cores(app(4)), seen("12-15", &[("app", "12-15")], ""));
    host.0.reconfigure(Arc::new(machine.without(&cpus("15"))), cpus("0"));
    assert_eq!((host.claim("a").state, host.cpus("a")), (State::Short, cpus("12-14")));
    host.0.reconfigure(machine, cpus("0"));
    assert_eq!(host.cpus("a"), cpus("12-15"));
}

#[test]
fn the_node_pool_survives_its_reserved_cpu_going_offline() {
    let mut host = Host::new(parts(1, 4, 1));
    host.occupy("a", "1-3");
    host.0.reconfigure(Arc::new(host.0.machine().without(&cpus("0"))), cpus("0"));
    assert_eq!((host.0.node_pool(), host.cpus("a")), (cpus("1"), cpus("2-3")));
}
