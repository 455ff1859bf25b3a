//! A deterministic simulation of the agent's real state logic against a model of kubelet, runtime and cgroups.
//!
//! `SEEDS=0..100000` runs other seeds than the quick set. A failure prints the whole history of its seed.

mod judge;
mod kernel;
mod kubelet;
mod workload;
mod world;

use std::ops::Range;
use std::sync::Arc;

use numapod_node::Write;
use numapod_topology::Machine;

use crate::world::World;

const QUICK_SEEDS: Range<u64> = 0..150;

fn machine() -> Arc<Machine> {
    Arc::new(Machine::synthetic("pack:2 [numa(memory=16GiB)] core:4 pu:2").expect("a valid machine"))
}

fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return QUICK_SEEDS };
    let bounds = seeds.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.expect("SEEDS has the form 0..1000")
}

#[test]
fn no_fault_shares_loses_or_moves_a_cpu() {
    let (machine, mut writes, mut placements, mut failures) = (machine(), 0, 0, Vec::new());
    for seed in seeds() {
        let mut world = World::new(seed, machine.clone(), |_| {});
        failures.extend(world.run().err().map(|complaint| (seed, complaint)));
        (writes, placements) = (writes + world.judge.checked_writes, placements + world.judge.checked_placements);
    }
    println!("seeds {:?}: {writes} writes and {placements} placements checked", seeds());
    if let Some(&(seed, _)) = failures.first() {
        let mut replay = World::new(seed, machine, |_| {});
        replay.trace = Some(Vec::new());
        let _same = replay.run();
        println!("{}\n{}", replay.trace.unwrap_or_default().join("\n"), replay.kernel);
    }
    failures.iter().take(100).for_each(|(seed, complaint)| println!("seed {seed}: {complaint}"));
    assert!(failures.is_empty(), "{} seeds failed", failures.len());
    assert!(writes > 0 && placements > 0);
}

#[test]
fn giving_before_taking_is_caught() {
    let containers_first =
        |writes: &mut Vec<Write>| writes.sort_by_key(|write| std::cmp::Reverse(write.cgroup.clone()));
    let machine = machine();
    let mut complaints = QUICK_SEEDS.filter_map(|seed| World::new(seed, machine.clone(), containers_first).run().err());
    assert!(complaints.any(|complaint| complaint.contains("let a neighbour onto an exclusive CPU")));
}
