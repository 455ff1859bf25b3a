//! The order of choice. One search serves arrivals, growth, shrinking, and sharing out a pod set.
//!
//! [`cover`] settles how many domains and how near; [`inventory`] judges the cores within them; a
//! [`Score`] puts the two in order.

mod cover;
mod inventory;
mod want;

use numapod_topology::CpuSet;

pub(crate) use self::cover::{Cover, Dimension};
use self::inventory::{Fit, Inventory};
pub(crate) use self::want::{Stock, Want, deal};
use crate::devices::stranded_cpus;
use crate::geometry::{Domains, Geometry};
use crate::memory::Need;
use crate::reason::Rule;

/// Compares equally large sets of domains. Less is better, and the fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Score {
    distance: u64,
    split_cpus: u32,
    l3_groups: usize,
    mixes_kinds: bool,
    kind: usize,
    stranded_cpus: u32,
    spare_in_domains: u32,
    breaks_core: bool,
    spare_in_l3: u32,
}

impl Score {
    /// The first rule that tells two scores apart.
    pub(crate) fn deciding_rule(&self, other: &Self) -> Rule {
        if self.distance != other.distance {
            Rule::Nearest
        } else if self.split_cpus != other.split_cpus {
            Rule::WholeCores
        } else if self.l3_groups != other.l3_groups {
            Rule::FewestL3
        } else if (self.mixes_kinds, self.kind) != (other.mixes_kinds, other.kind) {
            Rule::CoreKind
        } else if self.stranded_cpus != other.stranded_cpus {
            Rule::FreeDevices
        } else if self != other {
            Rule::TightestFit
        } else {
            Rule::LowestId
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub available: &'a CpuSet,
    pub want: &'a Want,
    /// CPUs to stay beside: their domains and L3 groups are used first, and count as free of cost.
    pub beside: &'a CpuSet,
    /// Domains to be near, where equally few domains would do.
    pub anchors: &'a [usize],
    pub memory: &'a [Need],
    /// By domain, the CPUs to leave for free devices. Empty if there are none to mind.
    pub device_cpus: &'a [u32],
    pub single_node: bool,
}

pub(crate) struct Choice {
    pub cpus: CpuSet,
    /// Those of `beside` included. Some may be there for their memory alone.
    pub domains: Domains,
    pub score: Score,
    /// Where one more domain was enough: each domain that would have done, the winner included.
    pub contenders: Vec<(usize, Score)>,
}

/// A set of domains, fitted.
struct Trial {
    domains: Domains,
    score: Score,
    /// `None` for cores of any kind.
    kind: Option<usize>,
    fit: Fit,
}

pub(crate) struct Search<'a> {
    geometry: &'a Geometry,
    query: Query<'a>,
    inventory: Inventory<'a>,
    /// Of each kind of core, on a hybrid machine.
    by_kind: Vec<Inventory<'a>>,
    /// The isolated CPUs that this query could use.
    isolated: CpuSet,
    base: Domains,
    own_l3: Domains,
}

impl<'a> Search<'a> {
    pub(crate) fn new(geometry: &'a Geometry, query: Query<'a>) -> Self {
        let eligible = query.want.eligible(&geometry.machine, query.available);
        let mut isolated = if query.want.singles > 0 { query.available - &eligible } else { CpuSet::new() };
        if !query.want.whole.is_empty() {
            isolated = isolated.iter().filter(|&cpu| geometry.threads(geometry.slot_of(cpu)).len() == 1).collect();
        }
        let kinds = geometry.kinds.iter().filter(|_| geometry.kinds.len() > 1);
        let by_kind = kinds.map(|kind| Inventory::new(geometry, kind & &eligible)).collect();
        let inventory = Inventory::new(geometry, eligible);
        let mut own_l3 = Domains::new();
        for l3 in query.beside.iter().map(|cpu| geometry.slots[geometry.slot_of(cpu)].l3) {
            if own_l3.last() != Some(&l3) {
                own_l3.push(l3);
            }
        }
        own_l3.sort_unstable();
        own_l3.dedup();
        Self { geometry, query, inventory, by_kind, isolated, base: geometry.domains_of(query.beside), own_l3 }
    }

