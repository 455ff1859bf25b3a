//! A pod's CPUs while they are being fitted to its demand, using none but its own.
//!
//! The exclusive CPUs, the pool and the spare CPUs are always disjoint, and no CPU is lost between them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use numapod_topology::CpuSet;

use crate::batches::batches;
use crate::demand::Demand;
use crate::geometry::Geometry;
use crate::placement::Found;
use crate::reason::Cause;
use crate::search::{Query, Search, Want};

pub(crate) struct Draft<'a> {
    pub geometry: &'a Geometry,
    pub demand: &'a Demand,
    /// Parallel to the demand's exclusive containers.
    pub exclusive: Vec<CpuSet>,
    pub pool: CpuSet,
    pub spare: CpuSet,
}

impl<'a> Draft<'a> {
    /// Keeps all of `found` that the demand allows, and fills gaps from the rest. Its CPUs must be online.
    pub(crate) fn new(geometry: &'a Geometry, demand: &'a Demand, found: &Found) -> Self {
        let exclusive = vec![CpuSet::new(); demand.exclusive.len()];
        let mut draft = Self { geometry, demand, exclusive, pool: CpuSet::new(), spare: found.cpus.clone() };
        if found.cpus.is_empty() {
            return draft;
        }
        let outside = if demand.single_node { &found.cpus - &main_node_cpus(geometry, found) } else { CpuSet::new() };
        draft.spare -= &outside;
        draft.keep_exclusive(found);
        draft.pool = &(&found.pool & &draft.spare) - geometry.machine.isolated();
        draft.spare -= &draft.pool;
        if flaw(demand).is_none() {
            draft.refill_exclusive();
        }
        draft.resize_pool();
        draft.spare |= &outside;
        draft
    }

    /// The pod set.
    pub(crate) fn cpus(&self) -> CpuSet {
        self.exclusive.iter().chain([&self.pool]).collect()
    }

    pub(crate) fn exclusive_by_name(&self) -> BTreeMap<String, CpuSet> {
        let mut exclusive = BTreeMap::<String, CpuSet>::new();
        for ((name, _), cpus) in self.demand.exclusive.iter().zip(&self.exclusive).filter(|(_, cpus)| !cpus.is_empty())
        {
            *exclusive.entry(name.clone()).or_default() |= cpus;
        }
        exclusive
    }

    pub(crate) fn asked(&self, container: usize) -> u32 {
        self.demand.exclusive[container].1
    }

    pub(crate) fn lacking(&self, container: usize) -> u32 {
        self.asked(container) - self.exclusive[container].count()
    }

    /// The containers that lack CPUs. The neediest is first, as it is the hardest to keep together.
    pub(crate) fn needy_containers(&self) -> Vec<usize> {
        let mut needy: Vec<usize> =
            (0..self.exclusive.len()).filter(|&container| self.lacking(container) > 0).collect();
        needy.sort_by_key(|&container| Reverse(self.lacking(container)));
        needy
    }

    /// Such a container cannot grow: it must keep its CPU, and the kernel would not balance its threads over it.
    pub(crate) fn is_isolated(&self, container: usize) -> bool {
        !self.exclusive[container].is_disjoint(self.geometry.machine.isolated())
    }

    fn keep_exclusive(&mut self, found: &Found) {
        let mut seen: Vec<(usize, CpuSet)> = (self.demand.exclusive.iter().enumerate())
            .filter_map(|(container, (name, _))| Some((container, found.exclusive.get(name)?.clone())))
            .collect();
        // A container that restarted unattended shows its whole pod's CPUs, so those with too many choose last.
        seen.sort_by_key(|(container, cpus)| cpus.count() > self.asked(*container));
        let mut budget = self.demand.cpus();
        for (container, mut cpus) in seen {
            let limit = self.asked(container).min(budget);
            cpus &= &self.spare;
            if cpus.len() > 1 && limit > 1 {
                cpus -= self.geometry.machine.isolated();
            }
            if (&cpus - &found.pool).count() >= limit {
                cpus -= &found.pool;
            }
            if self.demand.whole_cores {
                cpus = self.geometry.whole_cores(&cpus);
            }
            if cpus.count() > limit {
                cpus = self.oldest(container, found, &cpus, limit);
            }
            budget -= cpus.count();
            self.spare -= &cpus;
            self.exclusive[container] = cpus;
        }
    }

    /// The `most` CPUs of `cpus` that a container keeps: whole batches from the oldest, then the best of the next.
    fn oldest(&self, container: usize, found: &Found, cpus: &CpuSet, most: u32) -> CpuSet {
        let (mut kept, mut offered) = (CpuSet::new(), CpuSet::new());
        for batch in batches(found, &self.demand.exclusive[container].0, cpus) {
            // A thread that was offline joins its core later. The core is as old as its first thread.
            offered |= &if self.demand.whole_cores { self.geometry.with_siblings(&batch) } else { batch };
            let want = self.want_for(container, most - kept.count());
            kept |= &pick(self.geometry, &(&offered - &kept), want, &kept, &(&self.cpus() | &kept));
            if kept.count() == most {
                return kept;
            }
        }
        // Cores of mixed widths may add up only without some of the oldest.
        let best = self.pick_for(container, cpus, most);
        if best.len() > kept.len() { best } else { kept }
    }

