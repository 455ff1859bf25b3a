//! Memory and hugepages per NUMA node: what is planned, what the kernel has, and where a pod's goes.
//!
//! No node is ever planned past its capacity. What has no room is left unplanned instead.

use std::collections::BTreeMap;

use numapod_topology::{CpuSet, FreeMemory, Machine, MemoryKind, NodeId, NodeSet, NumaNode};
use smallvec::SmallVec;

use crate::demand::Demand;
use crate::geometry::{Domains, Geometry};
use crate::page::Page;
use crate::placement::{Charge, Placement};
use crate::usage::MemoryUsage;

/// Memory that an arriving pod's nodes must hold.
pub(crate) struct Need {
    pub page: Page,
    pub bytes: u64,
    /// By domain.
    pub room: SmallVec<[u64; 16]>,
}

/// A scheduler works these out for thousands of machines a pod, so the usual ones need no allocation.
pub(crate) type Needs = SmallVec<[Need; 1]>;

impl Need {
    pub(crate) fn room_in(&self, domains: &[usize]) -> u64 {
        domains.iter().fold(0, |sum, &domain| sum.saturating_add(self.room[domain]))
    }

    pub(crate) fn total_room(&self) -> u64 {
        self.room.iter().fold(0, |sum, &room| sum.saturating_add(room))
    }
}

/// Why memory is being planned, which says whether its pages exist yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion<'a> {
    /// The search chose these domains to hold it.
    Arrival(&'a [usize]),
    Growth,
    /// The pages are in use already, so the kernel's free figure says nothing about them.
    Resident,
}

/// One kind of page on one node.
#[derive(Clone, Copy, Debug, Default)]
struct Bank {
    capacity: u64,
    planned: u64,
    /// The kernel's last figure, less what was planned since.
    available: Option<u64>,
}

