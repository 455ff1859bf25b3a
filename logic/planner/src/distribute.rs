//! Deals newly found CPUs out to a pod's exclusive containers and its pool.

use numapod_topology::CpuSet;

use crate::draft::Draft;
use crate::geometry::Geometry;
use crate::search::{Query, Search, Want, deal};

impl Draft<'_> {
    /// `gained` is exactly what the draft lacks, and meets its rules.
    pub(crate) fn distribute(&mut self, gained: &CpuSet) {
        let mut isolated = gained & self.geometry.machine.isolated();
        let mut rest = gained - &isolated;
        for container in self.needy_containers() {
            if let Some(cpu) = isolated.first().filter(|_| self.asked(container) == 1) {
                isolated.remove(cpu);
                self.exclusive[container].insert(cpu);
            }
        }
        if self.demand.whole_cores {
            self.distribute_whole_cores(&mut rest);
        } else {
            for container in self.needy_containers() {
                let cpus = self.pick_for(container, &rest, self.lacking(container));
                rest -= &cpus;
                self.exclusive[container] |= &cpus;
            }
        }
        self.pool |= &rest;
        self.part_from_pool(gained);
    }

    /// With mixed widths one container's best cores may be the only ones that complete another, so deal them first.
    fn distribute_whole_cores(&mut self, rest: &mut CpuSet) {
        let geometry = self.geometry;
        let needy = self.needy_containers();
        let shares: Vec<u32> = needy.iter().map(|&container| self.lacking(container)).collect();
        let stock = Search::new(geometry, Query::new(rest, &Want::default(), &CpuSet::new())).stock();
        let rows = deal(&shares, &stock, &geometry.widths).unwrap_or_default();
        for (&container, row) in needy.iter().zip(rows.chunks(geometry.widths.len())) {
            for (&width, &cores) in geometry.widths.iter().zip(row) {
                let of_width = rest.iter().filter(|&cpu| geometry.threads(geometry.slot_of(cpu)).count() == width);
                let cpus = self.pick_for(container, &of_width.collect(), cores * width);
                *rest -= &cpus;
                self.exclusive[container] |= &cpus;
            }
        }
    }

    /// Trades a container's new threads with the pool's wherever that leaves fewer cores shared between the two.
    fn part_from_pool(&mut self, gained: &CpuSet) {
        let geometry = self.geometry;
        if self.pool.is_empty() || self.demand.whole_cores {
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
    let parts = cpus.iter().filter_map(|cpu| {
        let core = geometry.threads(geometry.slot_of(cpu));
        (!core.is_subset(cpus)).then(|| core & cpus).filter(|part| part.first() == Some(cpu))
    });
    parts.collect()
}

fn shared_cores(geometry: &Geometry, exclusive: &CpuSet, pool: &CpuSet) -> usize {
    part_cores(geometry, &(&geometry.with_siblings(pool) & exclusive)).len()
}
