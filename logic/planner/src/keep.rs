//! Fits the CPUs that a pod has to its demand, using none but its own.

use std::cmp::Reverse;

use numapod_topology::CpuSet;

use crate::batches::batches;
use crate::choices::{IsolatedCpus, Spread};
use crate::draft::{Draft, Member, flaw};
use crate::geometry::Geometry;
use crate::pick::pick;
use crate::placement::Found;
use crate::search::{Query, Want};

impl Draft<'_> {
    /// Keeps all of `found` that the demand allows, and fills gaps from the rest. Its CPUs must be online.
    pub(crate) fn keep(&mut self, found: &Found) {
        if found.cpus.is_empty() {
            return;
        }
        self.spare = self.allowed(&found.cpus);
        if self.demand.single_node {
            self.spare &= &main_node_cpus(self.geometry, found);
        }
        let outside = &found.cpus - &self.spare;
        self.keep_exclusive(found);
        self.pool = &(&found.pool & &self.spare) - self.geometry.machine.isolated();
        self.spare -= &self.pool;
        if flaw(self.demand).is_some() {
            self.resize_pool();
        } else if self.demand.spread == Spread::Off {
            self.refill_exclusive();
            self.resize_pool();
        } else {
            self.shrink_pool(self.demand.pool_cpus());
            self.refill_evenly(found);
        }
        self.spare |= &outside;
    }

    fn keep_exclusive(&mut self, found: &Found) {
        let isolated = self.geometry.machine.isolated();
        let mut seen: Vec<(Member, &String, CpuSet)> = (self.demand.exclusive.iter().enumerate())
            .filter_map(|(at, (name, _))| Some((Member::Container(at), name, found.exclusive.get(name)?.clone())))
            .collect();
        // A container that restarted unattended shows its whole pod's CPUs, so those with too many choose last.
        seen.sort_by_key(|(member, _, cpus)| cpus.count() > self.asked(*member));
        let mut budget = self.demand.cpus();
        for (member, name, mut cpus) in seen {
            let limit = self.asked(member).min(budget);
            cpus &= &self.spare;
            match self.demand.isolated_cpus {
                IsolatedCpus::Only => cpus &= isolated,
                IsolatedCpus::Auto if cpus.len() <= 1 || limit <= 1 => {}
                IsolatedCpus::Auto | IsolatedCpus::Never => cpus -= isolated,
            }
            if (&cpus - &found.pool).count() >= limit {
                cpus -= &found.pool;
            }
            if self.demand.whole_cores {
                cpus = self.geometry.whole_cores(&cpus);
            }
            if cpus.count() >= limit {
                let first = || batches(found, name, &cpus).into_iter().next().unwrap_or_default();
                cpus =
                    self.shrunk(member, &cpus, limit, first, |cpus, most| self.oldest(member, name, found, cpus, most));
            }
            budget -= cpus.count();
            self.spare -= &cpus;
            self.give(member, &cpus);
        }
    }

    /// What `keep` chooses of `cpus`, node by node if the member would otherwise be uneven.
    fn shrunk(
        &self,
        member: Member,
        cpus: &CpuSet,
        most: u32,
        oldest: impl FnOnce() -> CpuSet,
        keep: impl Fn(&CpuSet, u32) -> CpuSet,
    ) -> CpuSet {
        let keep = |cpus: &CpuSet, most| if cpus.count() > most { keep(cpus, most) } else { cpus.clone() };
        let kept = keep(cpus, most);
        match self.spreading(member, kept.count()) {
            Some(spreading) if !spreading.is_even(&kept) => spreading.shrink(cpus, &oldest(), keep),
            _ => kept,
        }
    }

    /// The `most` CPUs of `cpus` that a container keeps: whole batches from the oldest, then the best of the next.
    fn oldest(&self, member: Member, name: &str, found: &Found, cpus: &CpuSet, most: u32) -> CpuSet {
        let (mut kept, mut offered) = (CpuSet::new(), CpuSet::new());
        for batch in batches(found, name, cpus) {
            // A thread that was offline joins its core later. The core is as old as its first thread.
            offered |= &if self.demand.whole_cores { self.geometry.with_siblings(&batch) } else { batch };
            let want = self.want_for(member, most - kept.count());
            kept |= &pick(self.geometry, &(&offered - &kept), &want, &kept, &(&self.cpus() | &kept));
            if kept.count() == most {
                return kept;
            }
        }
        // Cores of mixed widths may add up only without some of the oldest.
        let best = self.pick_for(member, cpus, most);
        if best.len() > kept.len() { best } else { kept }
    }

    fn refill_exclusive(&mut self) {
        let isolated = self.geometry.machine.isolated();
        let pool_cpus = self.demand.pool_cpus();
        let pool_keeps = self.pool.count().max(u32::from(self.demand.needs_pool)).min(pool_cpus);
        // A stopped container shows no CPUs, and takes what its pod has wherever that is.
        let stopped = Vec::from_iter(self.needy().into_iter().filter(|&member| self.own(member).is_empty()));
        let mut needy = Vec::from_iter(self.needy().into_iter().map(|member| (member, self.own_home(member))));
        needy.sort_by_key(|(_, home)| home.is_empty());
        let anywhere = needy.iter().filter(|(member, home)| !home.is_empty() && stopped.contains(member));
        let anywhere = Vec::from_iter(anywhere.map(|&(member, _)| (member, CpuSet::new())));
        for (member, home) in needy.into_iter().chain(anywhere) {
            if member == Member::Pool || self.is_stuck_on_isolated(member) {
                continue;
            }
            let mut source = if self.pool.count() > pool_cpus { &self.spare | &self.pool } else { self.spare.clone() };
            if !home.is_empty() {
                source &= &home;
            }
            let movable = (&(&self.spare | &self.pool) - isolated).count().saturating_sub(pool_keeps);
            let want = self.want_for(member, self.lacking(member));
            let mut most = want.cpus.min(movable);
            if want.is_isolated || (most == 0 && want.singles == 1) {
                source &= isolated;
                most = want.cpus;
            }
            let cpus = self.pick_for(member, &source, most);
            self.spare -= &cpus;
            self.pool -= &cpus;
            self.give(member, &cpus);
        }
    }

    /// Part of what a member lacks could leave it with no way to be even, so it takes all or nothing.
    fn refill_evenly(&mut self, found: &Found) {
        for member in self.needy() {
            if self.spare.is_empty() || self.is_stuck_on_isolated(member) {
                continue;
            }
            let (want, home) = (self.want_for(member, self.lacking(member)), self.own_home(member));
            let from = |source: &CpuSet| {
                if want.singles == 1 {
                    return Some(self.pick_for(member, source, 1)).filter(|cpus| !cpus.is_empty());
                }
                let query = Query::new(source, &want, self.own(member));
                let preferred = self.geometry.domains_of(&found.cpus);
                self.spreading(member, self.asked(member))?.grow(query, &self.cpus(), &preferred)
            };
            let may_leave_home = home.is_empty() || self.own(member).is_empty();
            let cpus = from(&(&self.spare & &home)).or_else(|| from(&self.spare).filter(|_| may_leave_home));
            let cpus = cpus.unwrap_or_default();
            self.spare -= &cpus;
            self.give(member, &cpus);
        }
    }

    fn resize_pool(&mut self) {
        let exclusive: CpuSet = self.exclusive.iter().collect();
        // Where the exclusive containers claim the whole budget, the pool's members still keep a CPU for as long as one is left.
        let asked = self.demand.pool_cpus().max(u32::from(flaw(self.demand).is_some() && self.demand.needs_pool));
        let size = asked.min(self.demand.cpus() - exclusive.count());
        if self.pool.count() >= size {
            return self.shrink_pool(size);
        }
        let gained = pick(self.geometry, &self.spare, &Want::any(size - self.pool.count()), &self.pool, &exclusive);
        self.spare -= &gained;
        self.pool |= &gained;
    }

    fn shrink_pool(&mut self, size: u32) {
        if self.pool.count() < size || self.pool.is_empty() {
            return;
        }
        let exclusive: CpuSet = self.exclusive.iter().collect();
        let keep = |cpus: &CpuSet, most| pick(self.geometry, cpus, &Want::any(most), &CpuSet::new(), &exclusive);
        let kept = self.shrunk(Member::Pool, &self.pool, size, CpuSet::new, keep);
        self.spare |= &(&self.pool - &kept);
        self.pool = kept;
    }
}

/// The CPUs of the node on which most of the pod runs.
fn main_node_cpus(geometry: &Geometry, found: &Found) -> CpuSet {
    let in_use = &found.exclusive.values().chain([&found.pool]).collect::<CpuSet>() & &found.cpus;
    let nodes = geometry.machine.nodes().iter().map(|node| &node.cpus);
    let main = nodes.min_by_key(|cpus| Reverse((cpus.intersection_len(&in_use), cpus.intersection_len(&found.cpus))));
    main.cloned().unwrap_or_default()
}
