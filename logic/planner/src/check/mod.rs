//! Judges a set of placements against the rules, from the machine and the demands alone.
//!
//! It calls nothing of the search or the ledger, so that a fault there cannot hide here too.

mod choices;
mod fault;

use std::collections::BTreeMap;

use numapod_topology::{CpuSet, Machine, MemoryKind, NodeId, NodeSet};

use self::choices::{check_choices, check_spread};
use self::fault::unless_empty;
pub use self::fault::{Fault, Violation};
use crate::allocator::Allocator;
use crate::batches::MAX_BATCHES;
use crate::choices::{IsolatedCpus, Spread};
use crate::demand::Demand;
use crate::page::Page;
use crate::placement::{Placement, State};

/// One pod, as the checker sees it.
#[derive(Clone, Copy, Debug)]
struct Entry<'a> {
    key: &'a str,
    demand: &'a Demand,
    state: State,
    placement: Option<&'a Placement>,
    draining: &'a CpuSet,
}

/// Checks every claim, and the allocator's own idea of the node pool.
pub fn check(allocator: &Allocator) -> Vec<Violation> {
    let entries = allocator.claims().map(|(key, claim)| Entry {
        key,
        demand: &claim.demand,
        state: claim.state,
        placement: claim.placement.as_ref(),
        draining: &claim.draining,
    });
    let (machine, entries) = (allocator.machine(), entries.collect::<Vec<_>>());
    let mut violations = check_placements(machine, allocator.reserved(), &entries);
    let unheld = entries.iter().fold(machine.online().clone(), |rest, entry| &rest - &held(entry));
    let barred = if allocator.is_strict_reservation() { allocator.reserved().clone() } else { CpuSet::new() };
    let fault = check_node_pool(machine, &barred, &unheld, allocator.node_pool());
    violations.extend(fault.map(|fault| Violation { key: None, fault }));
    violations
}

/// `barred` is what strict reservation keeps out of the pool, if the machine has anything else to make one of.
fn check_node_pool(machine: &Machine, barred: &CpuSet, unheld: &CpuSet, pool: CpuSet) -> Option<Fault> {
    let balanced = machine.online() - machine.isolated();
    if !balanced.is_subset(barred) && !pool.is_disjoint(barred) {
        return Some(Fault::ReservedInNodePool(&pool & barred));
    }
    let is_right = !pool.is_empty() && pool.is_subset(unheld) && (&(unheld & &balanced) - barred).is_subset(&pool);
    (!is_right).then_some(Fault::WrongNodePool(pool))
}

/// Lists every broken rule; none means that the placements can be enforced together.
fn check_placements(machine: &Machine, reserved: &CpuSet, entries: &[Entry]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut taken = CpuSet::new();
    for (index, entry) in entries.iter().enumerate() {
        let cpus = held(entry);
        let mut faults = Vec::new();
        if !cpus.is_disjoint(&taken) {
            for other in &entries[..index] {
                let overlap = |cpus| Fault::Overlap { cpus, other: other.key.to_owned() };
                faults.extend(unless_empty(&cpus & &held(other), overlap));
            }
        }
        taken |= &cpus;
        faults.extend(unless_empty(&cpus - machine.online(), Fault::Offline));
        faults.extend(unless_empty(&cpus & reserved, Fault::Reserved));
        check_counts(entry, &mut faults);
        if let Some(placement) = entry.placement {
            faults.extend(unless_empty(&placement.cpus & entry.draining, Fault::DrainingInUse));
            check_rules(machine, entry.demand, placement, &mut faults);
            check_choices(machine, entry.demand, placement, &mut faults);
            if entry.state == State::Placed {
                check_spread(machine, reserved, entry.demand, placement, &mut faults);
            }
            check_batches(placement, &mut faults);
            check_memory(machine, entry.demand, placement, &mut faults);
        }
        violations.extend(faults.into_iter().map(|fault| Violation { key: Some(entry.key.to_owned()), fault }));
    }

    let mut faults = overcommitted(machine, entries);
    let balanced = machine.online() - machine.isolated();
    if machine.online().is_subset(&taken) || (!balanced.is_empty() && balanced.is_subset(&taken)) {
        faults.push(Fault::EmptyNodePool);
    }
    violations.extend(faults.into_iter().map(|fault| Violation { key: None, fault }));
    violations
}

fn held(entry: &Entry) -> CpuSet {
    entry.placement.map(|placement| &placement.cpus).into_iter().chain([entry.draining]).collect()
}