    /// What is available, less the CPUs that only singles can use.
    pub(crate) fn stock(&self) -> Stock {
        self.inventory.total()
    }

    /// Whether the CPUs exist at all, whatever the nodes and the memory.
    pub(crate) fn has_cpus(&self) -> bool {
        self.query.want.after_isolated(self.isolated.count()).fits(&self.stock(), &self.geometry.widths)
    }

    /// `None` only if no valid choice exists.
    pub(crate) fn run(&self) -> Option<Choice> {
        if !self.has_cpus() {
            return None;
        }
        if !self.base.is_empty() {
            if let Some(trial) = self.try_with(&[]) {
                return self.choose(trial, Vec::new());
            }
            if self.query.single_node {
                return None;
            }
        }

        let others = (0..self.geometry.domains.len()).filter(|domain| self.base.binary_search(domain).is_err());
        let lacking = (self.query.want.cpus - self.query.want.singles).saturating_sub(self.inventory.cpus(&self.base));
        let (mut contenders, mut best) = (Vec::new(), None::<Trial>);
        for domain in others.clone() {
            let is_allowed = !self.query.single_node || self.geometry.domains[domain].node.is_some();
            if is_allowed
                && self.inventory.cpus(&[domain]) >= lacking
                && let Some(trial) = self.try_with(&[domain])
            {
                contenders.push((domain, trial.score));
                if best.as_ref().is_none_or(|best| trial.score < best.score) {
                    best = Some(trial);
                }
            }
        }
        match best {
            Some(trial) => self.choose(trial, contenders),
            None if self.query.single_node => None,
            None => self.choose(self.span(others.collect())?, Vec::new()),
        }
    }

    /// The best choice of two or more further domains.
    fn span(&self, mut candidates: Domains) -> Option<Trial> {
        let dimensions = self.dimensions();
        if dimensions.iter().any(|dimension| dimension.total(&candidates) < dimension.need) {
            return None;
        }
        let is_strict =
            !self.query.want.whole.is_empty() && (self.geometry.widths.len() > 1 || !self.isolated.is_empty());
        // Sums cannot show that unlike whole cores add up exactly, so then any domain with CPUs may be the one that helps.
        candidates.retain(|&mut domain| {
            dimensions.iter().any(|dimension| dimension.supply[domain] > 0)
                || (is_strict && !self.geometry.domains[domain].cpus.is_disjoint(self.query.available))
        });
        let pull: Vec<u64> = (0..self.geometry.domains.len()).map(|domain| self.pull(domain)).collect();
        let accepts = |extra: &[usize]| {
            !is_strict || {
                let domains = self.with_base(extra);
                self.want_in(&domains).fits(&self.inventory.stock(&domains), &self.geometry.widths)
            }
        };
        let cover =
            Cover { geometry: self.geometry, dimensions: &dimensions, candidates, pull: &pull, accepts: &accepts };
        let trials = cover.solve().into_iter().filter_map(|set| self.try_with(&set));
        trials.min_by(|a, b| (a.score, &a.domains).cmp(&(b.score, &b.domains)))
    }

    /// What the base domains lack, of each resource that they lack.
    fn dimensions(&self) -> Vec<Dimension> {
        let Query { want, memory, .. } = self.query;
        let stocks: Vec<_> = (0..self.geometry.domains.len())
            .map(|domain| (self.inventory.stock(&[domain]), self.isolated_count(&[domain])))
            .collect();
        let cpus = |need: u32, supply: fn(&Stock, u32) -> u32| Dimension {
            need: need.into(),
            supply: stocks.iter().map(|(stock, isolated)| supply(stock, *isolated).into()).collect(),
        };
        let mut dimensions = vec![
            cpus(want.cpus, |stock, isolated| stock.cpus + isolated),
            cpus(want.whole_cpus(), |stock, isolated| stock.whole_cpus + isolated),
        ];
        if !self.isolated.is_empty() {
            dimensions.push(cpus(want.cpus - want.singles, |stock, _| stock.cpus));
        }
        dimensions.extend(memory.iter().map(|need| Dimension { need: need.bytes, supply: need.room.to_vec() }));
        for dimension in &mut dimensions {
            dimension.need = dimension.need.saturating_sub(dimension.total(&self.base));
        }
        dimensions.retain(|dimension| dimension.need > 0);
        dimensions
    }

