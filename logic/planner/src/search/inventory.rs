//! Chooses CPUs within given domains: whole cores, then the fewest L3 groups, then the tightest fit.
//!
//! Fitting works on counts per L3 group, so that many sets of domains can be compared cheaply.
//! Only the winner's CPUs are named.

use std::cmp::Reverse;
use std::ops::Range;

use numapod_topology::CpuSet;
use smallvec::SmallVec;

use super::want::{Counts, Stock, Want, deal};
use crate::geometry::Geometry;

/// The available threads of one core.
#[derive(Clone, Copy)]
struct Piece {
    slot: usize,
    cpus: u32,
}

/// What one L3 group has available in one domain.
struct Group {
    l3: usize,
    stock: Stock,
    pieces: Range<usize>,
}

/// A set of available CPUs, sorted into cores, L3 groups and domains.
pub(crate) struct Inventory<'a> {
    geometry: &'a Geometry,
    available: CpuSet,
    pieces: Vec<Piece>,
    groups: Vec<Group>,
    groups_by_domain: Vec<Range<usize>>,
}

/// The L3 groups to take from, and how good that is.
pub(crate) struct Fit {
    groups: SmallVec<[usize; 16]>,
    stock: Stock,
    want: Want,
    /// Not counting those that the pod is on already.
    pub l3_groups: usize,
}

impl Fit {
    /// The CPUs that do not come as whole cores.
    pub(crate) fn split_cpus(&self) -> u32 {
        self.want.cpus - self.want.whole_cpus()
    }

    /// Whether a core that is free must be split, for want of a used one with enough free threads.
    pub(crate) fn breaks_core(&self) -> bool {
        self.split_cpus() > self.stock.largest_part
    }

    pub(crate) fn spare_cpus(&self) -> u32 {
        self.stock.cpus - self.want.cpus
    }
}

impl<'a> Inventory<'a> {
    pub(crate) fn new(geometry: &'a Geometry, available: CpuSet) -> Self {
        // Most searches are among a few CPUs, so only the slots that have any are visited.
        let mut counts = SmallVec::<[u16; 256]>::from_elem(0, geometry.slots.len());
        let mut marks = SmallVec::<[u64; 8]>::from_elem(0, geometry.slots.len().div_ceil(64));
        let (counts, marks) = (&mut counts[..], &mut marks[..]);
        for slot in available.iter().map(|cpu| geometry.slot_of(cpu)) {
            counts[slot] += 1;
            marks[slot / 64] |= 1 << (slot % 64);
        }

        let slots = marks.iter().map(|word| word.count_ones() as usize).sum();
        let mut pieces = Vec::with_capacity(slots);
        let mut groups: Vec<Group> =
            Vec::with_capacity(slots.min(geometry.machine.l3_groups().len() + geometry.domains.len()));
        let mut groups_by_domain = vec![0..0; geometry.domains.len()];
        let mut place = None;
        for index in positions(marks) {
            let cpus = u32::from(counts[index]);
            let slot = &geometry.slots[index];
            if place.replace((slot.domain, slot.l3)) != Some((slot.domain, slot.l3)) {
                let range = &mut groups_by_domain[slot.domain];
                *range = groups.len() - range.len()..groups.len() + 1;
                let stock = Stock::empty(&geometry.widths);
                groups.push(Group { l3: slot.l3, stock, pieces: pieces.len()..pieces.len() });
            }
            pieces.push(Piece { slot: index, cpus });
            let Some(Group { stock, pieces, .. }) = groups.last_mut() else { continue };
            pieces.end += 1;
            stock.cpus += cpus;
            if cpus == geometry.widths[slot.class] {
                stock.whole_cpus += cpus;
                stock.cores[slot.class] += 1;
            } else {
                stock.largest_part = stock.largest_part.max(cpus);
            }
        }
        Self { geometry, available, pieces, groups, groups_by_domain }
    }

    fn groups_in(&self, domains: &[usize]) -> impl Iterator<Item = usize> {
        domains.iter().flat_map(|&domain| self.groups_by_domain[domain].clone())
    }

    fn sum(&self, groups: impl Iterator<Item = usize>) -> Stock {
        let mut stock = Stock::empty(&self.geometry.widths);
        groups.for_each(|group| stock += &self.groups[group].stock);
        stock
    }

    pub(crate) fn stock(&self, domains: &[usize]) -> Stock {
        self.sum(self.groups_in(domains))
    }