/// No pod has more than it asks for, and a placed one has exactly that.
fn check_counts(entry: &Entry, faults: &mut Vec<Fault>) {
    let Entry { demand, state, .. } = *entry;
    let nothing = Placement::default();
    let placement = entry.placement.unwrap_or(&nothing);
    let mut lacks = Vec::new();
    let mut compare = |has: u32, asked: u32, fault: Fault| match has.cmp(&asked) {
        std::cmp::Ordering::Less => lacks.push(fault),
        std::cmp::Ordering::Equal => {}
        std::cmp::Ordering::Greater => faults.push(fault),
    };

    let (has, asked) = (placement.cpus.count(), demand.cpus());
    compare(has, asked, Fault::SetSize { has, asked });
    let mut sizes: BTreeMap<&String, (u32, u32)> =
        placement.exclusive.iter().map(|(name, cpus)| (name, (cpus.count(), 0))).collect();
    for (name, asked) in &demand.exclusive {
        sizes.entry(name).or_default().1 = *asked;
    }
    for (name, (has, asked)) in sizes {
        compare(has, asked, Fault::ContainerSize { container: name.clone(), has, asked });
    }
    if demand.needs_pool && demand.budget.is_some() && placement.pool().is_empty() {
        lacks.push(Fault::EmptyPodPool);
    }
    if demand.single_node && demand.spread != Spread::Off && asked > 0 {
        lacks.push(Fault::SpreadOnSingleNode);
    }

    match state {
        State::Placed => faults.append(&mut lacks),
        State::Waiting if has == 0 && !lacks.is_empty() => {}
        State::Short if has > 0 && !lacks.is_empty() => {}
        State::Waiting | State::Short => faults.push(Fault::WrongState(state)),
    }
}

fn check_rules(machine: &Machine, demand: &Demand, placement: &Placement, faults: &mut Vec<Fault>) {
    let mut rest = placement.cpus.clone();
    let mut misused = &placement.cpus & machine.isolated();
    for (name, own) in &placement.exclusive {
        if !own.is_subset(&rest) {
            faults.push(Fault::ContainerAstray(name.clone()));
        }
        rest -= own;
        if own.len() == 1 || demand.isolated_cpus == IsolatedCpus::Only {
            misused -= own;
        }
        let splits_core = || own.iter().filter_map(|cpu| machine.core_of(cpu)).any(|core| !core.cpus.is_subset(own));
        if demand.whole_cores && splits_core() {
            faults.push(Fault::SplitCore(name.clone()));
        }
    }
    faults.extend(unless_empty(misused, Fault::Isolated));
    if demand.single_node && !machine.nodes().iter().any(|node| placement.cpus.is_subset(&node.cpus)) {
        faults.push(Fault::SpansNodes);
    }
}

fn check_batches(placement: &Placement, faults: &mut Vec<Fault>) {
    let strays = placement.given.keys().filter(|name| !placement.exclusive.contains_key(*name));
    faults.extend(strays.cloned().map(Fault::Batches));
    for (name, cpus) in &placement.exclusive {
        let batches = placement.given.get(name).map_or(&[][..], Vec::as_slice);
        if batches.len() > MAX_BATCHES
            || batches.iter().any(CpuSet::is_empty)
            || batches.iter().map(CpuSet::len).sum::<usize>() != cpus.len()
            || batches.iter().collect::<CpuSet>() != *cpus
        {
            faults.push(Fault::Batches(name.clone()));
        }
    }
}

fn check_memory(machine: &Machine, demand: &Demand, placement: &Placement, faults: &mut Vec<Fault>) {
    let known: NodeSet = machine.nodes().iter().map(|node| node.id).collect();
    if !placement.mems.is_subset(&known) {
        faults.push(Fault::UnknownMems(&placement.mems - &known));
    }
    let left_out = &(&demand.memory_nodes & &known) - &placement.mems;
    if !left_out.is_empty() {
        faults.push(Fault::KubeletMems(left_out));
    }
    let mut planned = BTreeMap::<Page, u128>::new();
    for charge in &placement.memory {
        *planned.entry(charge.page).or_default() += u128::from(charge.bytes);
        if !placement.mems.contains(charge.node) {
            faults.push(Fault::ChargeAstray(charge.node));
        }
    }
    for (page, planned) in planned {
        let asked = match page {
            Page::Ordinary => demand.memory_bytes,
            Page::Huge(size) => demand.hugepages.get(&size).copied().unwrap_or(0),
        };
        if planned > u128::from(asked) {
            faults.push(Fault::Overcharged(page));
        }
    }
}

fn overcommitted(machine: &Machine, entries: &[Entry]) -> Vec<Fault> {
    let mut planned = BTreeMap::<(NodeId, Page), u128>::new();
    for charge in entries.iter().filter_map(|entry| entry.placement).flat_map(|placement| &placement.memory) {
        *planned.entry((charge.node, charge.page)).or_default() += u128::from(charge.bytes);
    }
    let faults = planned.into_iter().filter_map(|((node, page), planned)| {
        let ordinary = machine.node(node).filter(|node| node.memory_kind == MemoryKind::Dram);
        let capacity = ordinary.map_or(0, |node| match page {
            Page::Ordinary => node.memory_bytes,
            Page::Huge(size) => node.hugepages.get(&size).copied().unwrap_or(0),
        });
        (planned > u128::from(capacity)).then_some(Fault::Overcommitted { node, page, planned, capacity })
    });
    faults.collect()
}

#[cfg(test)]
mod tests;