impl Bank {
    fn room(self, asks_kernel: bool) -> u64 {
        (self.capacity - self.planned).min(self.available.filter(|_| asks_kernel).unwrap_or(u64::MAX))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Ledger {
    nodes: Vec<NodeId>,
    /// By kind of page, in order.
    banks: SmallVec<[(Page, Banks); 1]>,
}

/// Parallel to a ledger's nodes.
type Banks = SmallVec<[Bank; 8]>;

impl Ledger {
    pub(crate) fn new(numa_nodes: &[NumaNode]) -> Self {
        let nodes: Vec<NodeId> = numa_nodes.iter().map(|node| node.id).collect();
        let mut banks = BTreeMap::new();
        for (index, node) in numa_nodes.iter().enumerate().filter(|(_, node)| node.memory_kind == MemoryKind::Dram) {
            let huge = node.hugepages.iter().map(|(&size, &bytes)| (Page::Huge(size), bytes));
            for (page, bytes) in huge.chain([(Page::Ordinary, node.memory_bytes)]) {
                banks.entry(page).or_insert_with(|| Banks::from_elem(Bank::default(), nodes.len()))[index].capacity =
                    bytes;
            }
        }
        Self { nodes, banks: banks.into_iter().collect() }
    }

    /// Takes the kernel's figures; an empty map means that there are none. Returns whether any of them rose.
    pub(crate) fn set_available(&mut self, free: &BTreeMap<NodeId, FreeMemory>) -> bool {
        let mut rose = false;
        for (page, banks) in &mut self.banks {
            for (bank, node) in banks.iter_mut().zip(&self.nodes) {
                let bytes = free.get(node).and_then(|free| match page {
                    Page::Ordinary => Some(free.bytes),
                    Page::Huge(size) => free.hugepages.get(size).copied(),
                });
                let available = (!free.is_empty()).then(|| bytes.unwrap_or(0));
                rose |= available.unwrap_or(u64::MAX) > bank.available.unwrap_or(u64::MAX);
                bank.available = available;
            }
        }
        rose
    }

    fn banks(&self, page: Page) -> &[Bank] {
        self.banks.iter().find(|(kind, _)| *kind == page).map_or(&[], |(_, banks)| banks)
    }

    fn bank(&self, page: Page, domain: usize) -> Bank {
        self.banks(page).get(domain).copied().unwrap_or_default()
    }

    fn bank_mut(&mut self, page: Page, node: NodeId) -> Option<&mut Bank> {
        self.banks.iter_mut().find(|(kind, _)| *kind == page)?.1.get_mut(self.nodes.binary_search(&node).ok()?)
    }

    pub(crate) fn usage(&self, page: Page, domain: usize) -> MemoryUsage {
        let bank = self.bank(page, domain);
        MemoryUsage { capacity_bytes: bank.capacity, planned_bytes: bank.planned }
    }

    fn room(&self, page: Page, domain: usize, asks_kernel: bool) -> u64 {
        self.bank(page, domain).room(asks_kernel)
    }

    pub(crate) fn has_room_beyond(&self, other: &Self) -> bool {
        let has_more = |page, domain, asks| self.room(page, domain, asks) > other.room(page, domain, asks);
        let mut banks =
            self.banks.iter().flat_map(|&(page, _)| (0..self.nodes.len()).map(move |domain| (page, domain)));
        banks.any(|(page, domain)| has_more(page, domain, false) || has_more(page, domain, true))
    }

    fn has_ordinary(&self, domain: usize) -> bool {
        self.bank(Page::Ordinary, domain).capacity > 0
    }

    /// Plans as much of the charge as its node has room for, and returns that part.
    pub(crate) fn book(&mut self, charge: Charge) -> Option<Charge> {
        let bank = self.bank_mut(charge.page, charge.node)?;
        let bytes = charge.bytes.min(bank.capacity - bank.planned);
        bank.planned += bytes;
        (bytes > 0).then_some(Charge { bytes, ..charge })
    }

    pub(crate) fn unbook(&mut self, charges: &[Charge]) {
        for charge in charges {
            if let Some(bank) = self.bank_mut(charge.page, charge.node) {
                bank.planned -= charge.bytes;
            }
        }
    }

    /// Adds to the kernel's figures what it will get back.
    pub(crate) fn expect(&mut self, charges: &[Charge]) {
        for charge in charges {
            if let Some(bank) = self.bank_mut(charge.page, charge.node) {
                bank.available = bank.available.map(|bytes| bytes.saturating_add(charge.bytes));
            }
        }
    }

    /// Plans the hugepages of a pod that may run anywhere: on the first node that holds them, or else on several.
    pub(crate) fn book_anywhere(&mut self, page: Page, mut bytes: u64) -> Vec<Charge> {
        let first = (0..self.nodes.len()).find(|&domain| self.room(page, domain, false) >= bytes).unwrap_or(0);
        let mut charges = Vec::new();
        for domain in first..self.nodes.len() {
            if let Some(charge) = self.book(Charge { node: self.nodes[domain], page, bytes }) {
                bytes -= charge.bytes;
                charges.push(charge);
            }
        }
        charges
    }

    /// What constrains an arriving pod's nodes.
    pub(crate) fn needs(&self, geometry: &Geometry, demand: &Demand) -> Needs {
        let mut needs = Needs::new();
        if demand.memory_nodes.iter().any(|node| geometry.machine.node_index(node).is_some()) {
            return needs;
        }
        for (page, bytes) in demand.pages() {
            let mut need = Need { page, bytes, room: SmallVec::from_elem(0, geometry.domains.len()) };
            let banks = self.banks(page);
            for ((room, bank), node) in need.room.iter_mut().zip(banks).zip(geometry.machine.nodes()) {
                *room = bank.room(asks_kernel(demand, page, node.id, Occasion::Arrival(&[])));
            }
            // The kubelet admitted the pod, so memory that the kernel may put anywhere is no reason to withhold CPUs.
            let is_confined = demand.bind_memory || (demand.single_node && banks.iter().any(|bank| bank.capacity > 0));
            if page != Page::Ordinary || is_confined || need.total_room() >= bytes {
                needs.push(need);
            }
        }
        needs
    }

    /// Books the demand's memory for a placement whose `mems` and `memory` are what it had before, now unbooked.
    pub(crate) fn plan(&mut self, geometry: &Geometry, demand: &Demand, placement: &mut Placement, occasion: Occasion) {
        let before = std::mem::take(&mut placement.memory);
        let is_unknown = placement.mems.is_empty();
        let cpu_domains = geometry.domains_of(&placement.cpus);
        let kubelets = geometry.domains_of_nodes(&demand.memory_nodes);
        let own = if kubelets.is_empty() {
            cpu_domains.iter().copied().filter(|&domain| self.has_ordinary(domain)).collect()
        } else {
            kubelets.clone()
        };
        placement.mems.extend(own.iter().map(|&domain| self.nodes[domain]));

        for (page, bytes) in demand.pages() {
            let mut booking = Booking { ledger: self, demand, placement, page, occasion, lacking: bytes };
            before.iter().filter(|charge| charge.page == page).for_each(|&charge| booking.keep(charge));
            booking.share_by_cpus(geometry, &own);
            let mems = geometry.domains_of_nodes(&booking.placement.mems);
            booking.fill(&mems);
            if booking.lacking == 0 || !kubelets.is_empty() {
                continue;
            }
            // After a restart, pods are booked in another order. That alone must not widen a pod's nodes.
            let capacity =
                mems.iter().fold(0_u64, |sum, &at| sum.saturating_add(booking.ledger.bank(page, at).capacity));
            let is_bound_too_tightly = demand.bind_memory && page == Page::Ordinary && capacity < bytes;
            match occasion {
                Occasion::Arrival(chosen) => booking.fill(chosen),
                Occasion::Resident if !is_unknown && !is_bound_too_tightly => {}
                Occasion::Growth | Occasion::Resident => booking.spill(&by_distance(geometry, &cpu_domains)),
            }
        }

        // A cpuset needs a node with ordinary pages, even for a pod that requests none.
        if kubelets.is_empty() && !geometry.domains_of_nodes(&placement.mems).iter().any(|&at| self.has_ordinary(at)) {
            let nearest = by_distance(geometry, &cpu_domains).into_iter().find(|&domain| self.has_ordinary(domain));
            placement.mems.extend(nearest.map(|domain| self.nodes[domain]));
        }
    }
}

/// `domains`, and as many of the nearest others as the needs take. `None` if all together lack room.
pub(crate) fn with_room_for(geometry: &Geometry, needs: &[Need], mut domains: Domains) -> Option<Domains> {
    for need in needs {
        if need.room_in(&domains) >= need.bytes {
            continue;
        }
        let nearest = by_distance(geometry, &domains);
        let mut others = nearest.into_iter().filter(|&domain| need.room[domain] > 0);
        while need.room_in(&domains) < need.bytes {
            let next = others.find(|domain| !domains.contains(domain))?;
            domains.push(next);
        }
    }
    Some(domains)
}

/// The part of `mems` that a cpuset can name on this machine.
pub(crate) fn with_memory(machine: &Machine, mems: &NodeSet) -> NodeSet {
    let has_memory =
        |&id: &NodeId| machine.node(id).is_some_and(|node| node.memory_bytes > 0 || !node.hugepages.is_empty());
    mems.iter().filter(has_memory).collect()
}

/// Bound memory and hugepages have no fallback, so new ones need the kernel's word. A running pod's
/// hugepages are not new: the kernel counts them as used.
fn asks_kernel(demand: &Demand, page: Page, node: NodeId, occasion: Occasion) -> bool {
    match page {
        _ if demand.memory_nodes.contains(node) => false,
        Page::Ordinary => demand.bind_memory && occasion != Occasion::Resident,
        Page::Huge(_) => matches!(occasion, Occasion::Arrival(_)) && !demand.near.contains(node),
    }
}

fn by_distance(geometry: &Geometry, from: &[usize]) -> Domains {
    let mut domains: Domains = (0..geometry.machine.nodes().len()).collect();
    domains.sort_by_cached_key(|&domain| geometry.distance_to_all(domain, from));
    domains
}

/// One pod's pages of one kind, being booked.
struct Booking<'a> {
    ledger: &'a mut Ledger,
    demand: &'a Demand,
    placement: &'a mut Placement,
    page: Page,
    occasion: Occasion<'a>,
    lacking: u64,
}

impl Booking<'_> {
    fn keep(&mut self, charge: Charge) {
        let Some(charge) = self.ledger.book(Charge { bytes: charge.bytes.min(self.lacking), ..charge }) else { return };
        self.lacking -= charge.bytes;
        self.placement.mems.insert(charge.node);
        match self.placement.memory.iter_mut().find(|old| (old.node, old.page) == (charge.node, charge.page)) {
            Some(old) => old.bytes += charge.bytes,
            None => self.placement.memory.push(charge),
        }
    }

