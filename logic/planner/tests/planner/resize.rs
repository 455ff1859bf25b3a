//! Growing, shrinking, changing roles, and being short.

use numapod_planner::{Demand, Found, State};
use numapod_topology::Parts;

use crate::support::*;

#[test]
fn growth_keeps_every_cpu_and_a_shrink_keeps_whole_cores() {
    let mut host = Host::new(parts(1, 8, 2));
    let sets = [2, 3, 4, 3, 2].map(|count| host.place("a", app(count)).cpus);
    assert!(sets[0].is_subset(&sets[1]) && sets[1].is_subset(&sets[2]), "{sets:?}");
    assert!(sets[4].is_subset(&sets[3]) && sets[3].is_subset(&sets[2]), "{sets:?}");
    assert_eq!(sets[4].len(), 2);
    assert_eq!(host.0.machine().core_of(sets[4].first().unwrap()).unwrap().cpus, sets[4]);
}

#[test]
fn growth_takes_the_sibling_then_the_l3_group_then_the_node_then_the_nearest_node() {
    let l3_groups = ["0-7", "8-15", "16-19", "20-23"].map(cpus).into();
    let mut host = Host::new(Parts { l3_groups, ..in_a_line(parts(3, 4, 2)) });
    host.occupy("a", "22");
    let sets = [2, 4, 8, 10].map(|count| host.place("a", app(count)).cpus.to_string());
    assert_eq!(sets, ["22-23", "20-23", "16-23", "8-9,16-23"]);
}

#[test]
fn cpus_given_up_drain_until_the_resize_settles() {
    let mut host = Host::new(parts(1, 8, 1));
    let before = host.place("a", containers(&[("x", 4), ("y", 3)]));
    host.place("a", containers(&[("x", 1), ("y", 3)]));
    host.refuse("b", app(1), State::Waiting);
    assert_eq!(host.0.retry(), [""; 0]);

    let after = host.place("a", containers(&[("x", 1), ("y", 5)]));
    assert!(before.exclusive["y"].is_subset(&after.exclusive["y"]) && after.cpus.is_subset(&before.cpus));
    host.0.settle("a");
    assert_eq!(host.0.retry(), ["b"]);
}

#[test]
fn an_undone_shrink_gets_its_cpus_back() {
    let mut host = Host::new(parts(1, 16, 1));
    host.occupy("a", "8-11");
    host.place("a", app(1));
    assert_eq!(host.place("a", app(4)).cpus, cpus("8-11"));
}

#[test]
fn a_short_pod_keeps_what_it_holds_and_grows_when_room_appears() {
    let mut host = Host::new(parts(2, 4, 1));
    let before = host.place("a", single_node(app(1)));
    host.place("b", app(1));
    assert_eq!(
        host.refuse("a", single_node(app(3)), State::Short),
        "has 1 of 3 CPUs: single-node: it needs 2 free CPUs on NUMA node 0, which has 1 free CPU; \
         free some there, or set numapod.io/alignment to best-effort"
    );
    assert_eq!((host.cpus("a"), host.claim("a").owed_cpus()), (before.cpus, 2));
    assert_eq!(host.release("b"), ["a"]);
    assert_eq!(host.cpus("a"), cpus("1-3"));
}

#[test]
fn a_change_of_role_stays_within_the_pod_set() {
    let mut host = Host::new(parts(1, 8, 2));
    let shared = host.place("a", Demand { budget: Some(4), needs_pool: true, ..Demand::default() });
    let split = host.place("a", with_pool(2, 2));
    let dissolved = host.place("a", containers(&[("app", 2), ("proxy", 2)]));
    assert_eq!((&split.cpus, &dissolved.cpus), (&shared.cpus, &shared.cpus));
    assert_eq!((&dissolved.exclusive["app"], &dissolved.exclusive["proxy"]), (&split.exclusive["app"], &split.pool()));
}

