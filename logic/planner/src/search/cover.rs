//! Finds the fewest domains that together hold several resources, and of those the nearest together.
//!
//! This is a multi-dimensional cover, which is NP-hard. A depth-first search with pruning solves it
//! exactly within its [`Effort`]. Past that, a greedy cover regrouped around one domain after another
//! stands in, so the whole is polynomial. Either way a set is found whenever one exists.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::geometry::{Domains, Geometry};

/// How far the search goes.
#[derive(Clone, Copy)]
struct Effort {
    steps: u32,
    /// Equally near sets that go on to be compared by their cores.
    ties: usize,
}

/// Up to this many candidates, the steps of [`THOROUGH`] visit every subset with no help from pruning.
const FEW: usize = 11;
/// Nine nodes give at most 126 ties.
const THOROUGH: Effort = Effort { steps: 4096, ties: 128 };
/// Among more, no affordable number of steps would finish, except for pairs.
const BRIEF: Effort = Effort { steps: 256, ties: 8 };
/// How many of the regrouped sets, those closest around their centres, have their full cost worked out.
const REGROUPED: usize = 8;

type Amounts = SmallVec<[u64; 8]>;

/// One resource: how much is lacking, and how much each domain has.
pub(crate) struct Dimension {
    pub need: u64,
    pub supply: Vec<u64>,
}

pub(crate) struct Cover<'a> {
    pub geometry: &'a Geometry,
    pub dimensions: &'a [Dimension],
    /// These hold the need when all are taken.
    pub candidates: Domains,
    /// What taking a domain costs, beside its distance to the others taken.
    pub pull: &'a [u64],
    /// The last word on a set whose sums suffice. A superset of an accepted set is accepted.
    pub accepts: &'a dyn Fn(&[usize]) -> bool,
}

/// The best sets so far: all of one size and one cost.
struct Finalists {
    most: usize,
    sets: Vec<Domains>,
    cost: u64,
}

impl Finalists {
    fn has_use_for(&self, cost: u64) -> bool {
        self.sets.is_empty() || cost < self.cost || (cost == self.cost && self.sets.len() < self.most)
    }

    fn offer(&mut self, set: &[usize], cost: u64) {
        if !self.has_use_for(cost) {
            return;
        }
        if cost < self.cost {
            self.sets.clear();
        }
        self.cost = cost;
        self.sets.push(Domains::from_slice(set));
    }
}

