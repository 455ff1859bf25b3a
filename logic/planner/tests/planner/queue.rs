//! A retry passes over the pods that cannot fit, and over no other.

use fastrand::Rng;
use numapod_planner::{Demand, Rank, State};

use crate::random::seeds;
use crate::support::*;

#[test]
fn a_release_plans_only_the_front_of_a_long_line_again() {
    let mut host = Host::new(parts(1, 8, 1));
    host.place("small", app(1));
    host.place("large", app(6));
    for pod in 0..500 {
        let demand = Demand { memory_bytes: pod << 20, ..containers(&[(&format!("app-{pod}"), 2)]) };
        host.0.request(&pod.to_string(), demand, Rank { priority: 0, since: pod });
    }
    assert_eq!(host.release("small"), [""; 0]);
    let planned_again = host.0.claims().filter(|(_, claim)| claim.reason.to_string().contains("the machine has 1;"));
    assert_eq!(Vec::from_iter(planned_again.map(|(key, _)| key)), ["0", "1", "2", "3", "4", "5", "6", "7"]);
    host.0.reconfigure(host.0.machine().clone(), cpus("0"));
    assert!(host.claim("499").reason.to_string().contains("the machine has 1;"), "hotplug leaves each a reason");
    assert_eq!(host.release("large"), ["0", "1", "2"]);
}

#[test]
fn a_retry_places_the_same_pods_as_trying_every_one_in_order() {
    let mut placed = 0;
    for seed in seeds(30) {
        let (rng, mut host) = (&mut Rng::with_seed(seed), Host::new(parts(2, 6, 2)));
        host.place("filler", app(23));
        let mut pods = Vec::from_iter((0..120).map(|pod: u64| {
            let memory_bytes = if rng.u32(..12) == 0 { 3 * GIB } else { rng.u64(14..40) * GIB };
            let demand = Demand { memory_bytes, single_node: rng.bool(), bind_memory: true, ..app(rng.u32(2..4)) };
            (pod.to_string(), demand, Rank { priority: rng.i32(0..2), since: pod })
        }));
        pods.iter().for_each(|(key, demand, rank)| _ = host.0.request(key, demand.clone(), *rank));

        let mut fresh = Host::new(parts(2, 6, 2));
        pods.sort_by_key(|(_, _, rank)| (-rank.priority, rank.since));
        pods.retain(|(key, demand, rank)| fresh.0.request(key, demand.clone(), *rank).state == State::Placed);
        assert_eq!(host.release("filler"), Vec::from_iter(pods.iter().map(|(key, ..)| key.clone())), "seed {seed}");
        placed += pods.len();
    }
    assert!(placed > 40, "{placed}");
}

#[test]
fn a_line_that_waits_for_memory_of_several_sizes_is_passed_over_too() {
    let mut host = Host::new(parts(1, 8, 1));
    host.place("large", Demand { memory_bytes: 15 * GIB, ..app(1) });
    host.place("small", Demand { memory_bytes: GIB / 2, ..app(1) });
    for pod in 0..200 {
        let demand = single_node(Demand { memory_bytes: (2 + pod % 2) * GIB, ..app(1) });
        host.0.request(&pod.to_string(), demand, Rank { priority: 0, since: pod });
    }
    let reasons = |host: &Host| Vec::from_iter((0..200).map(|pod| host.claim(&pod.to_string()).reason));
    let before = reasons(&host);
    assert_eq!(host.release("small"), [""; 0]);
    assert_eq!(reasons(&host).iter().zip(&before).filter(|(after, before)| after != before).count(), 8);
}
