//! Containers beside their own devices, and CPUs left for the devices that are free.

use std::sync::Arc;

use fastrand::Rng;
use numapod_planner::{Allocator, Demand, DeviceCounts, DeviceRequest, Devices, Spread, State};
use numapod_topology::{CpuSet, Machine, NodeId};

use crate::random::{self, seeds};
use crate::support::*;

/// Each container with its CPUs and its devices' nodes.
fn with_devices(list: &[(&str, u32, &str)]) -> Demand {
    let mut demand = Demand::default();
    for &(name, count, on) in list {
        demand.exclusive.push((name.into(), count));
        demand.device_nodes |= &nodes(on);
        demand.container_device_nodes.insert(name.into(), nodes(on));
    }
    demand
}

fn gpus(counts: &[u32]) -> DeviceCounts {
    [("gpu".into(), (0..).map(NodeId).zip(counts.iter().copied()).collect())].into()
}

#[test]
fn each_container_goes_to_its_own_devices_and_grows_there() {
    for spread in [Spread::Off, Spread::Even] {
        let mut host = Host::new(parts(3, 8, 1));
        let demand = |x, y| Demand { spread, memory_bytes: GIB, ..with_devices(&[("x", x, "2"), ("y", y, "1")]) };
        let sets = |host: &mut Host, demand| host.place("a", demand).exclusive.into_values().collect::<Vec<_>>();
        assert_eq!(sets(&mut host, demand(4, 2)), ["16-19", "8-9"].map(cpus));
        assert_eq!(host.claim("a").placement.unwrap().mems, nodes("1-2"));
        assert!(host.claim("a").reason.to_string().contains(": each container beside its own devices"));
        assert_eq!(sets(&mut host, demand(2, 4)), ["16-17", "8-11"].map(cpus), "y leaves what x gave up");
    }
}

#[test]
fn a_container_that_overflows_leaves_the_other_its_node() {
    let mut host = Host::new(in_a_line(parts(3, 4, 1)));
    let placement = host.place("a", with_devices(&[("x", 6, "2"), ("y", 3, "1")]));
    assert_eq!(placement.exclusive["y"], cpus("4-6"));
    assert!(cpus("8-11").is_subset(&placement.exclusive["x"]));
}

#[test]
fn a_running_pod_is_not_moved_to_its_devices() {
    let before = Host::new(parts(2, 8, 1)).place("a", containers(&[("x", 2), ("y", 2)]));
    let mut found = found(&before);
    found.exclusive.remove("y");
    let claim = Host::new(parts(2, 8, 1)).adopt("a", with_devices(&[("x", 2, "0"), ("y", 2, "1")]), found);
    assert_eq!((claim.state, claim.placement.unwrap().exclusive), (State::Placed, before.exclusive));
}

#[test]
fn a_pod_without_devices_leaves_cpus_for_the_free_ones() {
    let chosen = |taken: &[u32], demand| {
        let mut host = Host::new(parts(2, 8, 1));
        host.0.set_devices(Devices { allocatable: gpus(&[2, 0]), pods: [("x".into(), gpus(taken))].into() });
        (host.place("a", demand).mems.to_string(), host.claim("a").reason)
    };
    let (node, reason) = chosen(&[], app(6));
    assert_eq!(reason.to_string(), "6 CPUs on NUMA node 1: it leaves CPUs for the free devices of another node");
    assert_eq!(
        (&*node, &*reason.details()[0]),
        ("1", "node 0: 7 free CPUs, but its free devices would be left without CPUs")
    );
    assert_eq!(chosen(&[], app(5)).0, "0", "a core is left for each");
    assert_eq!(chosen(&[1], app(6)).0, "0", "only one is free");
    assert_eq!(chosen(&[], Demand { device_nodes: nodes("0-1"), ..app(6) }).0, "0", "it has devices itself");
}

#[test]
fn on_random_machines_containers_are_at_home_and_free_devices_keep_cpus_whenever_they_can() {
    let (mut at_home, mut avoided) = (0, 0);
    for seed in seeds(400) {
        let rng = &mut Rng::with_seed(seed);
        let machine = Arc::new(Machine::new(parts(4, 6, 1)).unwrap());
        let reserved = &random::some_of(rng, machine.online(), 3) | &cpus("0");
        let mut host = Host(Allocator::new(machine.clone(), reserved));
        let free = by_node(&machine, &host.0.free());
        let (devices, count) = ([(); 4].map(|()| rng.u32(..4)), rng.u32(1..=4));
        host.0.set_devices(Devices { allocatable: gpus(&devices), ..Devices::default() });

        let missing = |node: usize, taken| devices[node].saturating_sub(free[node] - taken);
        let holders = (0..4).filter(|&node| free[node] >= count);
        let best = holders.clone().min_by_key(|&node| (missing(node, count) - missing(node, 0), free[node]));
        if let Some(best) = best {
            assert_eq!(by_node(&machine, &host.place("a", app(count)).cpus)[best], count, "seed {seed}");
            avoided += usize::from(Some(best) != holders.min_by_key(|&node| free[node]));
            host.release("a");
        }

        let asks = ["x", "y", "z"].map(|name| (name, rng.u32(1..=3), rng.usize(..4)));
        let asked = |node| asks.iter().filter(|ask| ask.2 == node).map(|ask| ask.1).sum::<u32>();
        let claim =
            host.request("b", with_devices(&asks.map(|(name, count, on)| (name, count, ["0", "1", "2", "3"][on]))));
        assert_eq!(claim.state == State::Placed, (0..4).map(asked).sum::<u32>() <= free.iter().sum(), "seed {seed}");
        for (name, count, node) in asks.into_iter().filter(|ask| asked(ask.2) <= free[ask.2]) {
            let Some(placement) = &claim.placement else { break };
            assert_eq!(by_node(&machine, &placement.exclusive[name])[node], count, "seed {seed}");
            at_home += 1;
        }
    }
    assert!(at_home > 400 && avoided > 50, "the cases are too easy: {at_home} at home, {avoided} avoided");
}

fn by_node(machine: &Machine, cpus: &CpuSet) -> Vec<u32> {
    machine.nodes().iter().map(|node| (&node.cpus & cpus).count()).collect()
}

#[test]
fn containers_that_become_exclusive_later_are_foreseen_beside_the_devices_that_their_pod_has() {
    let mut host = Host::new(parts(2, 8, 1));
    host.0.set_devices(Devices { allocatable: gpus(&[1, 1]), pods: [("a".into(), gpus(&[1, 1]))].into() });
    let requests = ["x", "y"].map(|name| DeviceRequest { container: Some(name), resource: "gpu", count: 1 });
    let mut demand = containers(&[("x", 2), ("y", 2)]);
    assert_eq!(host.0.foresee_devices("a", &requests, &mut demand), gpus(&[1, 1]));
    assert_eq!(Vec::from_iter(demand.container_device_nodes.into_values()), ["0", "1"].map(nodes));
}
