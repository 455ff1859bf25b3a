//! A deterministic simulation of the agent's real state logic against a model of kubelet, runtime, systemd and cgroups.
//!
//! `SEEDS=0..100000` runs other seeds than the quick set. A failure prints the whole history of its seed.

mod agent;
mod harm;
mod judge;
mod kernel;
mod kubelet;
mod others;
mod systemd;
mod workload;
mod world;

use std::ops::Range;
use std::sync::Arc;

use numapod_topology::{Description, Machine};

use crate::workload::FIRST_SEED_WITH_ALL_ANNOTATIONS;
use crate::world::{Bug, World};

fn machine() -> Arc<Machine> {
    Arc::new(Description::synthetic("pack:2 [numa(memory=16GiB)] core:4 pu:2").expect("a valid machine").machine)
}

const QUICK_SEEDS: Range<u64> = FIRST_SEED_WITH_ALL_ANNOTATIONS..FIRST_SEED_WITH_ALL_ANNOTATIONS + 150;

fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return QUICK_SEEDS };
    let bounds = seeds.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.expect("SEEDS has the form 0..1000")
}

/// A record's full list of cpusets must not lose the one that systemd has.
#[test]
fn a_cpuset_that_systemd_brings_back_after_many_others_is_still_numapods() {
    assert_eq!(World::new(203_987, machine(), None).run(), Ok(()));
}

#[test]
fn no_fault_shares_loses_or_moves_a_cpu() {
    let (machine, threads) = (machine(), std::thread::available_parallelism().map_or(1, usize::from));
    let run = |seed| {
        let mut world = World::new(seed, machine.clone(), None);
        (
            world.run().err().map(|complaint| (seed, complaint)),
            world.judge.checked_writes,
            world.judge.checked_placements,
        )
    };
    let runs: Vec<_> = std::thread::scope(|scope| {
        let share = |first| scope.spawn(move || Vec::from_iter(seeds().skip(first).step_by(threads).map(run)));
        Vec::from_iter((0..threads).map(share)).into_iter().flat_map(|share| share.join().expect("no panic")).collect()
    });
    let (writes, placements) = runs.iter().fold((0, 0), |sum, run| (sum.0 + run.1, sum.1 + run.2));
    let failures: Vec<_> = runs.into_iter().filter_map(|run| run.0).collect();
    println!("seeds {:?}: {writes} writes and {placements} placements checked", seeds());
    if let Some(&(seed, _)) = failures.first() {
        let mut replay = World::new(seed, machine, None);
        replay.trace = Some(Vec::new());
        let _same = replay.run();
        println!("{}\n{}", replay.trace.unwrap_or_default().join("\n"), replay.host.kernel);
    }
    failures.iter().take(100).for_each(|(seed, complaint)| println!("seed {seed}: {complaint}"));
    assert!(failures.is_empty(), "{} seeds failed", failures.len());
    assert!(writes > 0 && placements > 0);
}

/// Each found a fault that takes thousands of seeds to meet again.
#[test]
fn seeds_that_once_failed_pass() {
    let seeds = [
        20_982, 31_309, 35_702, 41_138, 41_258, 44_798, 46_897, 50_647, 51_126, 60_082, 61_011, 61_109, 100_517,
        103_397, 110_905, 115_789, 119_692, 300_065, 412_465, 417_237, 417_465, 422_154, 434_458, 443_532, 443_975,
        456_168, 461_543, 461_950, 463_460, 464_268, 470_484, 494_045, 504_727, 514_186, 541_937, 557_321, 561_924,
        563_643, 566_963, 569_818, 592_058, 592_404, 599_694, 602_926, 603_458, 607_680, 653_691, 657_254, 658_527,
        693_082, 693_367, 1_000_008, 1_000_544, 1_011_984, 2_021_649, 3_092_773, 4_064_357, 5_009_604, 6_006_268,
        7_001_466, 7_110_172, 7_298_748, 7_410_884, 8_118_090, 8_227_780, 8_317_309, 8_448_534, 8_448_887, 8_516_780,
        8_658_671, 8_712_270, 8_803_653, 8_914_647, 9_012_099, 9_013_058, 9_108_574, 9_205_783, 9_382_038, 9_403_485,
        9_588_339, 9_605_860, 9_755_954, 9_862_192,
    ];
    let with_slow_systemd = [900_000_192, 900_006_032, 900_018_898, 900_043_395, 900_061_665];
    for seed in seeds.into_iter().chain(with_slow_systemd) {
        assert_eq!(World::new(seed, machine(), None).run(), Ok(()), "seed {seed}");
    }
}

#[track_caller]
fn assert_caught(bug: Bug, words: &str) {
    let machine = machine();
    let mut complaints = (0..1000).filter_map(|seed| World::new(seed, machine.clone(), Some(bug)).run().err());
    assert!(complaints.any(|complaint| complaint.contains(words)));
}

#[test]
fn giving_before_taking_is_caught() {
    assert_caught(Bug::ContainersFirst, "let a neighbour onto an exclusive CPU");
}

#[test]
fn a_call_that_lands_after_its_answer_is_caught() {
    assert_caught(Bug::LateCall, "a late call let a neighbour onto an exclusive CPU");
}

#[test]
fn widening_before_the_quota_is_back_is_caught() {
    assert_caught(Bug::QuotasLast, "past its limit");
}

#[test]
fn a_call_that_turns_off_the_group_kill_is_caught() {
    assert_caught(Bug::ResetsStay, "memory.oom.group");
}
