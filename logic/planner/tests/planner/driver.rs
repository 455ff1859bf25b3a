//! The order in which changes are applied, the reserved CPUs and the node pool.

use numapod_planner::{Allocator, Change, Rank, State, reserved_cpus};
use numapod_topology::Machine;

use crate::support::*;

fn asks(key: &str, count: u32, priority: i32, since: u64) -> Change {
    Change { key: key.into(), demand: Some(app(count)), rank: Rank { priority, since } }
}

fn leaves(key: &str) -> Change {
    Change { key: key.into(), demand: None, rank: Rank::default() }
}

#[test]
fn room_goes_to_resizes_then_to_the_owed_then_to_arrivals_by_priority_and_age() {
    let order = ["resized", "owed", "urgent", "old", "late"];
    for room in 1..=4 {
        let mut host = Host::new(parts(1, 2 + room, 1));
        host.place("resized", app(1));
        host.place("filler", app(room));
        host.refuse("owed", app(1), State::Waiting);
        let arrivals = [asks("late", 1, 0, 2), asks("old", 1, 0, 1), asks("urgent", 1, 9, 3)];
        let changes = arrivals.into_iter().chain([asks("resized", 2, 0, 9), leaves("filler")]);
        let moved = host.0.apply(changes.collect(), |_, _| true);
        assert_eq!(moved, if room > 1 { vec!["owed"] } else { vec![] });
        let placed: Vec<_> = order.into_iter().filter(|key| host.claim(key).state == State::Placed).collect();
        assert_eq!(placed, order[..room as usize]);
    }
}

#[test]
fn draining_cpus_serve_another_pod_only_once_their_own_has_left_them() {
    let mut host = Host::new(parts(1, 5, 1));
    host.place("a", app(4));
    assert_eq!(host.0.apply(vec![asks("a", 2, 0, 0), asks("b", 2, 0, 0)], |_, _| false), [""; 0]);
    assert_eq!(host.claim("b").state, State::Waiting);
    assert_eq!(host.0.apply(Vec::new(), |key, claim| key == "a" && claim.draining.len() == 2), ["b"]);
    assert_eq!(host.0.apply(Vec::new(), |key, _| panic!("{key} has nothing draining")), [""; 0]);
}

#[test]
fn the_last_change_to_a_key_counts() {
    let mut host = Host::new(parts(1, 8, 1));
    host.0.apply(vec![asks("a", 1, 0, 0), leaves("a"), leaves("b"), asks("b", 2, 0, 0)], |_, _| true);
    assert_eq!((host.0.claim("a"), host.cpus("b").len()), (None, 2));
}

#[test]
fn reserved_cpus_are_the_named_ones_then_the_last_choice_then_the_lowest() {
    let machine = Machine::new(parts(1, 8, 1)).unwrap().without(&cpus("0"));
    let choose = |named: &str, kept_back, last: &str| {
        reserved_cpus(&machine, Some(&cpus(named)), kept_back, Some(&cpus(last))).to_string()
    };
    assert_eq!(choose("0,5", 2, "0-1"), "5");
    assert_eq!(choose("0", 2, "0-1"), "0-1");
    assert_eq!(choose("", 0, "7"), "7");
    assert_eq!(choose("", 3, "0-1"), "1-3");
    assert_eq!(choose("", 1, "0"), "1");
}

#[test]
fn the_node_pool_is_what_is_neither_held_nor_isolated_and_never_empty() {
    let machine = Machine::new(parts(1, 4, 1)).unwrap().with_isolated(cpus("3"));
    let allocator = Allocator::new(machine.into(), cpus("0"));
    assert_eq!(["1", "0-2", "0-3"].map(|held| allocator.node_pool_beside(&cpus(held)).to_string()), ["0,2", "3", "0"]);
}
