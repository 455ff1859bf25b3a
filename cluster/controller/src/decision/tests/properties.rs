//! What must hold for any policy, size and load.

use numapod_podspec::Resource::{Cpu, Memory};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::prometheus::readings::Unusable;

fn config() -> ProptestConfig {
    ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1287), failure_persistence: None, ..ProptestConfig::default() }
}

/// Up to four pods, some pinned and some outside the bounds, under a load, guard and kubelet that change at random.
fn stormy_world(seed: u64) -> World {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bounds = |unit: &str| {
        let (min, span, step) = (random.u64(1..3000), random.u64(0..5000), random.u64(1..2500));
        json!({"min": format!("{min}{unit}"), "max": format!("{}{unit}", min + span), "step": format!("{step}{unit}")})
    };
    let policy = policy(json!({
        "cpu": bounds("m"), "memory": bounds("Mi"),
        "window": format!("{}s", random.u64(0..60)), "cooldown": format!("{}s", random.u64(0..200)),
        "maxConcurrent": random.u64(1..3), "maxRetries": 10,
        "signals": [signal("queue", "cpu"), signal("heap", "memory")],
        "guards": [{"name": "latency", "query": "latency", "max": 1}],
    }));
    let pods = (0..random.usize(1..5)).map(|index| {
        let cpu = if random.bool() { random.u64(1..8) * 1000 } else { random.u64(1..8000) };
        let memory = random.u64(1..8000);
        let amounts =
            |extra: u64| json!({"cpu": format!("{}m", cpu + extra), "memory": format!("{}Mi", memory + extra)});
        let extra = [0, 0, 1, 700][random.usize(0..4)];
        pod(&format!("pod-{index}"), json!({"requests": amounts(0), "limits": amounts(extra)}))
    });
    World::new(policy, pods.collect())
}

fn storm(world: &mut World, seed: u64, mut check: impl FnMut(&World)) {
    let mut random = fastrand::Rng::with_seed(seed);
    world.read("working_set", Ok(100.0 * MI as f64));
    for spell in 0..20 {
        for query in ["queue", "heap"] {
            let readings = [Ok(0.0), Ok(0.0), Ok(50.0), Ok(500.0), Ok(500.0), Err(Unusable::NotFinite)];
            world.read(query, random.choice(readings).unwrap());
        }
        world.read("latency", Ok(if random.u8(0..10) == 0 { 2.0 } else { 0.5 }));
        world.kubelet =
            [None, None, None, Some(PendingReason::Deferred), Some(PendingReason::Infeasible)][random.usize(0..5)];
        world.pods.iter_mut().for_each(|pod| pod.resume_token = spell.to_string());
        if random.u8(0..5) == 0 {
            // A new leader.
            world.trends.clear();
        }
        for _ in 0..random.usize(1..20) {
            world.tick();
            check(world);
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_resize_ends_within_bounds_and_keeps_what_the_pod_is(seed: u64) {
        let mut world = stormy_world(seed);
        let originals = world.pods.clone();
        storm(&mut world, seed, |world| {
            for (pod, original) in world.pods.iter().zip(&originals) {
                assert_eq!(pod.facts.qos_at(&pod.facts.desired), original.facts.qos);
            }
        });
        for (name, change) in world.resizes() {
            let is_guaranteed = originals.iter().any(|it| it.facts.name == name && it.facts.qos == numapod_podspec::Qos::Guaranteed);
            for resource in change.from.differences(change.to) {
                let bounds = world.policy.bounds(resource).unwrap();
                let [from, to] = [change.from, change.to].map(|size| size.request(resource).unwrap());
                prop_assert!((bounds.min..=bounds.max).contains(&to), "{change:?} {bounds:?}");
                prop_assert!(change.to.limit(resource) >= Some(to));
                let is_exclusive = resource == Cpu && is_guaranteed && from % 1000 == 0;
                prop_assert!(!is_exclusive || to % 1000 == 0, "{change:?}");
                let step = if is_exclusive { bounds.step.next_multiple_of(1000) } else { bounds.step };
                prop_assert!(!(bounds.min..=bounds.max).contains(&from) || from.abs_diff(to) <= step, "{change:?}");
                prop_assert!(resource != Memory || to > from || to >= 120 * MI, "{change:?}");
            }
        }
    }

    #[test]
    fn no_resize_starts_inside_the_cooldown_of_any_write(seed: u64) {
        let mut world = stormy_world(seed);
        storm(&mut world, seed, |_| {});
        let mut last_writes = HashMap::new();
        for (pod, change) in world.notes.iter().filter_map(|note| Some((&note.pod, note.change.as_ref()?))) {
            if change.outcome == Outcome::Decided
                && let Some(last) = last_writes.insert(pod, change.decided_at)
                && change.action == Action::Resize
            {
                prop_assert!(change.decided_at.duration_since(last) >= world.policy.cooldown, "{change:?}");
            }
        }
    }

    #[test]
    fn no_more_pods_resize_at_once_than_allowed(seed: u64) {
        storm(&mut stormy_world(seed), seed, |world| {
            let changes = world.records.iter().filter_map(|record| record.change.as_ref());
            let resizing = changes.filter(|change| change.action == Action::Resize && change.outcome.is_in_flight());
            assert!(resizing.count() <= world.policy.max_concurrent);
        });
    }

    /// The thresholds may be so close that one step crosses both.
    #[test]
    fn steady_noisy_use_moves_the_size_one_way_only(
        seed: u64, millicores in 200.0..7000.0, noise in 0.0..0.3, start in 1..=6_u64, shrink_below in 0.2..0.79,
    ) {
        let usage = json!({"name": "use", "resource": "cpu", "builtin": "CpuUsage", "growAbove": 0.8, "shrinkBelow": shrink_below});
        let policy = policy(json!({"signals": [usage], "window": "2m"}));
        let mut world = World::new(policy, vec![pod("a", guaranteed(&start.to_string(), "1Gi"))]);
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..500 {
            world.read("cpu_usage", Ok(millicores * (1.0 + noise * (2.0 * random.f64() - 1.0))));
            world.tick();
        }
        let grew: Vec<bool> = world.resizes().map(|(_, change)| change.to.exceeds(&change.from, Cpu)).collect();
        prop_assert!(grew.windows(2).all(|pair| pair[0] == pair[1]), "{grew:?}");
        let size = world.request(Cpu) as f64;
        prop_assert!(size == 6000.0 || millicores * (1.0 - noise) <= 0.8 * size, "stopped short at {size}");
    }

    #[test]
    fn noise_that_never_lasts_a_window_changes_nothing(spells in prop::collection::vec((1..=3_usize, any::<bool>()), 1..60)) {
        let mut world = World::with_one_pod(json!({}));
        for (ticks, high) in spells {
            world.read("queue", Ok(if high { 1e6 } else { 0.0 }));
            world.run(ticks);
            world.read("queue", Ok(50.0));
            world.tick();
        }
        prop_assert_eq!(world.resizes().count(), 0);
    }
}

/// The properties above would also hold for a controller that never did anything.
#[test]
fn the_storms_reach_every_kind_of_change() {
    let worlds = (0..16).map(|seed| {
        let mut world = stormy_world(seed);
        storm(&mut world, seed, |_| {});
        world
    });
    let worlds: Vec<World> = worlds.collect();
    for reason in ["ResizeSucceeded", "ResizeExpired", "ResizeInfeasible", "WithdrawSucceeded", "RollbackSucceeded"] {
        assert!(worlds.iter().any(|world| world.count(reason) > 0), "no {reason}");
    }
}
