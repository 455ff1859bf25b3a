//! The order of choice, rule by rule, and the reason that each gives.

use numapod_planner::{Allocator, Demand, State};
use numapod_topology::{Core, Description, Parts};

use crate::support::*;

#[test]
fn the_tightest_node_wins_and_the_details_say_why_the_others_lost() {
    let mut host = Host::new(parts(4, 8, 1));
    host.occupy("x", "8-13");
    host.occupy("y", "16-19");
    assert_eq!(host.place("a", app(3)).cpus, cpus("20-22"));
    let reason = host.claim("a").reason;
    assert_eq!(reason.to_string(), "3 CPUs on NUMA node 2: the tightest fit");
    let details = [
        "node 0: 7 free CPUs, but is a looser fit",
        "node 1: 2 free CPUs, of 3 needed",
        "node 2: chosen, with 4 free CPUs",
        "node 3: 8 free CPUs, but is a looser fit",
    ];
    assert_eq!(reason.details(), details);

    host.release("x");
    host.place("b", app(5));
    host.place("a", Demand { memory_bytes: GIB, ..app(3) });
    assert_eq!(host.claim("a").reason, reason, "the reason lasts as long as the CPUs");
}

#[test]
fn whole_cores_come_before_l3_groups_and_the_tightest_fit() {
    let mut host = Host::new(Parts { l3_groups: ["0-7", "8-11", "12-15"].map(cpus).into(), ..parts(2, 4, 2) });
    host.occupy("x", "2,4,6,8-9,12-13");
    assert_eq!(host.place("a", app(4)).cpus, cpus("10-11,14-15"));
    assert!(host.claim("a").reason.to_string().ends_with("the most whole cores"));
}

#[test]
fn fewer_l3_groups_come_before_the_tightest_fit() {
    let mut host = Host::new(Parts { l3_groups: ["0-3", "4-7", "8-15"].map(cpus).into(), ..parts(2, 8, 1) });
    assert_eq!(host.place("a", app(5)).cpus, cpus("8-12"));
    assert!(host.claim("a").reason.to_string().ends_with("the fewest L3 groups"));
}

#[test]
fn a_pod_that_spans_takes_the_nodes_nearest_together() {
    let mut host = Host::new(in_a_line(parts(5, 4, 1)));
    host.occupy("x", "4-7");
    host.occupy("y", "16-19");
    assert_eq!(host.place("a", app(7)).mems, nodes("2-3"));
}

#[test]
fn sockets_decide_where_distances_are_missing() {
    let machine = Description::synthetic("pack:2 group:2 [numa(memory=16GiB)] core:4 pu:1").unwrap().machine;
    let mut host = Host(Allocator::new(machine.into(), cpus("0")));
    host.place("small", app(2));
    assert_eq!(host.place("wide", app(8)).cpus, cpus("8-15"));
}

#[test]
fn sockets_decide_where_distances_tie_and_nowhere_else() {
    let sockets = ["0,3", "1-2"].map(nodes).to_vec();
    let mut tied = Host::reserving(Parts { sockets: sockets.clone(), ..in_a_line(parts(4, 4, 1)) }, "15");
    assert_eq!(tied.place("a", app(8)).mems, nodes("1-2"));

    let mut nearer = Host::reserving(Parts { sockets: sockets.clone(), ..in_a_line(parts(4, 4, 1)) }, "8");
    assert_eq!(nearer.place("a", app(8)).mems, nodes("0-1"));

    let mut growing = Host::new(Parts { sockets, ..parts(4, 4, 1) });
    growing.place("a", app(3));
    assert_eq!(growing.place("a", app(5)).mems, nodes("0,3"));
}

#[test]
fn on_64_nodes_a_large_pod_still_gets_the_fewest_and_neighbours() {
    let mut host = Host::new(in_a_line(parts(64, 4, 1)));
    for node in (0..64).filter(|node| node % 3 == 0 && !(40..48).contains(node)) {
        host.occupy(&format!("x{node}"), &(node * 4 + 1).to_string());
    }
    assert_eq!(host.place("a", app(32)).mems, nodes("40-47"));
}

