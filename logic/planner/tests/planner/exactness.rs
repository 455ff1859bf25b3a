//! On small machines, the planner's answers against brute force.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use numapod_planner::{Allocator, Demand, IsolatedCpus, Page, Rank, State, reserved_cpus};
use numapod_topology::{CpuId, CpuSet, FreeMemory, Machine, NodeId};

use crate::oracle::{Oracle, Span, span_of};
use crate::random::{self, one_in, seeds};
use crate::support::*;

fn kernel_figures(rng: &mut Rng, machine: &Machine) -> BTreeMap<NodeId, FreeMemory> {
    let mut free = || FreeMemory {
        bytes: rng.u64(..16 * GIB),
        hugepages: [HUGE, GIB].map(|size| (size, rng.u64(..4) * GIB)).into(),
    };
    machine.nodes().iter().map(|node| (node.id, free())).collect()
}

fn crosses_sockets(machine: &Machine, from: NodeId, to: NodeId) -> bool {
    !machine.sockets().iter().any(|nodes| nodes.contains(from) && nodes.contains(to))
}

/// The sum of the distances, and then the pairs of nodes in different sockets.
fn spread(machine: &Machine, span: &Span) -> (u32, usize) {
    let nodes = span.iter().flatten();
    let pairs = nodes.clone().flat_map(|&from| nodes.clone().map(move |&to| (from, to)));
    let crossings = pairs.clone().filter(|&(from, to)| crosses_sockets(machine, from, to)).count();
    (pairs.map(|(from, to)| machine.distance(from, to)).sum(), crossings)
}

/// The CPUs of the pod's devices or kubelet memory, or of the nearest nodes that have CPUs.
fn home(machine: &Machine, demand: &Demand) -> Option<CpuSet> {
    let wanted = [&demand.device_nodes, &demand.memory_nodes].into_iter().find(|nodes| !nodes.is_empty())?;
    let mut cpus = CpuSet::new();
    for from in wanted {
        let to_node =
            |to| (machine.distance(from, to) + machine.distance(to, from), crosses_sockets(machine, from, to));
        let distance = |to: Option<NodeId>| to.map_or((u32::MAX, true), to_node);
        let least = machine.cores().iter().map(|core| distance(core.node)).min();
        machine.cores().iter().filter(|core| Some(distance(core.node)) == least).for_each(|core| cpus |= &core.cpus);
    }
    Some(cpus)
}

#[test]
fn a_pod_waits_only_if_nothing_fits_and_spans_the_fewest_nearest_nodes() {
    // On 2929, the sums suffice on the pod's home node, but its whole cores add up only with two more nodes.
    compare_with_brute_force(seeds(250).chain([2929]), false);
}

#[test]
fn so_it_is_with_core_kinds_isolated_cpus_and_free_devices() {
    // On 351, every CPU is isolated and the reservation is strict.
    compare_with_brute_force(seeds(350).chain([351]), true);
}