#[test]
fn an_exclusive_container_does_not_grow_over_the_last_pool_cpu() {
    let mut host = Host::new(parts(1, 8, 1));
    let before = host.place("a", with_pool(3, 1));
    host.refuse("a", with_pool(4, 0), State::Short);
    assert_eq!(host.claim("a").placement.unwrap(), before);
}

#[test]
fn a_growing_primary_takes_the_sibling_that_its_pool_was_on() {
    let mut host = Host::reserving(parts(1, 8, 2), "0-1");
    host.place("a", with_pool(3, 1));
    assert_eq!(host.place("a", with_pool(4, 1)).exclusive["app"], cpus("2-5"));
}

#[test]
fn a_whole_cores_container_resized_to_half_a_core_is_short_on_whole_ones() {
    let mut host = Host::new(parts(1, 8, 2));
    let before = host.place("a", whole_cores(app(4)));
    host.refuse("a", whole_cores(app(5)), State::Short);
    assert_eq!(host.cpus("a"), before.cpus);
    host.refuse("a", whole_cores(app(3)), State::Short);
    assert_eq!(host.cpus("a").len(), 2);
}

#[test]
fn a_demand_for_nothing_drains_everything() {
    let mut host = Host::new(parts(1, 8, 1));
    let before = host.place("a", app(2));
    let claim = host.request("a", Demand::default());
    assert_eq!((claim.state, claim.placement, claim.draining), (State::Placed, None, before.cpus));
}

/// `a` starts on 6-7, and grows to 2-3 and then to 4.
fn grown() -> Host {
    let mut host = Host::reserving(parts(1, 8, 1), "0-1");
    host.place("earlier", app(4));
    assert_eq!(host.place("a", app(2)).cpus, cpus("6-7"));
    host.release("earlier");
    host.place("a", app(4));
    assert_eq!(host.place("a", app(5)).given["app"], ["6-7", "2-3", "4"].map(cpus));
    host
}

#[test]
fn a_shrink_gives_back_the_newest_cpus_first() {
    let mut host = grown();
    let sets = [4, 3, 2, 1].map(|count| host.place("a", app(count)).cpus.to_string());
    assert_eq!(sets, ["2-3,6-7", "2,6-7", "6-7", "6"]);
}

#[test]
fn a_shrink_that_adoption_finds_follows_the_record_as_far_as_it_is_true() {
    let running = found(&grown().claim("a").placement.unwrap());
    let adopt = |record: &[&str], count| {
        let given = [("app".into(), record.iter().copied().map(cpus).collect())].into();
        let claim = Host::new(parts(1, 8, 1)).adopt("a", app(count), Found { given, ..running.clone() });
        claim.placement.unwrap().given["app"].iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    assert_eq!(adopt(&["6-7", "2-3", "4"], 2), ["6-7"]);
    assert_eq!(adopt(&["", "5-7,900", "7"], 5), ["6-7", "2-4"]);
    assert_eq!(adopt(&[], 5), ["2-4,6-7"]);
}

#[test]
fn a_whole_cores_shrink_keeps_the_whole_core_of_its_oldest_thread() {
    let exclusive = [("app".into(), cpus("2-7"))].into();
    let given = [("app".into(), ["6", "2-3"].map(cpus).into())].into();
    let found = Found { cpus: cpus("2-7"), exclusive, given, ..Found::default() };
    assert_eq!(Host::new(parts(1, 4, 2)).adopt("a", whole_cores(app(2)), found).placement.unwrap().cpus, cpus("6-7"));
}

#[test]
fn many_growths_are_merged_but_never_into_the_first_batch() {
    let mut host = Host::new(parts(1, 64, 1));
    host.occupy("a", "60");
    (2..50).for_each(|count| drop(host.place("a", app(count))));
    assert_eq!(host.place("a", app(50)).given["app"].len(), 32);
    assert_eq!(host.place("a", app(1)).cpus, cpus("60"));
}