fn hybrid() -> Parts {
    let mut machine = parts(1, 8, 2);
    machine.cores.truncate(4);
    machine.cores.extend((8..16).map(|cpu| Core { cpus: cpus(&cpu.to_string()), kind: 1, ..Core::default() }));
    machine
}

#[test]
fn a_hybrid_machine_gives_one_kind_of_core_fastest_first() {
    let mut host = Host::new(hybrid());
    assert_eq!(host.place("fast", app(4)).cpus, cpus("2-5"));
    assert_eq!(host.place("slow", app(4)).cpus, cpus("8-11"));
    assert_eq!(host.place("mixed", app(6)).cpus, cpus("6-7,12-15"));
}

#[test]
fn a_primary_shares_no_core_with_its_pool_where_the_counts_allow() {
    for (count, pool) in [(2, 1), (2, 2), (3, 2), (1, 2), (4, 3)] {
        let placement = Host::new(parts(1, 8, 2)).place("a", with_pool(count, pool));
        let shares = |cpu: numapod_topology::CpuId| placement.exclusive["app"].contains((cpu.0 ^ 1).into());
        assert!(!placement.pool().iter().any(shares), "{placement:?}");
    }
}

#[test]
fn whole_cores_never_rounds_up() {
    let mut host = Host::new(parts(1, 4, 2));
    let reason = host.refuse("a", whole_cores(app(3)), State::Waiting);
    assert!(reason.starts_with("whole-cores: container app asks for 3 CPUs"), "{reason}");
    host.occupy("x", "2,4");
    let reason = host.refuse("b", whole_cores(app(4)), State::Waiting);
    assert!(reason.contains("exactly 4 CPUs in free whole cores, which hold 2"), "{reason}");
}

#[test]
fn whole_cores_are_dealt_exactly_from_mixed_widths() {
    // Offline siblings leave cores of 4, 3, 3 and 2 threads. The widest would strand a container of 6 and 3.
    let mut machine = parts(1, 5, 4);
    for core in &mut machine.cores {
        core.cpus -= &cpus("11,15,18-19");
    }
    let placement =
        Host::reserving(machine, "0-3").place("a", whole_cores(containers(&[("a", 6), ("b", 4), ("c", 2)])));
    assert_eq!(placement.exclusive["a"], cpus("8-10,12-14"));
}

#[test]
fn isolated_cpus_go_only_to_one_cpu_containers() {
    let mut host = Host::new(Parts { isolated: cpus("4-7"), ..parts(1, 8, 1) });
    assert_eq!(host.0.node_pool(), cpus("0-3"));
    host.refuse("wide", app(4), State::Waiting);
    let placement = host.place("a", with_pool(1, 1));
    assert_eq!((&placement.exclusive["app"], placement.pool()), (&cpus("4"), cpus("1")));
    let reason = host.refuse("a", with_pool(2, 1), State::Short);
    assert!(reason.contains("container app is on an isolated CPU"), "{reason}");
}

#[test]
fn cpus_in_no_node_are_the_last_resort() {
    let mut machine = parts(1, 8, 1);
    machine.nodes[0].cpus = cpus("0-4");
    let mut host = Host::new(machine);
    assert_eq!(host.place("a", app(3)).cpus, cpus("1-3"));
    host.refuse("b", single_node(app(2)), State::Waiting);
    let placement = host.place("c", Demand { memory_bytes: GIB, ..app(3) });
    assert_eq!((placement.cpus, placement.mems), (cpus("5-7"), nodes("0")));
}

#[test]
fn a_full_device_node_is_used_up_and_then_the_nearest() {
    let mut host = Host::new(in_a_line(parts(4, 4, 1)));
    host.occupy("x", "12-13");
    let demand = Demand { device_nodes: nodes("3"), ..app(3) };
    let reason = host.refuse("strict", single_node(demand.clone()), State::Waiting);
    assert!(reason.contains("node 2: 4 free CPUs but away from its devices"), "{reason}");
    assert_eq!(host.place("a", demand).cpus, cpus("8,14-15"));
}

#[test]
fn a_running_pod_gets_cpus_near_its_pages() {
    let mut host = Host::new(parts(3, 4, 1));
    assert_eq!(host.place("a", Demand { near: nodes("2"), ..app(2) }).cpus, cpus("8-9"));
}
