//! What is said of a machine from afar is what its own allocator then does.

use std::sync::Arc;

use fastrand::Rng;
use numapod_planner::{Allocator, Outlook, Rank, State, reserved_cpus};
use numapod_topology::{CpuSet, Machine};

use crate::random::{self, seeds};
use crate::support::*;

#[test]
fn a_fit_is_what_the_allocator_gives() {
    let (mut aligned, mut spanning, mut refused) = (0, 0, 0);
    for seed in seeds(600) {
        let mut rng = Rng::with_seed(seed);
        let machine = Arc::new(random::machine(&mut rng, 5, 6));
        let mut outlook = Outlook::new(Allocator::new(machine.clone(), reserved_cpus(&machine, None, 1, None)));
        let mut sizes =
            Vec::from_iter(outlook.allocator().usage().iter().map(|it| (&it.free - machine.isolated()).count()));
        sizes.sort_unstable();
        let is_plain = machine.nodes().iter().map(|node| &node.cpus).collect::<CpuSet>() == *machine.online();
        for pod in 0..12 {
            let demand = random::demand(&mut rng, &machine);
            let fit = outlook.fit(&demand);
            let claim = outlook.change(|it| it.request(&pod.to_string(), demand.clone(), Rank::default()).clone());
            assert_eq!(fit.is_some(), claim.state == State::Placed, "seed {seed}: {demand:?}");
            let Some((fit, placement)) = fit.zip(claim.placement).filter(|_| is_plain) else {
                refused += 1;
                continue;
            };
            let mut nodes = machine.nodes_of(&placement.cpus);
            nodes.extend(placement.memory.iter().map(|charge| charge.node));
            let one_fewer: u32 = sizes.iter().rev().take(nodes.len() - 1).sum();
            assert_eq!(fit.is_aligned, one_fewer < demand.cpus(), "seed {seed}: {demand:?} is on {nodes}");
            *if fit.is_aligned { &mut aligned } else { &mut spanning } += 1;
        }
    }
    assert!(aligned > 500 && spanning > 100 && refused > 500, "{aligned} {spanning} {refused}");
}

#[test]
fn a_pod_with_choices_fits_if_the_allocator_places_it() {
    let mut fitted = 0;
    for seed in seeds(150) {
        let rng = &mut Rng::with_seed(seed);
        let machine = Arc::new(random::machine(rng, 5, 6));
        let allocator = Allocator::new(machine.clone(), reserved_cpus(&machine, None, 1, None));
        let mut outlook = Outlook::new(allocator.with_strict_reservation(rng.bool()));
        for pod in 0..12 {
            let demand = random::demand(rng, &machine);
            let demand = random::with_choices(rng, &machine, demand);
            let fits = outlook.fit(&demand).is_some();
            let state = outlook.change(|it| it.request(&pod.to_string(), demand.clone(), Rank::default()).state);
            assert_eq!(fits, state == State::Placed, "seed {seed}: {demand:?}");
            fitted += usize::from(fits);
        }
    }
    assert!(fitted > 200, "{fitted}");
}

#[test]
fn the_spare_cpus_are_those_of_the_tightest_node() {
    let mut outlook = Outlook::new(Allocator::new(Arc::new(Machine::new(parts(2, 8, 1)).unwrap()), cpus("0")));
    assert_eq!(outlook.fit(&app(5)).map(|fit| fit.spare_cpus), Some(2));
    let before = outlook.clone();
    outlook.change(|it| it.request("db", app(5), Rank::default()).state);
    assert_eq!(outlook.fit(&app(5)).map(|fit| fit.spare_cpus), Some(3));
    assert!(before.has_room_beyond(&outlook) && !outlook.has_room_beyond(&before));
}