impl Cover<'_> {
    pub(crate) fn solve(mut self) -> Vec<Domains> {
        let bounds = self.dimensions.iter().map(|dimension| (dimension.fewest(&self.candidates), dimension));
        // With no dimension lacking, `accepts` alone decides.
        let (fewest, scarcest) = bounds.min_by_key(|&(fewest, _)| Reverse(fewest)).unzip();
        let by_size = |domain: &usize| Reverse(scarcest.map(|dimension| dimension.supply[*domain]));
        // Largest first: if one resource alone decides, the first set tried is a smallest one.
        self.candidates.sort_by_key(by_size);
        let effort = if self.candidates.len() <= FEW { THOROUGH } else { BRIEF };

        let mut walk = Walk::new(&self, effort);
        for size in fewest.unwrap_or(1)..=self.candidates.len() {
            walk.steps = if size <= 2 { THOROUGH.steps } else { walk.steps.min(effort.steps) };
            walk.descend(0, size, 0);
            if walk.steps == 0 || !walk.finalists.sets.is_empty() {
                break;
            }
        }
        let Walk { mut finalists, steps, .. } = walk;
        if steps == 0 {
            let mut start = finalists.sets.first().cloned().unwrap_or_else(|| self.greedy());
            start.sort_by_key(by_size);
            finalists.offer(&start, self.cost(&start));
            for set in self.regrouped(&start).chunks(start.len().max(1)) {
                finalists.offer(set, self.cost(set));
            }
        }
        finalists.sets
    }

    fn cost(&self, set: &[usize]) -> u64 {
        (0..set.len()).map(|at| self.pull[set[at]] + self.geometry.distance_to_all(set[at], &set[..at])).sum()
    }

    fn totals(&self, set: &[usize]) -> Amounts {
        self.dimensions.iter().map(|dimension| dimension.total(set)).collect()
    }

    fn holds(&self, set: &[usize]) -> bool {
        self.dimensions.iter().all(|dimension| dimension.total(set) >= dimension.need) && (self.accepts)(set)
    }

    /// Adds the domain that covers the largest share of what is lacking, then drops any that proved needless.
    fn greedy(&self) -> Domains {
        let (mut set, mut rest) = (Domains::new(), self.candidates.clone());
        while !self.holds(&set) {
            let totals = self.totals(&set);
            let share = |domain: usize| -> f64 {
                let shares = self.dimensions.iter().zip(&totals).map(|(dimension, &total)| {
                    dimension.supply[domain].min(dimension.need.saturating_sub(total)) as f64 / dimension.need as f64
                });
                shares.sum()
            };
            let shares = rest.iter().map(|&domain| share(domain)).enumerate();
            let Some((best, _)) = shares.min_by(|(_, a), (_, b)| b.total_cmp(a)) else { break };
            set.push(rest.remove(best));
        }
        for position in (0..set.len()).rev() {
            let domain = set.remove(position);
            if !self.holds(&set) {
                set.insert(position, domain);
            }
        }
        set
    }

    /// Sets as large as `start`, one after another: the closest of those regrouped around each centre.
    fn regrouped(&self, start: &[usize]) -> Vec<usize> {
        let mut roles = vec![Role::Other; self.geometry.domains.len()];
        self.candidates.iter().for_each(|&domain| roles[domain] = Role::Candidate);
        start.iter().for_each(|&domain| roles[domain] = Role::InStart);
        let (size, totals) = (start.len(), self.totals(start));
        let centres = self.centres();
        let (mut sets, mut reaches) = (start.repeat(centres.len()), Vec::with_capacity(centres.len()));
        for (index, (set, &centre)) in sets.chunks_mut(size.max(1)).zip(&centres).enumerate() {
            self.regroup(set, &mut Amounts::from_slice(&totals), &roles, centre);
            let pull: u64 = set.iter().map(|&domain| self.pull[domain]).sum();
            reaches.push((2 * pull + size as u64 * self.geometry.distance_to_all(centre, set), index));
        }
        reaches.sort_unstable();
        reaches.iter().take(REGROUPED).flat_map(|&(_, index)| &sets[index * size..][..size]).copied().collect()
    }

    /// The candidates, less the nearest neighbours of an earlier one, around which much the same set would form.
    fn centres(&self) -> Vec<usize> {
        let (mut centres, mut is_covered) = (Vec::new(), vec![false; self.geometry.domains.len()]);
        for &centre in &self.candidates {
            if is_covered[centre] {
                continue;
            }
            centres.push(centre);
            let others = self.geometry.nearest(centre).iter().filter(|&&domain| domain != centre);
            let distance = |&domain: &usize| self.geometry.distance(centre, domain);
            let least = others.clone().next().map(distance);
            others.take_while(|domain| Some(distance(domain)) == least).for_each(|&domain| is_covered[domain] = true);
        }
        centres
    }

    /// Walks outward from `centre`, swapping each domain in for the smallest member not yet reached, where it can.
    fn regroup(&self, set: &mut [usize], totals: &mut [u64], roles: &[Role], centre: usize) {
        let mut movable = set.len();
        for &domain in self.geometry.nearest(centre).iter().filter(|&&domain| roles[domain] != Role::Other) {
            let Some(last) = movable.checked_sub(1) else { break };
            if roles[domain] == Role::InStart
                && let Some(position) = set[..movable].iter().position(|&member| member == domain)
            {
                (position..last).for_each(|at| set.swap(at, at + 1));
                movable = last;
                continue;
            }
            let out = set[last];
            let swapped = |dimension: &Dimension, total: u64| {
                total.saturating_sub(dimension.supply[out]).saturating_add(dimension.supply[domain])
            };
            if self.dimensions.iter().zip(&*totals).any(|(it, &total)| swapped(it, total) < it.need) {
                continue;
            }
            set[last] = domain;
            if (self.accepts)(set) {
                self.dimensions.iter().zip(&mut *totals).for_each(|(it, total)| *total = swapped(it, *total));
                movable = last;
            } else {
                set[last] = out;
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    InStart,
    Candidate,
    Other,
}

impl Dimension {
    /// How many of these domains it takes at the least.
    pub(crate) fn fewest(&self, domains: &[usize]) -> usize {
        let mut supplies: Vec<u64> = domains.iter().map(|&domain| self.supply[domain]).collect();
        supplies.sort_unstable();
        let (mut lacking, mut count) = (self.need, 0);
        while let Some(supply) = supplies.pop().filter(|_| lacking > 0) {
            lacking = lacking.saturating_sub(supply);
            count += 1;
        }
        count
    }

    pub(crate) fn total(&self, domains: &[usize]) -> u64 {
        domains.iter().fold(0, |sum, &domain| sum.saturating_add(self.supply[domain]))
    }
}

/// The exact search: every set of one size, in the order of the candidates.
struct Walk<'a> {
    cover: &'a Cover<'a>,
    /// By position and dimension: the largest supply from that candidate on.
    largest_from: Vec<u64>,
    least_pull: u64,
    least_distance: u64,
    /// By depth and dimension: what the domains taken so far still lack.
    lacking: Vec<u64>,
    taken: Vec<usize>,
    finalists: Finalists,
    steps: u32,
}

impl<'a> Walk<'a> {
    fn new(cover: &'a Cover<'a>, effort: Effort) -> Self {
        let Cover { geometry, dimensions, candidates, pull, .. } = cover;
        let width = dimensions.len();
        let mut largest_from = vec![0; (candidates.len() + 1) * width];
        for (position, &domain) in candidates.iter().enumerate().rev() {
            for (index, dimension) in dimensions.iter().enumerate() {
                let cell = position * width + index;
                largest_from[cell] = dimension.supply[domain].max(largest_from[cell + width]);
            }
        }
        let mut lacking: Vec<u64> = dimensions.iter().map(|dimension| dimension.need).collect();
        lacking.resize(largest_from.len(), 0);
        let to_neighbour = |&from: &usize| {
            geometry.nearest(from).iter().find(|&&to| to != from).map(|&to| geometry.distance(from, to))
        };
        Self {
            cover,
            largest_from,
            least_pull: candidates.iter().map(|&domain| pull[domain]).min().unwrap_or(0),
            least_distance: candidates.iter().filter_map(to_neighbour).min().unwrap_or(0),
            lacking,
            taken: Vec::new(),
            finalists: Finalists { most: effort.ties, sets: Vec::new(), cost: 0 },
            steps: effort.steps,
        }
    }

    fn descend(&mut self, from: usize, picks: usize, cost: u64) {
        let Cover { geometry, dimensions, candidates, pull, accepts } = self.cover;
        let (width, depth) = (dimensions.len(), self.taken.len());
        if picks == 0 {
            if self.lacking[depth * width..][..width].iter().all(|&lack| lack == 0) && accepts(&self.taken) {
                self.finalists.offer(&self.taken, cost);
            }
            return;
        }
        let later = picks as u64 - 1;
        let later_pairs = later * (depth as u64 + 1) + later * later.saturating_sub(1) / 2;
        let least_later_cost = later * self.least_pull + later_pairs * self.least_distance;

        for (position, &domain) in candidates[..=candidates.len() - picks].iter().enumerate().skip(from) {
            let (lacking, next) = self.lacking[depth * width..].split_at_mut(width);
            let largest = &self.largest_from[position * width..];
            if self.steps == 0 || lacking.iter().zip(largest).any(|(&lack, most)| most.saturating_mul(later + 1) < lack)
            {
                return;
            }
            self.steps -= 1;
            let cost = cost + pull[domain] + geometry.distance_to_all(domain, &self.taken);
            if !self.finalists.has_use_for(cost + least_later_cost) {
                continue;
            }
            for ((next, lack), dimension) in next.iter_mut().zip(lacking).zip(*dimensions) {
                *next = lack.saturating_sub(dimension.supply[domain]);
            }
            self.taken.push(domain);
            self.descend(position + 1, picks - 1, cost);
            self.taken.pop();
        }
    }
}
