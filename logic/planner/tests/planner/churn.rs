//! Seeded arrivals, resizes, departures, restarts and hotplug, with the rules checked after each.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use fastrand::Rng;
use numapod_planner::{Allocator, Claim, Demand, Found, Placement, Rank, Spread, State, check, reserved_cpus};
use numapod_topology::{CpuSet, Description, Machine};

use crate::oracle::Oracle;
use crate::random::{self, seeds};
use crate::support::{found, is_even};

struct Churn {
    rng: Rng,
    /// With every CPU online.
    hardware: Machine,
    allocator: Allocator,
    has_choices: bool,
    context: String,
}

impl Churn {
    fn run(name: &str, hardware: Machine, seed: u64, steps: u32) -> Allocator {
        Self::run_with(name, hardware, seed, steps, false)
    }

    fn run_with(name: &str, hardware: Machine, seed: u64, steps: u32, has_choices: bool) -> Allocator {
        let allocator = Allocator::new(Arc::new(hardware.clone()), reserved_cpus(&hardware, None, 1, None))
            .with_strict_reservation(has_choices && seed.is_multiple_of(2));
        let mut churn = Self { rng: Rng::with_seed(seed), hardware, allocator, has_choices, context: String::new() };
        if has_choices {
            churn.allocator.set_devices(random::devices(&mut churn.rng, &churn.hardware));
        }
        for step in 0..steps {
            churn.context = format!("{name}, seed {seed}, step {step}");
            churn.step();
            assert_eq!(check(&churn.allocator), [], "{}", churn.context);
        }
        churn.allocator
    }

    fn demand(&mut self) -> Demand {
        let demand = random::demand(&mut self.rng, &self.hardware);
        if self.has_choices { random::with_choices(&mut self.rng, &self.hardware, demand) } else { demand }
    }

    fn claims(&self) -> BTreeMap<String, Claim> {
        self.allocator.claims().map(|(key, claim)| (key.to_owned(), claim.clone())).collect()
    }

    fn step(&mut self) {
        let key = self.rng.u32(..12).to_string();
        let mut before = self.claims();
        match self.rng.u32(..20) {
            0 => return self.restart(),
            1 => return self.reconfigure(),
            2 => return self.adopt_nonsense(&key),
            3..6 => return self.retry(),
            6..9 => self.allocator.settle(&key),
            9..12 => self.allocator.release(&key),
            _ => self.request(&key),
        }
        let mut after = self.claims();
        before.remove(&key);
        after.remove(&key);
        assert_eq!(before, after, "another pod changed: {}", self.context);
    }

    fn request(&mut self, key: &str) {
        let before = self.allocator.claim(key).cloned();
        let demand = match &before {
            Some(claim) => random::resized(&mut self.rng, &self.hardware, claim.demand.clone()),
            None => self.demand(),
        };
        let rank = Rank { priority: self.rng.i32(0..3), since: self.rng.u64(..) };
        let after = self.allocator.request(key, demand, rank).clone();
        assert!(!after.reason.to_string().is_empty() && after.reason.details().iter().all(|line| !line.is_empty()));
        if let Some(before) = before {
            self.assert_resized(&before, &after);
        }
    }

    fn assert_resized(&self, before: &Claim, after: &Claim) {
        let context = || format!("{}: {before:?} to {after:?}", self.context);
        assert!(before.held().is_subset(&after.held()), "CPUs left before settling: {}", context());
        let Some(old) = &before.placement else { return };
        let new = after.placement.clone().unwrap_or_default();
        assert!(new.cpus.is_empty() || old.mems.is_subset(&new.mems), "mems narrowed: {}", context());
        for (name, asked) in &after.demand.exclusive {
            let batches = old.given.get(name).map_or(&[][..], Vec::as_slice);
            let [old, new] = [old, &new].map(|placement| placement.exclusive.get(name).cloned().unwrap_or_default());
            if *asked <= old.count() && !is_even(&self.allocator, &after.demand, &old, true) {
                // Only hotplug or a bad adoption leaves it so, and it is mended.
            } else if *asked >= old.count() {
                assert!(old.is_subset(&new), "{name} lost CPUs: {}", context());
            } else if !after.demand.whole_cores || self.has_one_core_width() {
                // With mixed widths, whole cores may add up to the smaller count only with a core from outside.
                assert!(new.is_subset(&old), "{name} moved: {}", context());
                let mut starts = (1..=batches.len()).map(|count| batches[..count].iter().collect::<CpuSet>());
                let is_sum_of_even_batches = starts
                    .any(|start| start.count() == *asked && is_even(&self.allocator, &after.demand, &start, true));
                let kept_whole = batches.iter().take_while(|batch| batch.is_subset(&new)).count();
                let mut oldest: CpuSet = batches.iter().take(kept_whole + 1).collect();
                if after.demand.whole_cores {
                    let cores = oldest.iter().filter_map(|cpu| self.allocator.machine().core_of(cpu));
                    oldest = cores.map(|core| &core.cpus).collect();
                }
                // Equal parts come first, if the oldest CPUs make none.
                let may_be_newer = after.demand.spread != Spread::Off && !is_sum_of_even_batches;
                assert!(new.is_subset(&oldest) || may_be_newer, "{name} kept newer CPUs: {}", context());
            }
        }
    }

