//! Keeps one container's CPUs, or a pod pool's, in equal parts on its NUMA nodes.
//!
//! Growth takes no CPU away and a shrink adds none, so neither moves a pinned thread that it need not.

mod nodes;
mod parts;

use std::cmp::Reverse;

use numapod_topology::{CpuSet, ID_LIMIT};

use self::parts::{Bounds, Split};
use crate::geometry::{Domains, Geometry};
use crate::pick::pick;
use crate::search::{Query, Want};

pub(crate) struct Spreading<'a> {
    pub geometry: &'a Geometry,
    /// The whole count, with what is held already.
    pub want: Want,
    /// The domains that must each have a part, under `spread: all`.
    pub every: Option<Domains>,
}

impl Spreading<'_> {
    pub(crate) fn is_even(&self, cpus: &CpuSet) -> bool {
        let domains = self.every.clone().unwrap_or_else(|| self.geometry.domains_of(cpus));
        let counts = self.geometry.counts(cpus);
        let parts = domains.iter().map(|&domain| counts[domain]);
        let (least, most) = (parts.clone().min().unwrap_or(0), parts.max().unwrap_or(0));
        most - least <= self.geometry.core_width() && (least > 0 || !self.split().forbids_empty_parts)
    }

    /// The equal parts of `cpus` that hold the most of `oldest`. If it has none, what equal parts could be made around.
    ///
    /// `keep` chooses so many of one domain's CPUs.
    pub(crate) fn shrink(&self, cpus: &CpuSet, oldest: &CpuSet, keep: impl Fn(&CpuSet, u32) -> CpuSet) -> CpuSet {
        let mut domains = self.every.clone().unwrap_or_else(|| self.geometry.domains_of(cpus));
        let (has, old) = (self.geometry.counts(cpus), self.geometry.counts(oldest));
        domains.sort_by_key(|&domain| Reverse((old[domain], has[domain])));
        let bounds = Vec::from_iter(domains.iter().map(|&domain| Bounds { least: 0, most: has[domain] }));
        let counts = if self.every.is_some() { domains.len() } else { 1 }..=domains.len();
        let best = counts.filter_map(|count| self.split().parts(&bounds[..count])).min_by_key(|parts| {
            Reverse(parts.iter().zip(&domains).map(|(&part, &domain)| part.min(old[domain])).sum::<u32>())
        });
        let parts = best.unwrap_or_else(|| {
            let part = self.want.cpus / u32::try_from(domains.len()).unwrap_or(u32::MAX).max(1);
            bounds.iter().map(|it| it.most.min(part)).collect()
        });
        let kept = parts
            .iter()
            .zip(&domains)
            .filter(|(part, _)| **part > 0)
            .map(|(&part, &domain)| keep(&self.part_in(domain, cpus), part));
        kept.fold(CpuSet::new(), |all, part| &all | &part)
    }

    /// The fewest domains on which the available CPUs of `query` make equal parts, beside its memory.
    pub(crate) fn fewest_domains(&self, query: Query) -> Option<Domains> {
        nodes::fewest(self.geometry, self.split(), &self.bounds(query), query)
    }

    /// All that the CPUs which `query` is beside lack, or nothing. With none yet, `preferred` is tried first.
    ///
    /// What does not divide goes where `pod` has least, which keeps the pod set even too.
    pub(crate) fn grow(&self, query: Query, pod: &CpuSet, preferred: &[usize]) -> Option<CpuSet> {
        let (bounds, loads) = (self.bounds(query), self.geometry.counts(pod));
        let on = |domains: &[usize]| {
            let mut domains = Domains::from_slice(domains);
            domains.sort_by_key(|&domain| (loads[domain], Reverse(bounds[domain].most)));
            let parts = self.split().parts(&Vec::from_iter(domains.iter().map(|&domain| bounds[domain])))?;
            let mut gained = CpuSet::new();
            for (&domain, part) in domains.iter().zip(parts).filter(|&(&domain, part)| part > bounds[domain].least) {
                let want = self.want.resized(part - bounds[domain].least);
                let (source, own) = (self.part_in(domain, query.available), self.part_in(domain, query.beside));
                gained |= &pick(self.geometry, &source, &want, &own, &own);
            }
            // Whole cores of mixed widths may not add up to a part.
            (gained.count() + query.beside.count() == self.want.cpus).then_some(gained)
        };
        match &self.every {
            Some(every) => on(every),
            None => (query.beside.is_empty().then(|| on(preferred)).flatten())
                .or_else(|| on(&nodes::fewest(self.geometry, self.split(), &bounds, query)?)),
        }
    }

    /// By domain.
    fn bounds(&self, query: Query) -> Vec<Bounds> {
        let mut free = self.want.eligible(&self.geometry.machine, query.available);
        if !self.want.whole.is_empty() {
            free = self.geometry.whole_cores(&free);
        }
        let counts = self.geometry.counts(query.beside).into_iter().zip(self.geometry.counts(&free));
        counts.map(|(least, free)| Bounds { least, most: least + free }).collect()
    }

    fn split(&self) -> Split {
        let width = self.geometry.core_width();
        let unit = if !self.want.whole.is_empty() && self.geometry.widths.len() == 1 { width } else { 1 };
        // No machine has that many, and the sums cannot overflow.
        let total = self.want.cpus.min(ID_LIMIT + 1);
        let smallest_part = if self.want.whole.is_empty() { 1 } else { width };
        let forbids_empty_parts =
            self.every.as_ref().is_some_and(|every| (total / smallest_part) as usize >= every.len());
        Split { total, width, unit, avoids_empty_parts: self.every.is_some(), forbids_empty_parts }
    }

    fn part_in(&self, domain: usize, cpus: &CpuSet) -> CpuSet {
        cpus & &self.geometry.domains[domain].cpus
    }
}