    fn add(&mut self, domain: usize, most: u64) {
        let (Some(&node), page) = (self.ledger.nodes.get(domain), self.page) else { return };
        let asks_kernel = asks_kernel(self.demand, page, node, self.occasion);
        let bytes = most.min(self.lacking).min(self.ledger.room(page, domain, asks_kernel));
        if let Some(Bank { available: Some(available), .. }) = self.ledger.bank_mut(page, node).filter(|_| asks_kernel)
        {
            *available -= bytes;
        }
        self.keep(Charge { node, page, bytes });
    }

    /// Threads allocate locally, so each node's first share follows its share of the CPUs.
    fn share_by_cpus(&mut self, geometry: &Geometry, domains: &[usize]) {
        let cpus: CpuSet = self.placement.cpus.clone();
        let unit = match self.page {
            Page::Ordinary => 1,
            Page::Huge(size) => size.max(1),
        };
        let units_per_cpu = self.lacking / unit / u64::from(cpus.count().max(1));
        for &domain in domains {
            self.add(domain, units_per_cpu * unit * cpus.intersection_len(&geometry.domains[domain].cpus) as u64);
        }
    }

    fn fill(&mut self, domains: &[usize]) {
        domains.iter().for_each(|&domain| self.add(domain, u64::MAX));
    }

    fn spill(&mut self, nearest_first: &[usize]) {
        self.fill(nearest_first);
        // Bound memory with no room anywhere is safest unconfined.
        if self.lacking > 0 && self.demand.bind_memory && self.page == Page::Ordinary {
            let with_memory = nearest_first.iter().filter(|&&domain| self.ledger.has_ordinary(domain));
            self.placement.mems.extend(with_memory.map(|&domain| self.ledger.nodes[domain]));
        }
    }
}