    fn pull(&self, domain: usize) -> u64 {
        self.geometry.pull(domain, self.query.anchors) + self.geometry.distance_to_all(domain, &self.base)
    }

    fn with_base(&self, extra: &[usize]) -> Domains {
        let mut domains = Domains::new();
        self.base.iter().chain(extra).for_each(|&domain| domains.push(domain));
        domains[self.base.len()..].sort_unstable();
        domains
    }

    /// The isolated CPUs that a choice of these domains would use. Nobody else can, so they go first.
    fn isolated_in(&self, domains: &[usize]) -> CpuSet {
        if self.isolated.is_empty() {
            return CpuSet::new();
        }
        (&self.isolated & &self.geometry.cpus_of(domains)).iter().take(self.query.want.singles as usize).collect()
    }

    fn isolated_count(&self, domains: &[usize]) -> u32 {
        if self.isolated.is_empty() {
            return 0;
        }
        let count: usize =
            domains.iter().map(|&at| self.geometry.domains[at].cpus.intersection_len(&self.isolated)).sum();
        u32::try_from(count).unwrap_or(u32::MAX).min(self.query.want.singles)
    }

    fn want_in(&self, domains: &[usize]) -> Want {
        self.query.want.after_isolated(self.isolated_count(domains))
    }

    fn try_with(&self, extra: &[usize]) -> Option<Trial> {
        let domains = self.with_base(extra);
        if self.query.memory.iter().any(|need| need.room_in(&domains) < need.bytes) {
            return None;
        }
        let want = self.want_in(&domains);
        let spare_in_domains = self.inventory.cpus(&domains).checked_sub(want.cpus)?;
        let distance = (0..extra.len())
            .map(|at| self.pull(extra[at]) + self.geometry.distance_to_all(extra[at], &extra[..at]))
            .sum();

        let score_of = |kind: Option<usize>, fit: &Fit| Score {
            distance,
            split_cpus: fit.split_cpus(),
            l3_groups: fit.l3_groups,
            mixes_kinds: kind.is_none_or(|kind| !self.query.beside.is_subset(&self.geometry.kinds[kind])),
            kind: kind.unwrap_or(usize::MAX),
            stranded_cpus: stranded_cpus(self.query.device_cpus, &domains, want.cpus, spare_in_domains),
            spare_in_domains,
            breaks_core: fit.breaks_core(),
            spare_in_l3: fit.spare_cpus(),
        };
        let mut fit = self.inventory.fit(&domains, &want, &self.own_l3)?;
        let (mut score, mut kind) = (score_of(None, &fit), None);
        // Cores of all kinds win only where they beat each single kind on an earlier rule.
        for (index, inventory) in self.by_kind.iter().enumerate() {
            if let Some(other) = inventory.fit(&domains, &want, &self.own_l3)
                && score_of(Some(index), &other) < score
            {
                (score, kind, fit) = (score_of(Some(index), &other), Some(index), other);
            }
        }
        Some(Trial { domains, score, kind, fit })
    }

    fn choose(&self, trial: Trial, contenders: Vec<(usize, Score)>) -> Option<Choice> {
        let inventory = trial.kind.map_or(&self.inventory, |kind| &self.by_kind[kind]);
        let cpus = &inventory.take(&trial.fit)? | &self.isolated_in(&trial.domains);
        Some(Choice { cpus, domains: trial.domains, score: trial.score, contenders })
    }
}

/// What each domain has of these CPUs.
pub(crate) fn stock_by_domain(geometry: &Geometry, available: CpuSet) -> Vec<Stock> {
    let inventory = Inventory::new(geometry, available);
    (0..geometry.domains.len()).map(|domain| inventory.stock(&[domain])).collect()
}

impl<'a> Query<'a> {
    /// CPUs alone, with no rule on nodes.
    pub(crate) fn new(available: &'a CpuSet, want: &'a Want, beside: &'a CpuSet) -> Self {
        Self { available, want, beside, anchors: &[], memory: &[], device_cpus: &[], single_node: false }
    }
}