    fn has_one_core_width(&self) -> bool {
        self.allocator.machine().cores().windows(2).all(|pair| pair[0].cpus.len() == pair[1].cpus.len())
    }

    fn retry(&mut self) {
        let before = self.claims();
        let changed = self.allocator.retry();
        for (key, after) in self.allocator.claims() {
            self.assert_resized(&before[key], after);
            let has_changed = (before[key].state, before[key].held()) != (after.state, after.held());
            assert!(!has_changed || changed.iter().any(|it| it == key), "{}", self.context);
            assert!(before[key].state != State::Placed || &before[key] == after, "{}", self.context);
        }
        self.assert_nobody_is_owed_what_is_free();
    }

    fn assert_nobody_is_owed_what_is_free(&self) {
        let machine = self.allocator.machine();
        if machine.nodes().len() > 4
            || machine.online().len() > 32
            || self.balanced(self.allocator.reserved()).is_empty()
        {
            return;
        }
        let no_figures = BTreeMap::new();
        let oracle = Oracle::new(&self.allocator, &no_figures);
        for (_, claim @ Claim { demand, .. }) in self.allocator.claims() {
            let is_tied = demand.single_node && !(demand.device_nodes.is_empty() && demand.memory_nodes.is_empty());
            let is_choosy = (demand.core_kind, demand.isolated_cpus) != Default::default();
            let has_rules =
                demand.single_node || demand.whole_cores || is_choosy || !claim.held().is_disjoint(machine.isolated());
            let could_have = match claim.state {
                // The tests of spread have a brute force of their own.
                _ if demand.spread != Spread::Off => false,
                State::Waiting if !is_tied => !oracle.valid_spans(demand, machine.online()).is_empty(),
                State::Short if !has_rules && (!demand.needs_pool || demand.pool_cpus() > 0) => {
                    self.balanced(&oracle.free).count() >= claim.owed_cpus()
                }
                _ => false,
            };
            assert!(!could_have, "{}: {claim:?}", self.context);
        }
    }

    fn balanced(&self, cpus: &CpuSet) -> CpuSet {
        &(cpus & self.allocator.machine().online()) - self.allocator.machine().isolated()
    }

    /// Adopting what is held, in any order, changes nothing.
    fn restart(&mut self) {
        let mut claims: Vec<_> = self.claims().into_iter().collect();
        self.rng.shuffle(&mut claims);
        self.allocator = Allocator::new(self.allocator.machine().clone(), self.allocator.reserved().clone())
            .with_strict_reservation(self.allocator.is_strict_reservation());
        for (key, before) in claims {
            let found = before.placement.as_ref().map(found).unwrap_or_default();
            let after = self.allocator.adopt(&key, before.demand.clone(), before.rank, found);
            let mut expected = sets(&before);
            // Empty memory nodes, as on a machine with no ordinary memory, read as unknown and are planned afresh.
            if let Some((old, new)) = expected.as_mut().filter(|old| old.mems.is_empty()).zip(after.placement.as_ref())
            {
                old.mems = new.mems.clone();
            }
            assert_eq!((after.state, sets(after)), (before.state, expected), "{}", self.context);
        }
    }

    /// Whatever the cgroups show, the result is valid and takes no CPU that they did not show.
    fn adopt_nonsense(&mut self, key: &str) {
        let demand = self.demand();
        let rng = &mut self.rng;
        let cpus = random::some_of(rng, self.hardware.online(), 3);
        let exclusive =
            ["app", "cache", "gone"].map(|name| (name.to_owned(), random::some_of(rng, self.hardware.online(), 3)));
        let found = Found {
            cpus: cpus.clone(),
            exclusive: exclusive.into(),
            given: [("app".into(), (0..3).map(|_| random::some_of(rng, self.hardware.online(), 3)).collect())].into(),
            pool: random::some_of(rng, &cpus, 3),
            ..Found::default()
        };
        assert!(self.allocator.adopt(key, demand, Rank::default(), found).held().is_subset(&cpus), "{}", self.context);
    }

