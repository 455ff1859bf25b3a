//! Deals newly found CPUs out to a pod's slices and pool.

use numapod_topology::CpuSet;

use crate::geometry::Geometry;
use crate::holding::Holding;
use crate::search::{Query, Search, Want, deal};

impl Holding<'_> {
    /// `gained` is exactly what the holding lacks, and meets its rules.
    pub(crate) fn carve(&mut self, gained: &CpuSet) {
        let mut isolated = gained & self.geometry.machine.isolated();
        let mut rest = gained - &isolated;
        for slice in self.needy_slices() {
            if let Some(cpu) = isolated.first().filter(|_| self.asked(slice) == 1) {
                isolated.remove(cpu);
                self.slices[slice].insert(cpu);
            }
        }
        if self.demand.whole_cores {
            self.carve_whole_cores(&mut rest);
        } else {
            for slice in self.needy_slices() {
                let cpus = self.pick_for_slice(slice, &rest, self.lacking(slice));
                rest -= &cpus;
                self.slices[slice] |= &cpus;
            }
        }
        self.pool |= &rest;
        self.part_from_pool(gained);
    }

    /// With mixed widths one slice's best cores may be the only ones that complete another, so deal them first.
    fn carve_whole_cores(&mut self, rest: &mut CpuSet) {
        let geometry = self.geometry;
        let slices = self.needy_slices();
        let shares: Vec<u32> = slices.iter().map(|&slice| self.lacking(slice)).collect();
        let stock = Search::new(geometry, Query::new(rest, &Want::default(), &CpuSet::new())).stock();
        let rows = deal(&shares, &stock, &geometry.widths).unwrap_or_default();
        for (&slice, row) in slices.iter().zip(rows.chunks(geometry.widths.len())) {
            for (&width, &cores) in geometry.widths.iter().zip(row) {
                let of_width = rest.iter().filter(|&cpu| geometry.threads(geometry.slot_of(cpu)).count() == width);
                let cpus = self.pick_for_slice(slice, &of_width.collect(), cores * width);
                *rest -= &cpus;
                self.slices[slice] |= &cpus;
            }
        }
    }

    /// Trades a slice's new threads with the pool's wherever that leaves fewer cores shared between the two.
    fn part_from_pool(&mut self, gained: &CpuSet) {
        let geometry = self.geometry;
        if self.pool.is_empty() || self.demand.whole_cores {
            return;
        }
        let movable = gained - geometry.machine.isolated();
        for slice in 0..self.slices.len() {
            let exclusive: CpuSet = self.slices.iter().collect();
            if shared_cores(geometry, &exclusive, &self.pool) == 0 {
                return;
            }
            let nodes = geometry.cpus_of(&geometry.domains_of(&self.slices[slice]));
            let ours = part_cores(geometry, &self.slices[slice]).into_iter().filter(|part| part.is_subset(&movable));
            for ours in ours {
                let exclusive: CpuSet = self.slices.iter().collect();
                let shared = shared_cores(geometry, &exclusive, &self.pool);
                let better = part_cores(geometry, &(&self.pool & &nodes)).into_iter().find(|theirs| {
                    let (exclusive, pool) = (&(&exclusive - &ours) | theirs, &(&self.pool - theirs) | &ours);
                    theirs.len() == ours.len() && shared_cores(geometry, &exclusive, &pool) < shared
                });
                if let Some(theirs) = better {
                    self.slices[slice] = &(&self.slices[slice] - &ours) | &theirs;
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
