//! How well pods are aligned under churn at 80% load, beside first fit by lowest CPU id.
//!
//! Both placers see the same arrivals and departures. Exits with failure when the planner misaligns
//! more than half as many pods as first fit.

use std::process::ExitCode;

use fastrand::Rng;
use numapod_benches::machines::{self, EPYC, EPYC_NPS4, FOUR_SOCKETS, Shape};
use numapod_planner::{Demand, Rank};
use numapod_topology::{CpuSet, Machine};

/// Lowest-id order hands out whole cores by itself only where siblings are adjacent, or there are none.
const ADJACENT: Shape = ("384 threads, 8 nodes, adjacent siblings", "pack:2 group:4 [numa] l3:3 core:8 pu:2");
const NO_SMT: Shape = ("128 threads, 4 nodes, no SMT", "pack:4 [numa] l3:1 core:32 pu:1");

const SIZES: [u32; 12] = [1, 1, 2, 2, 2, 3, 4, 4, 6, 8, 12, 16];
const LOAD_PERCENT: u32 = 80;
const WARM_UP: u32 = 2_000;
const ARRIVALS: u32 = 50_000;

/// Pods that got as few nodes, L3 groups and cores as their size allows, and pods that missed any of the three.
#[derive(Default)]
struct Tally {
    one_node: u32,
    fewest_l3: u32,
    whole_cores: u32,
    misaligned: u32,
}

impl Tally {
    fn count(&mut self, machine: &Machine, cpus: &CpuSet) {
        let is_fewest = |groups: Vec<&CpuSet>| {
            groups.iter().filter(|group| !group.is_disjoint(cpus)).count() == cpus.len().div_ceil(groups[0].len())
        };
        let one_node = machine.nodes_of(cpus).len() == 1;
        let fewest_l3 = is_fewest(machine.l3_groups().iter().collect());
        let whole_cores = is_fewest(machine.cores().iter().map(|core| &core.cpus).collect());
        self.one_node += u32::from(one_node);
        self.fewest_l3 += u32::from(fewest_l3);
        self.whole_cores += u32::from(whole_cores);
        self.misaligned += u32::from(!(one_node && fewest_l3 && whole_cores));
    }

    fn print(&self, machine: &str, placer: &str) {
        let shares = [self.one_node, self.fewest_l3, self.whole_cores, self.misaligned]
            .map(|pods| format!("{:.1}%", 100.0 * f64::from(pods) / f64::from(ARRIVALS)));
        println!("| {machine} | {placer} | {} |", shares.join(" | "));
    }
}

fn churn(shape: Shape) -> (Tally, Tally) {
    let mut allocator = machines::allocator(shape);
    let machine = allocator.machine().clone();
    let most_used = machine.online().count() * LOAD_PERCENT / 100;
    let mut first_fit_free = machine.online() - allocator.reserved();
    let (mut planner, mut first_fit) = (Tally::default(), Tally::default());
    let mut pods: Vec<(String, CpuSet)> = Vec::new();
    let mut rng = Rng::with_seed(1);

    for arrival in 0..WARM_UP + ARRIVALS {
        let size = SIZES[rng.usize(..SIZES.len())];
        while pods.iter().map(|(_, cpus)| cpus.count()).sum::<u32>() + size > most_used {
            let (key, cpus) = pods.swap_remove(rng.usize(..pods.len()));
            allocator.release(&key);
            first_fit_free |= &cpus;
        }
        let key = arrival.to_string();
        let demand = Demand { exclusive: vec![("app".into(), size)], ..Demand::default() };
        let planned = allocator.request(&key, demand, Rank::default()).held();
        assert_eq!(planned.count(), size);
        let lowest: CpuSet = first_fit_free.iter().take(size as usize).collect();
        first_fit_free -= &lowest;
        if arrival >= WARM_UP {
            planner.count(&machine, &planned);
            first_fit.count(&machine, &lowest);
        }
        pods.push((key, lowest));
    }
    (planner, first_fit)
}

fn main() -> ExitCode {
    println!(
        "| Machine | Placer | One node | Fewest L3 groups | Whole cores | Misaligned |\n|---|---|--:|--:|--:|--:|"
    );
    let mut is_met = true;
    for shape in [EPYC, EPYC_NPS4, FOUR_SOCKETS, ADJACENT, NO_SMT] {
        let (planner, first_fit) = churn(shape);
        planner.print(shape.0, "numapod");
        first_fit.print("", "first fit");
        is_met &= 2 * planner.misaligned <= first_fit.misaligned;
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
