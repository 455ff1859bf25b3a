//! Which CPUs a pod may have: `core-kind`, `isolated-cpus` and strict reservation.

use numapod_planner::{CoreKind, Demand, Found, IsolatedCpus, State};
use numapod_topology::Parts;

use crate::support::*;

fn isolated(isolated_cpus: IsolatedCpus, demand: Demand) -> Demand {
    Demand { isolated_cpus, ..demand }
}

fn strict(reserved: &str) -> Host {
    Host(Host::reserving(parts(1, 6, 1), reserved).0.with_strict_reservation(true))
}

#[test]
fn fastest_waits_for_performance_cores() {
    let mut machine = parts(1, 8, 1);
    machine.cores[4..].iter_mut().for_each(|core| core.kind = 1);
    let (mut host, demand) = (Host::new(machine), Demand { core_kind: CoreKind::Fastest, ..app(2) });
    host.place("x", app(2));
    assert_eq!(
        host.refuse("a", demand, State::Waiting),
        "it needs 2 free CPUs and the machine has 1; free 1 more; core-kind fastest: only performance cores count"
    );
    assert_eq!(host.release("x"), ["a"]);
    assert_eq!(host.cpus("a"), cpus("1-2"));
    assert!(host.claim("a").reason.to_string().ends_with("; core-kind fastest: on performance cores"));
}

#[test]
fn only_gives_isolated_cpus_to_a_container_of_any_size_and_none_to_the_pool() {
    let mut host = Host::new(Parts { isolated: cpus("4-7"), ..parts(1, 8, 1) });
    let only = |count| isolated(IsolatedCpus::Only, with_pool(count, 1));
    for (count, expected) in [(1, "4"), (3, "4-6"), (2, "4-5")] {
        let placement = host.place("a", only(count));
        assert_eq!((&placement.exclusive["app"], placement.pool()), (&cpus(expected), cpus("1")));
    }
    assert!(host.claim("a").reason.to_string().contains("isolated-cpus only"));
    let reason = host.refuse("b", only(2), State::Waiting);
    assert!(reason.starts_with("it needs 2 free CPUs and the machine has 1; free 1 more; isolated-cpus"), "{reason}");
    let reason = host.refuse("c", only(5), State::Waiting);
    assert!(reason.starts_with("isolated-cpus only: it needs 5 CPUs, and this machine has 4 that are"), "{reason}");
}

#[test]
fn never_leaves_isolated_cpus_alone_so_that_the_container_can_grow() {
    let mut host = Host::new(Parts { isolated: cpus("3-7"), ..parts(1, 8, 1) });
    assert_eq!(host.place("a", isolated(IsolatedCpus::Never, app(1))).cpus, cpus("1"));
    assert_eq!(host.place("a", isolated(IsolatedCpus::Never, app(2))).cpus, cpus("1-2"));
    let reason = host.refuse("b", isolated(IsolatedCpus::Never, app(1)), State::Waiting);
    assert!(reason.ends_with("isolated-cpus never: isolated CPUs do not count"), "{reason}");
}

#[test]
fn strict_reservation_keeps_one_other_cpu_in_the_node_pool() {
    let mut host = strict("0-1");
    assert_eq!(host.0.node_pool(), cpus("2-5"));
    assert_eq!(host.place("a", app(3)).cpus, cpus("3-5"));
    host.refuse("b", app(1), State::Waiting);
    assert_eq!(host.0.node_pool(), cpus("2"));
    let reason = host.refuse("c", app(4), State::Waiting);
    assert!(reason.contains("this machine has 3") && reason.contains("strictReservation"), "{reason}");
}

#[test]
fn strict_reservation_moves_no_running_pod_while_a_cpu_is_free() {
    let mut host = strict("0");
    host.occupy("a", "1-2");
    host.occupy("b", "3-4");
    assert_eq!((host.cpus("a"), host.cpus("b"), host.0.node_pool()), (cpus("1-2"), cpus("3-4"), cpus("5")));
    let last = host.adopt("c", app(1), Found { cpus: cpus("5"), ..Found::default() });
    assert_eq!((last.state, host.0.node_pool()), (State::Waiting, cpus("5")));
}