    fn reconfigure(&mut self) {
        let offline = if self.rng.bool() { random::offline(&mut self.rng, &self.hardware) } else { CpuSet::new() };
        let machine = Arc::new(self.hardware.without(&offline));
        let reserved = random::some_of(&mut self.rng, self.hardware.online(), 10);
        let before = self.claims();
        let changed = self.allocator.reconfigure(machine.clone(), reserved.clone());

        let lost = &(&offline | &reserved) | &self.allocator.node_pool();
        for (key, after) in self.allocator.claims() {
            let (before, context) = (&before[key], &self.context);
            let Some(old) = before.placement.as_ref() else { continue };
            let is_whole =
                |own: &CpuSet| own.iter().filter_map(|cpu| machine.core_of(cpu)).all(|core| core.cpus.is_subset(own));
            let is_still_even = |cpus, is_exclusive| is_even(&self.allocator, &before.demand, cpus, is_exclusive);
            if !old.exclusive.values().all(|own| is_still_even(own, true)) || !is_still_even(&old.pool(), false) {
                // A node has come, or the cores are narrower.
            } else if before.state == State::Placed
                && old.cpus.is_disjoint(&lost)
                && (!before.demand.whole_cores || old.exclusive.values().all(is_whole))
            {
                assert_eq!(sets(after), sets(before), "{context}");
                assert!(!changed.iter().any(|it| it == key) || !before.draining.is_disjoint(&lost), "{context}");
            } else if !before.demand.whole_cores {
                for (name, own) in &old.exclusive {
                    let now =
                        after.placement.as_ref().and_then(|new| new.exclusive.get(name)).cloned().unwrap_or_default();
                    assert!((own - &lost).is_subset(&now), "{context}: {before:?} to {after:?}");
                }
            }
        }
        self.assert_nobody_is_owed_what_is_free();
    }
}

/// A claim's placement without its byte counts, which depend on the order of booking.
fn sets(claim: &Claim) -> Option<Placement> {
    claim.placement.clone().map(|placement| Placement { memory: Vec::new(), ..placement })
}

#[test]
fn rules_hold_on_small_random_machines() {
    // On 579, a bound pod is adopted with more hugepages than its node has.
    for seed in seeds(150).chain([579]) {
        Churn::run("small", random::machine(&mut Rng::with_seed(seed), 4, 4), seed, 60);
    }
}

#[test]
fn rules_hold_on_random_machines_too_large_for_the_exact_search() {
    // On 27, a whole-cores container shrinks after it got the threads of a core at different times.
    for seed in seeds(20).chain([27]) {
        Churn::run("large", random::machine(&mut Rng::with_seed(seed), 40, 4), seed, 60);
    }
}

#[test]
fn rules_hold_with_every_choice_and_strict_reservation() {
    for seed in seeds(200) {
        let (nodes, cores) = if seed % 20 == 0 { (30, 4) } else { (4, 6) };
        Churn::run_with("choices", random::machine(&mut Rng::with_seed(seed), nodes, cores), seed, 60, true);
    }
}

#[test]
fn rules_hold_on_epyc_shaped_machines() {
    let shapes = [
        "pack:2 [numa(memory=768GiB)] l3:12(size=32MiB) core:8 pu:2(indexes=2*192:1*2)",
        "pack:2 group:4 [numa(memory=192GiB)] l3:3(size=32MiB) core:8 pu:2(indexes=2*192:1*2)",
        "pack:4 group:4 [numa(memory=256GiB)] l3:4(size=32MiB) core:8 pu:2(indexes=2*512:1*2)",
    ];
    for (shape, seed) in shapes.into_iter().flat_map(|shape| seeds(2).map(move |seed| (shape, seed))) {
        Churn::run(shape, Description::synthetic(shape).unwrap().machine, seed, 100);
    }
}

#[test]
#[ignore = "needs hwloc's XML files in $NUMAPOD_TOPOLOGIES"]
fn rules_hold_on_recorded_machines() {
    let folder = PathBuf::from(std::env::var_os("NUMAPOD_TOPOLOGIES").expect("NUMAPOD_TOPOLOGIES names a folder"));
    let entries = folder.read_dir().unwrap();
    let paths: Vec<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("xml".as_ref())).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let machine = Machine::from_xml(&std::fs::read_to_string(&path).unwrap()).unwrap();
        for seed in seeds(3) {
            Churn::run(&path.display().to_string(), machine.clone(), seed, 100);
        }
    }
}

#[test]
fn the_same_calls_give_the_same_plan() {
    let run = || Churn::run("repeat", random::machine(&mut Rng::with_seed(7), 8, 6), 7, 200);
    assert!(run().claims().eq(run().claims()));
}
