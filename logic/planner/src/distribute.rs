//! Deals newly found CPUs out to a pod's exclusive containers and its pool.

use numapod_topology::CpuSet;

use crate::draft::{Draft, Member, Members};
use crate::geometry::Geometry;
use crate::search::{Query, Search, deal};

impl Draft<'_> {
    /// `gained` is exactly what these members lack, and meets their rules.
    pub(crate) fn distribute(&mut self, members: &[Member], gained: &CpuSet) {
        let needy = |draft: &Self| -> Members {
            draft.needy().into_iter().filter(|member| *member != Member::Pool && members.contains(member)).collect()
        };
        if let [member] = members {
            self.give(*member, gained);
            return self.part_from_pool(gained);
        }
        let mut rest = gained.clone();
        for member in needy(self) {
            if self.demand.prefers_isolated(self.asked(member)) {
                let cpu = CpuSet::from_iter((&rest & self.geometry.machine.isolated()).first());
                rest -= &cpu;
                self.give(member, &cpu);
            }
        }
        if self.demand.whole_cores {
            self.distribute_whole_cores(&needy(self), &mut rest);
        } else {
            for member in needy(self) {
                let cpus = self.pick_for(member, &rest, self.lacking(member));
                rest -= &cpus;
                self.give(member, &cpus);
            }
        }
        self.pool |= &rest;
        self.part_from_pool(gained);
    }

    /// With mixed widths one container's best cores may be the only ones that complete another, so deal them first.
    fn distribute_whole_cores(&mut self, needy: &[Member], rest: &mut CpuSet) {
        let (geometry, want) = (self.geometry, self.want(needy));
        let stock = Search::new(geometry, Query::new(rest, &want, &CpuSet::new())).stock();
        let rows = deal(&want.whole, &stock, &geometry.widths).unwrap_or_default();
        for (&member, row) in needy.iter().zip(rows.chunks(geometry.widths.len())) {
            for (&width, &cores) in geometry.widths.iter().zip(row) {
                let of_width = rest.iter().filter(|&cpu| geometry.core_of(cpu).len() == width as usize);
                let cpus = self.pick_for(member, &of_width.collect(), cores * width);
                *rest -= &cpus;
                self.give(member, &cpus);
            }
        }
    }

    /// Trades a container's new threads with the pool's wherever that leaves fewer cores shared between the two.
    fn part_from_pool(&mut self, gained: &CpuSet) {
        let geometry = self.geometry;
        if self.demand.whole_cores || geometry.on_split_cores(&self.pool).next().is_none() {
            return;
        }
        let movable = gained - geometry.machine.isolated();
        for container in 0..self.exclusive.len() {
            let exclusive: CpuSet = self.exclusive.iter().collect();
            if shared_cores(geometry, &exclusive, &self.pool) == 0 {
                return;
            }
            let nodes = geometry.cpus_of(&geometry.domains_of(&self.exclusive[container]));
            let ours =
                part_cores(geometry, &self.exclusive[container]).into_iter().filter(|part| part.is_subset(&movable));
            for ours in ours {
                let exclusive: CpuSet = self.exclusive.iter().collect();
                let shared = shared_cores(geometry, &exclusive, &self.pool);
                let better = part_cores(geometry, &(&self.pool & &nodes)).into_iter().find(|theirs| {
                    let (exclusive, pool) = (&(&exclusive - &ours) | theirs, &(&self.pool - theirs) | &ours);
                    theirs.len() == ours.len() && shared_cores(geometry, &exclusive, &pool) < shared
                });
                if let Some(theirs) = better {
                    self.exclusive[container] = &(&self.exclusive[container] - &ours) | &theirs;
                    self.pool = &(&self.pool - &theirs) | &ours;
                }
            }
        }
    }
}

/// `cpus` core by core, for the cores that it has only a part of.
fn part_cores(geometry: &Geometry, cpus: &CpuSet) -> Vec<CpuSet> {
    let parts = geometry.on_split_cores(cpus).filter_map(|cpu| {
        Some(geometry.threads(geometry.slot_of(cpu)) & cpus).filter(|part| part.first() == Some(cpu))
    });
    parts.collect()
}

fn shared_cores(geometry: &Geometry, exclusive: &CpuSet, pool: &CpuSet) -> usize {
    part_cores(geometry, &(&geometry.with_siblings(pool) & exclusive)).len()
}