fn compare_with_brute_force(seeds: impl Iterator<Item = u64>, has_kinds: bool) {
    let (mut waited, mut spanned) = (0, 0);
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let mut machine = random::machine(rng, 6, 3);
        if has_kinds && rng.bool() {
            machine = machine.clone().with_isolated(random::some_of(rng, machine.online(), 2));
        }
        let machine = Arc::new(machine);
        let mut allocator = Allocator::new(machine.clone(), reserved_cpus(&machine, None, 1, None));
        if has_kinds {
            allocator = allocator.with_strict_reservation(rng.bool());
            allocator.set_devices(random::devices(rng, &machine));
        }
        for step in 0..10 {
            let kernel = if one_in(rng, 3) { kernel_figures(rng, &machine) } else { BTreeMap::new() };
            allocator.set_free_memory(kernel.clone());
            let (key, demand) = (rng.u32(..5).to_string(), random::demand(rng, &machine));
            let demand = if has_kinds { random::with_kinds(rng, demand) } else { demand };
            allocator.release(&key);

            let oracle = Oracle::new(&allocator, &kernel);
            let home = home(&machine, &demand);
            let mut spans = oracle.valid_spans(&demand, home.as_ref().unwrap_or(machine.online()));
            let must_leave_home = spans.is_empty() && home.is_some() && !demand.single_node;
            if must_leave_home {
                spans = oracle.valid_spans(&demand, machine.online());
            }
            let must_plan_all = oracle.memory_needs(&demand).len() > demand.hugepages.len();

            let claim = allocator.request(&key, demand.clone(), Rank::default()).clone();
            let context = format!("seed {seed}, step {step}: {claim:?}");
            assert_valid(&allocator);
            assert_eq!(claim.state == State::Waiting, spans.is_empty(), "{context}");
            let Some(placement) = &claim.placement else {
                waited += 1;
                continue;
            };
            for (&size, &bytes) in demand.hugepages.iter().filter(|_| demand.memory_nodes.is_empty()) {
                assert_eq!(placement.planned_bytes(Page::Huge(size)), bytes, "{context}");
            }
            assert!(!must_plan_all || placement.planned_bytes(Page::Ordinary) == demand.memory_bytes, "{context}");
            // Such a pod takes two searches, which are exact together only if one node holds it.
            let has_two_kinds = demand.isolated_cpus == IsolatedCpus::Only && demand.pool_cpus() > 0;
            if must_leave_home || (has_two_kinds && spans.iter().all(|span| span.len() > 1 || span.contains(&None))) {
                continue;
            }
            let span = span_of(&machine, &demand, placement);
            assert!(home.as_ref().is_none_or(|home| placement.cpus.is_subset(home)), "{context}");
            assert!(spans.contains(&span), "{context}");
            assert_eq!(Some(span.len()), spans.iter().map(Span::len).min(), "{context}");
            if home.is_none() && demand.near.is_empty() && !span.contains(&None) {
                let rivals = spans.iter().filter(|rival| rival.len() == span.len() && !rival.contains(&None));
                assert_eq!(
                    Some(spread(&machine, &span)),
                    rivals.map(|rival| spread(&machine, rival)).min(),
                    "{context}"
                );
            }
            spanned += usize::from(span.len() > 1);
        }
    }
    assert!(waited > 200 && spanned > 200, "the cases are too easy: {waited} waited, {spanned} spanned");
}

/// Nodes, CPUs outside whole cores, L3 groups, and the kind of core with mixed kinds last. Less is better.
fn merit(machine: &Machine, cpus: &CpuSet) -> (usize, usize, usize, u32) {
    let cores = || cpus.iter().map(|cpu| machine.core_of(cpu).unwrap());
    let kinds: BTreeSet<u32> = cores().map(|core| core.kind).collect();
    (
        machine.nodes_of(cpus).len(),
        cores().filter(|core| !core.cpus.is_subset(cpus)).count(),
        cores().map(|core| core.l3).collect::<BTreeSet<_>>().len(),
        kinds.first().copied().filter(|_| kinds.len() == 1).unwrap_or(u32::MAX),
    )
}

#[test]
fn with_one_core_width_no_set_of_cpus_is_better_in_the_order_of_choice() {
    for seed in seeds(150) {
        let rng = &mut Rng::with_seed(seed);
        let (threads, cores) = [(1, 6), (2, 4), (4, 2)][rng.usize(..3)];
        let mut layout = parts(2, cores, threads);
        layout.l3_groups = layout
            .cores
            .chunks(cores as usize / 2)
            .map(|group| group.iter().map(|core| &core.cpus).collect())
            .collect();
        let is_hybrid = rng.bool();
        layout.cores.iter_mut().for_each(|core| core.kind = u32::from(is_hybrid && rng.bool()));
        let machine = Arc::new(Machine::new(layout).unwrap());
        let free: Vec<CpuId> = rng.choose_multiple(machine.online().iter().skip(1), 10);
        let count = rng.u32(1..=8);

        let subsets = (0_u32..1 << free.len()).filter(|mask| mask.count_ones() == count);
        let sets =
            subsets.map(|mask| (0..free.len()).filter(|bit| mask >> bit & 1 == 1).map(|bit| free[bit]).collect());
        let best = sets.map(|set| merit(&machine, &set)).min();
        let mut host = Host(Allocator::new(machine.clone(), machine.online() - &free.iter().copied().collect()));
        assert_eq!(Some(merit(&machine, &host.place("a", app(count)).cpus)), best, "seed {seed}");
    }
}