    fn refill_exclusive(&mut self) {
        let isolated = self.geometry.machine.isolated();
        let pool_cpus = self.demand.pool_cpus();
        let pool_keeps = self.pool.count().max(u32::from(self.demand.needs_pool)).min(pool_cpus);
        for container in self.needy_containers() {
            if self.is_isolated(container) {
                continue;
            }
            let mut source = if self.pool.count() > pool_cpus { &self.spare | &self.pool } else { self.spare.clone() };
            let movable = (&(&self.spare | &self.pool) - isolated).count().saturating_sub(pool_keeps);
            let mut most = self.lacking(container).min(movable);
            if most == 0 && self.asked(container) == 1 {
                source &= isolated;
                most = 1;
            }
            let cpus = self.pick_for(container, &source, most);
            self.spare -= &cpus;
            self.pool -= &cpus;
            self.exclusive[container] |= &cpus;
        }
    }

    fn resize_pool(&mut self) {
        let exclusive: CpuSet = self.exclusive.iter().collect();
        // Where the exclusive containers claim the whole budget, the pool's members still keep a CPU for as long as one is left.
        let asked = self.demand.pool_cpus().max(u32::from(flaw(self.demand).is_some() && self.demand.needs_pool));
        let size = asked.min(self.demand.cpus() - exclusive.count());
        if self.pool.count() > size {
            let kept = pick(self.geometry, &self.pool, Want::any(size), &CpuSet::new(), &exclusive);
            self.spare |= &(&self.pool - &kept);
            self.pool = kept;
        } else {
            let gained = pick(self.geometry, &self.spare, Want::any(size - self.pool.count()), &self.pool, &exclusive);
            self.spare -= &gained;
            self.pool |= &gained;
        }
    }

    /// The best CPUs of `source` to add to a container: `most` of them, or as many as its rules allow.
    pub(crate) fn pick_for(&self, container: usize, source: &CpuSet, most: u32) -> CpuSet {
        pick(self.geometry, source, self.want_for(container, most), &self.exclusive[container], &self.cpus())
    }

    fn want_for(&self, container: usize, cpus: u32) -> Want {
        let want = if self.demand.whole_cores { Want::whole(cpus) } else { Want::any(cpus) };
        Want { singles: u32::from(self.asked(container) == 1).min(cpus), ..want }
    }
}

/// What is wrong with a demand in itself, on any machine.
pub(crate) fn flaw(demand: &Demand) -> Option<Cause> {
    let (budget, exclusive) = (demand.budget?, demand.exclusive_cpus());
    if exclusive > budget {
        Some(Cause::OverBudget { budget, exclusive })
    } else {
        (exclusive == budget && demand.needs_pool).then_some(Cause::EmptyPool { budget })
    }
}

/// The CPUs of the node on which most of the pod runs.
fn main_node_cpus(geometry: &Geometry, found: &Found) -> CpuSet {
    let in_use = &found.exclusive.values().chain([&found.pool]).collect::<CpuSet>() & &found.cpus;
    let nodes = geometry.machine.nodes().iter().map(|node| &node.cpus);
    let main = nodes.min_by_key(|cpus| Reverse((cpus.intersection_len(&in_use), cpus.intersection_len(&found.cpus))));
    main.cloned().unwrap_or_default()
}

/// Up to `most` threads of `source` that share a core with `own`.
pub(crate) fn siblings(geometry: &Geometry, own: &CpuSet, source: &CpuSet, most: u32) -> CpuSet {
    let balanced = source - geometry.machine.isolated();
    let mut taken = CpuSet::new();
    for sibling in own.iter().flat_map(|cpu| geometry.threads(geometry.slot_of(cpu))) {
        if balanced.contains(sibling) && taken.count() < most {
            taken.insert(sibling);
        }
    }
    taken
}

/// As much of a want of at most one share as `source` can meet, beside `own` and near `pod`.
fn pick(geometry: &Geometry, source: &CpuSet, want: Want, own: &CpuSet, pod: &CpuSet) -> CpuSet {
    let is_strict = !want.whole.is_empty();
    let balanced = source - geometry.machine.isolated();
    if want.cpus == 0 || source.is_empty() {
        return CpuSet::new();
    }
    if !is_strict && want.singles == 0 && balanced.count() <= want.cpus {
        return balanced;
    }
    let first = siblings(geometry, own, source, if is_strict { 0 } else { want.cpus });
    let (source, anchors) = (source - &first, geometry.domains_of(pod));
    let most =
        (want.cpus - first.count()).min(if is_strict { geometry.whole_cores(&source).count() } else { u32::MAX });
    let choice = (1..=most).rev().find_map(|cpus| {
        let want = Want { singles: want.singles, ..if is_strict { Want::whole(cpus) } else { Want::any(cpus) } };
        Search::new(geometry, Query { anchors: &anchors, ..Query::new(&source, &want, own) }).run()
    });
    choice.map_or_else(|| first.clone(), |choice| &first | &choice.cpus)
}
