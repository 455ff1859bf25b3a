//! Whether a machine would take a pod, and how well, asked without changing it.
//!
//! A scheduler asks thousands of machines about each pod, so most answers come from counts and name no CPU. The rest
//! come from the search itself.

use std::cmp::Reverse;

use numapod_topology::{CpuSet, NodeSet};
use smallvec::SmallVec;

use crate::allocator::Allocator;
use crate::choices::{CoreKind, IsolatedCpus, Spread};
use crate::demand::Demand;
use crate::draft::flaw;
use crate::geometry::Domains;
use crate::memory::Need;
use crate::placement::State;
use crate::search::{Stock, Want, stock_by_domain};

/// How an arriving pod would be placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fit {
    /// Its CPUs and memory are on no more NUMA nodes than its CPUs need on the empty machine, or it asked for all.
    pub is_aligned: bool,
    /// The CPUs that stay free on the NUMA nodes which hold it most tightly.
    pub spare_cpus: u32,
}

/// An allocator, with the counts of what it has free.
#[derive(Clone, Debug)]
pub struct Outlook {
    allocator: Allocator,
    /// By domain.
    free: SmallVec<[Stock; 8]>,
    /// The CPUs that each domain has for pods, the most first.
    sizes: SmallVec<[u32; 8]>,
}

impl Outlook {
    pub fn new(allocator: Allocator) -> Self {
        let mut outlook = Self { allocator, free: SmallVec::new(), sizes: SmallVec::new() };
        outlook.change(|_| ());
        outlook
    }

    pub fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    pub fn change<T>(&mut self, change: impl FnOnce(&mut Allocator) -> T) -> T {
        let result = change(&mut self.allocator);
        let (geometry, usable) = (self.allocator.geometry(), self.allocator.usable());
        self.free =
            stock_by_domain(geometry, &self.allocator.free() - geometry.machine.isolated()).into_iter().collect();
        let balanced = &usable - geometry.machine.isolated();
        self.sizes = geometry.domains.iter().map(|domain| (&domain.cpus & &balanced).count()).collect();
        self.sizes.sort_unstable_by_key(|&size| Reverse(size));
        result
    }

    /// `None` if the pod would wait.
    pub fn fit(&self, demand: &Demand) -> Option<Fit> {
        self.fit_by_counts(demand).unwrap_or_else(|| self.fit_by_search(demand))
    }

    /// Whether it has a CPU or memory free that `other` has not.
    pub fn has_room_beyond(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.allocator, &other.allocator);
        !ours.free().is_subset(&theirs.free()) || ours.ledger().has_room_beyond(theirs.ledger())
    }

    /// The fewest domains that could ever hold this many CPUs.
    fn fewest_domains(&self, cpus: u32) -> usize {
        let sums = self.sizes.iter().scan(0, |sum, size| {
            *sum += size;
            Some(*sum)
        });
        1 + sums.take_while(|&sum| sum < cpus).count()
    }

    fn fit_by_search(&self, demand: &Demand) -> Option<Fit> {
        let claim = self.allocator.would_give(demand.clone());
        let placement = (claim.state == State::Placed).then(|| claim.placement.unwrap_or_default())?;
        let machine = self.allocator.machine();
        let mut nodes: NodeSet = machine.nodes_of(&placement.cpus);
        let left: CpuSet = &(&machine.cpus_of(&nodes) & &self.allocator.free()) - &placement.cpus;
        nodes.extend(placement.memory.iter().map(|charge| charge.node));
        let is_aligned = demand.spread == Spread::All || nodes.len() <= self.fewest_domains(demand.cpus());
        Some(Fit { is_aligned, spare_cpus: left.count() })
    }

    /// `None` where counts cannot tell.
    fn fit_by_counts(&self, demand: &Demand) -> Option<Option<Fit>> {
        // Every field is named, so that a new rule does not compile until it is known whether counts can tell.
        let Demand {
            device_nodes,
            memory_nodes,
            isolated_cpus,
            spread,
            core_kind,
            single_node,
            whole_cores,
            exclusive,
            budget: _,
            needs_pool: _,
            memory_bytes: _,
            hugepages: _,
            bind_memory: _,
            container_device_nodes: _,
            near: _,
        } = demand;
        let geometry = self.allocator.geometry();
        let has_home = !device_nodes.is_empty() || !memory_nodes.is_empty();
        let may_be_isolated = *isolated_cpus == IsolatedCpus::Only
            || (!geometry.machine.isolated().is_empty()
                && exclusive.iter().any(|&(_, cpus)| demand.prefers_isolated(cpus)));
        let is_choosy = *spread != Spread::Off
            || (*core_kind == CoreKind::Fastest && geometry.fastest != *geometry.machine.online());
        let has_nodeless_cpus = geometry.domains.len() > geometry.machine.nodes().len();
        if has_home || is_choosy || may_be_isolated || has_nodeless_cpus || demand.cpus() == 0 || flaw(demand).is_some()
        {
            return None;
        }
        let shares = exclusive.iter().map(|&(_, cpus)| cpus).filter(|&cpus| *whole_cores && cpus > 0);
        let want = Want { whole: shares.collect(), ..Want::any(demand.cpus()) };
        if *single_node && self.free.iter().all(|stock| stock.cpus < want.cpus) {
            return Some(None);
        }
        let needs = self.allocator.ledger().needs(geometry, demand);
        let holds = |stock: &Stock, domains: &[usize]| {
            want.fits(stock, &geometry.widths) && needs.iter().all(|need: &Need| need.room_in(domains) >= need.bytes)
        };
        let fit = |is_aligned, free: u32| Some(Some(Fit { is_aligned, spare_cpus: free - want.cpus }));

        let alone = self.free.iter().enumerate().filter(|&(domain, stock)| holds(stock, &[domain]));
        if let Some(tightest) = alone.map(|(_, stock)| stock.cpus).min() {
            return fit(true, tightest);
        } else if *single_node {
            return Some(None);
        }
        let mut domains = Domains::from_iter(0..self.free.len());
        let sum = |domains: &[usize]| {
            let mut sum = Stock::empty(&geometry.widths);
            domains.iter().for_each(|&domain| sum += &self.free[domain]);
            sum
        };
        let all = sum(&domains);
        if !holds(&all, &domains) {
            return Some(None);
        }
        let fewest = self.fewest_domains(want.cpus);
        domains.sort_unstable_by_key(|&domain| Reverse(self.free[domain].cpus));
        domains.truncate(fewest);
        match sum(&domains) {
            roomiest if holds(&roomiest, &domains) => fit(true, roomiest.cpus),
            roomiest if fewest == 1 || roomiest.cpus < want.cpus => fit(false, all.cpus),
            _ => None,
        }
    }
}
