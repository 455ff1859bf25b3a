//! Decides what each mask should hold, and what must be on record before it is written.

use std::collections::{BTreeMap, BTreeSet};

use numapod_topology::{CpuSet, NodeId};

use super::goal::{Goal, Steer};
use crate::record::{Changed, Record, Target};

#[derive(Clone, Debug)]
pub(super) struct Found {
    pub cpus: CpuSet,
    /// The NUMA node of an interrupt's device.
    pub node: Option<NodeId>,
    pub can_move: bool,
}

/// What bears on an interrupt's mask besides the goal.
#[derive(Default)]
pub(super) struct Limits {
    /// The administrator has told irqbalance to keep interrupts off these.
    pub banned_cpus: CpuSet,
    /// The administrator has told irqbalance to leave these where they are.
    pub banned_interrupts: BTreeSet<u32>,
    /// The CPUs of their NUMA node had no free vector.
    pub crowded: BTreeSet<u32>,
}

#[derive(Default)]
pub(super) struct MaskPlan {
    /// For the masks that were found. It is right before, between and after the writes.
    pub record: BTreeMap<Target, Changed>,
    pub writes: Vec<(Target, CpuSet)>,
    /// The interrupts that can still fire on exclusive CPUs.
    pub staying: BTreeSet<u32>,
}

pub(super) fn plan(found: &BTreeMap<Target, Found>, record: &Record, limits: &Limits, goal: &Goal) -> MaskPlan {
    let mut plan = MaskPlan::default();
    for (&target, found) in found {
        let original = if found.can_move { original(target, found, record, goal) } else { found.cpus.clone() };
        let wanted = if found.can_move { wanted(target, found, &original, limits, goal) } else { original.clone() };
        if let Target::Interrupt(number) = target
            && goal.clears(Steer::Interrupts, &wanted)
        {
            plan.staying.insert(number);
        }
        let mut ours = Vec::from_iter([&found.cpus, &wanted].into_iter().filter(|it| **it != original).cloned());
        ours.dedup();
        if !ours.is_empty() {
            plan.record.insert(target, Changed { original, ours });
        }
        if wanted != found.cpus {
            plan.writes.push((target, wanted));
        }
    }
    plan
}

/// What the mask would hold without numapod.
fn original(target: Target, found: &Found, record: &Record, goal: &Goal) -> CpuSet {
    if let Some(changed) = record.masks.get(&target).filter(|changed| changed.ours.contains(&found.cpus)) {
        return changed.original.clone();
    }
    // The kernel gives a new interrupt the default, narrowed to its device's node if they overlap.
    let is_new = matches!(target, Target::Interrupt(number) if !record.known.contains(&number));
    if let Some(default) = record.masks.get(&Target::DefaultAffinity).filter(|_| is_new) {
        let on_node = |cpus: &CpuSet| near_device(cpus.clone(), found, goal);
        if default.ours.iter().any(|ours| *ours == found.cpus || on_node(ours) == found.cpus) {
            return on_node(&default.original);
        }
    }
    found.cpus.clone()
}

fn wanted(target: Target, found: &Found, original: &CpuSet, limits: &Limits, goal: &Goal) -> CpuSet {
    if !goal.clears(Steer::of(target), original) {
        return original.clone();
    }
    let allowed = unless_empty(original & &goal.housekeeping, goal.housekeeping.clone());
    let Target::Interrupt(number) = target else { return allowed };
    if limits.banned_interrupts.contains(&number) && original.is_disjoint(&goal.housekeeping) {
        return original.clone();
    }
    let allowed = unless_empty(&allowed - &limits.banned_cpus, allowed);
    if limits.crowded.contains(&number) { allowed } else { near_device(allowed, found, goal) }
}

fn near_device(cpus: CpuSet, found: &Found, goal: &Goal) -> CpuSet {
    match found.node.and_then(|node| goal.numa_nodes.get(&node)) {
        Some(near) => unless_empty(&cpus & near, cpus),
        None => cpus,
    }
}

fn unless_empty(cpus: CpuSet, otherwise: CpuSet) -> CpuSet {
    if cpus.is_empty() { otherwise } else { cpus }
}