    /// [`Stock::cpus`] alone, which is cheaper.
    pub(crate) fn cpus(&self, domains: &[usize]) -> u32 {
        self.groups_in(domains).map(|group| self.groups[group].stock.cpus).sum()
    }

    pub(crate) fn total(&self) -> Stock {
        self.sum(0..self.groups.len())
    }

    /// Starts from the pod's own L3 groups, then adds the largest group until some group would finish
    /// the job, and ends with the tightest of those. With one core width that gives the fewest groups.
    pub(crate) fn fit(&self, domains: &[usize], want: &Want, own_l3: &[usize]) -> Option<Fit> {
        let widths = &self.geometry.widths;
        let want = want.most_whole(&self.stock(domains), widths)?;
        let mut fit = Fit { stock: Stock::empty(widths), groups: SmallVec::new(), want, l3_groups: 0 };
        let mut others = SmallVec::<[usize; 16]>::new();
        for group in self.groups_in(domains) {
            if own_l3.binary_search(&self.groups[group].l3).is_ok() {
                fit.stock += &self.groups[group].stock;
                fit.groups.push(group);
            } else {
                others.push(group);
            }
        }

        while !fit.want.fits(&fit.stock, widths) {
            let next = self.tightest_finisher(&fit, &others).or_else(|| self.largest(&others))?;
            let group = others.remove(next);
            let l3 = self.groups[group].l3;
            fit.l3_groups += usize::from(fit.groups.iter().all(|&taken| self.groups[taken].l3 != l3));
            fit.stock += &self.groups[group].stock;
            fit.groups.push(group);
        }
        Some(fit)
    }

    fn tightest_finisher(&self, fit: &Fit, groups: &[usize]) -> Option<usize> {
        let (whole_cpus, split_cpus) = (fit.want.whole_cpus(), fit.split_cpus());
        let mut best = None;
        for (position, &group) in groups.iter().enumerate() {
            let stock = &self.groups[group].stock;
            if fit.stock.cpus + stock.cpus < fit.want.cpus || fit.stock.whole_cpus + stock.whole_cpus < whole_cpus {
                continue;
            }
            let breaks_core = split_cpus > stock.largest_part.max(fit.stock.largest_part);
            let key = (breaks_core, stock.cpus, position);
            if best.is_none_or(|best| key < best) {
                // With one width, the sums tell all.
                let with_group = || self.sum(fit.groups.iter().copied().chain([group]));
                let widths = &self.geometry.widths;
                best = (widths.len() == 1 || fit.want.fits(&with_group(), widths)).then_some(key).or(best);
            }
        }
        best.map(|(.., position)| position)
    }

    fn largest(&self, groups: &[usize]) -> Option<usize> {
        (0..groups.len()).min_by_key(|&position| {
            let stock = &self.groups[groups[position]].stock;
            Reverse((stock.whole_cpus, stock.cpus))
        })
    }

    /// Names the CPUs of a fit that this inventory made.
    pub(crate) fn take(&self, fit: &Fit) -> Option<CpuSet> {
        let Geometry { widths, slots, .. } = self.geometry;
        let rows = deal(&fit.want.whole, &fit.stock, widths)?;
        let mut cores_due: Counts =
            (0..widths.len()).map(|class| rows.iter().skip(class).step_by(widths.len()).sum()).collect();

        let mut taken = CpuSet::new();
        let mut rest = Vec::new();
        for &piece in fit.groups.iter().flat_map(|&group| &self.pieces[self.groups[group].pieces.clone()]) {
            let class = slots[piece.slot].class;
            if piece.cpus == widths[class] && cores_due[class] > 0 {
                cores_due[class] -= 1;
                taken.extend(slots[piece.slot].threads.iter().copied());
            } else if fit.split_cpus() > 0 {
                rest.push(piece);
            }
        }

        // The rest comes from as few cores as possible, and from the smallest piece that is enough.
        let mut lacking = fit.split_cpus();
        while lacking > 0 {
            let best = (0..rest.len()).min_by_key(|&at| (lacking.saturating_sub(rest[at].cpus), rest[at].cpus))?;
            let piece = rest.remove(best);
            let threads = self.geometry.threads(piece.slot).iter().filter(|&cpu| self.available.contains(cpu));
            taken.extend(threads.take(lacking as usize));
            lacking = lacking.saturating_sub(piece.cpus);
        }
        Some(taken)
    }
}

/// Of the bits that are set, lowest first.
fn positions(words: &[u64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(index, &word)| {
        let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(move |rest| index * 64 + rest.trailing_zeros() as usize)
    })
}
