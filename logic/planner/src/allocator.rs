//! Every claim on one machine, and the running totals that spare each call a walk over them.
//!
//! Invariants: no two claims hold the same CPU, none holds a reserved or offline one, and the node
//! pool is never empty. A call on one key changes no other pod's set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use numapod_topology::{CpuSet, FreeMemory, Machine, NodeId, NumaNode};

use crate::decide::{Event, Transition};
use crate::demand::{Demand, Rank};
use crate::devices::{Devices, device_cpus};
use crate::geometry::Geometry;
use crate::memory::Ledger;
use crate::page::Page;
use crate::placement::{Charge, Claim, Found, Placement, State};
use crate::queue::Queue;
use crate::reserved::{node_pool, pool_floor};
use crate::usage::{LargestFit, NodeUsage};

#[derive(Clone, Debug, thiserror::Error)]
#[error("has CPUs {0}, which are offline, another pod's, or outside its own set")]
pub struct InvalidClaim(CpuSet);

/// Keys are whatever names a pod for its whole life, such as its UID.
#[derive(Clone, Debug)]
pub struct Allocator {
    geometry: Arc<Geometry>,
    reserved: CpuSet,
    is_strict_reservation: bool,
    /// What keeps the node pool from being empty.
    floor: CpuSet,
    claims: BTreeMap<String, Box<Claim>>,
    owed: Queue,
    /// The keys of the claims that have draining CPUs.
    draining: BTreeSet<String>,
    held: CpuSet,
    pod_pools: CpuSet,
    ledger: Ledger,
    free_memory: BTreeMap<NodeId, FreeMemory>,
    devices: Devices,
    /// By domain, what the free devices need.
    device_cpus: Vec<u32>,
    unplaced_hugepages: BTreeMap<String, Vec<Charge>>,
    /// Whether anything was freed since the last retry.
    is_retry_due: bool,
}

impl Allocator {
    pub fn new(machine: Arc<Machine>, reserved: CpuSet) -> Self {
        Self::empty(Ledger::new(machine.nodes()), Arc::new(Geometry::new(machine)), reserved)
    }

    /// An empty one for a machine whose `nodes` differ from this one's only in their amounts of memory. The two share
    /// their index, so its [`machine`](Self::machine) shows this one's amounts.
    pub fn alike(&self, nodes: &[NumaNode], reserved: CpuSet) -> Self {
        Self::empty(Ledger::new(nodes), self.geometry.clone(), reserved)
    }

    fn empty(ledger: Ledger, geometry: Arc<Geometry>, reserved: CpuSet) -> Self {
        Self {
            floor: pool_floor(&geometry.machine, &reserved, false, &CpuSet::new()),
            is_strict_reservation: false,
            ledger,
            geometry,
            reserved,
            claims: BTreeMap::new(),
            owed: Queue::default(),
            draining: BTreeSet::new(),
            held: CpuSet::new(),
            pod_pools: CpuSet::new(),
            free_memory: BTreeMap::new(),
            devices: Devices::default(),
            device_cpus: Vec::new(),
            unplaced_hugepages: BTreeMap::new(),
            is_retry_due: false,
        }
    }

    /// Whether to keep the reserved CPUs out of the node pool, so that another CPU must stay in it. For an empty one.
    #[must_use]
    pub fn with_strict_reservation(mut self, is_strict: bool) -> Self {
        self.is_strict_reservation = is_strict;
        self.choose_floor();
        self
    }

    pub fn is_strict_reservation(&self) -> bool {
        self.is_strict_reservation
    }

    pub fn machine(&self) -> &Arc<Machine> {
        &self.geometry.machine
    }

    /// As configured, so some may be offline.
    pub fn reserved(&self) -> &CpuSet {
        &self.reserved
    }

    pub fn claim(&self, key: &str) -> Option<&Claim> {
        self.claims.get(key).map(AsRef::as_ref)
    }

    /// In the order of their keys.
    pub fn claims(&self) -> impl Iterator<Item = (&str, &Claim)> {
        self.claims.iter().map(|(key, claim)| (key.as_str(), claim.as_ref()))
    }

    pub(crate) fn draining_claims(&self) -> impl Iterator<Item = (&str, &Claim)> {
        self.draining.iter().filter_map(|key| Some((key.as_str(), self.claim(key)?)))
    }

    /// Every online CPU that is neither held nor isolated, nor reserved under strict reservation.
    pub fn node_pool(&self) -> CpuSet {
        self.node_pool_beside(&self.held)
    }

    /// The node pool while only these CPUs are held.
    pub fn node_pool_beside(&self, held: &CpuSet) -> CpuSet {
        let pool = node_pool(self.machine(), held);
        if !self.is_strict_reservation {
            return pool;
        }
        // With nothing else, a reserved CPU is better than an empty cpuset, which means every CPU.
        [&pool - &self.reserved, &self.floor - held].into_iter().find(|cpus| !cpus.is_empty()).unwrap_or(pool)
    }

    /// Every CPU that a pod could still get.
    pub fn free(&self) -> CpuSet {
        &self.usable() - &self.held
    }

    /// As last [set](Self::set_free_memory).
    pub fn free_memory(&self) -> &BTreeMap<NodeId, FreeMemory> {
        &self.free_memory
    }

    /// As last [set](Self::set_devices).
    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    pub(crate) fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The claim that an arriving pod would get.
    pub fn would_give(&self, demand: Demand) -> Claim {
        let transition = Transition {
            geometry: &self.geometry,
            usable: self.usable(),
            reserved: &self.reserved,
            is_strict_reservation: self.is_strict_reservation,
            device_cpus: &self.device_cpus,
            taken: &self.held,
            ledger: &mut self.ledger.clone(),
            event: Event::Request,
            previous: None,
            found: Found::default(),
        };
        transition.decide(demand, Rank::default())
    }

    /// Takes in a claim as another allocator made it, and decides nothing.
    pub fn restore(&mut self, key: &str, mut claim: Claim) -> Result<(), InvalidClaim> {
        self.withdraw(key);
        let mut wrong = &claim.held() - &(self.machine().online() - &self.held);
        if let Some(placement) = &claim.placement {
            wrong |= &(&placement.exclusive.values().collect::<CpuSet>() - &placement.cpus);
        }
        if !wrong.is_empty() {
            return Err(InvalidClaim(wrong));
        }
        if let Some(placement) = &mut claim.placement {
            placement.memory = placement.memory.iter().filter_map(|&charge| self.ledger.book(charge)).collect();
        }
        self.enter(key, claim);
        if !self.floor.is_disjoint(&self.held) {
            self.choose_floor();
        }
        Ok(())
    }

    /// An arrival or a resize; an equal demand changes nothing. CPUs given up drain until [`settle`](Self::settle).
    pub fn request(&mut self, key: &str, demand: Demand, mut rank: Rank) -> &Claim {
        if self.claim(key).is_some_and(|claim| claim.demand == demand) {
            return &self.claims[key];
        }
        self.set_unplaced_hugepages(key, BTreeMap::new());
        let previous = self.withdraw(key);
        if let Some(previous) = &previous {
            self.is_retry_due = true;
            if previous.state != State::Placed {
                rank.since = rank.since.min(previous.rank.since);
            }
        }
        let found = previous.as_deref().map(Found::of).unwrap_or_default();
        let claim = self.transition(Event::Request, previous.as_deref(), found).decide(demand, rank);
        self.enter(key, claim)
    }

    /// The pod's resize is over: its draining CPUs go back to the node.
    pub fn settle(&mut self, key: &str) {
        if let Some(claim) = self.claims.get_mut(key).filter(|claim| !claim.draining.is_empty()) {
            self.held -= &std::mem::take(&mut claim.draining);
            self.draining.remove(key);
            self.choose_floor();
            self.is_retry_due = true;
        }
    }

    pub fn release(&mut self, key: &str) {
        self.set_unplaced_hugepages(key, BTreeMap::new());
        if self.withdraw(key).is_some() {
            self.choose_floor();
            self.is_retry_due = true;
        }
    }

    /// Call it before supposing that a running pod leaves: the kernel's figures still show its memory as taken.
    pub fn expect_memory_of(&mut self, key: &str) {
        if let Some(placement) = self.claims.get(key).and_then(|claim| claim.placement.as_ref()) {
            self.ledger.expect(&placement.memory);
        }
    }

    /// Takes over a running pod, keeping all of `found` that is valid. Surplus CPUs drain.
    ///
    /// No free CPU is taken, as it may be that of a pod yet to be adopted: a pod that lacks some is
    /// short or waiting until the next [`retry`](Self::retry).
    pub fn adopt(&mut self, key: &str, demand: Demand, rank: Rank, found: Found) -> &Claim {
        self.release(key);
        // What one pod runs on outranks what another merely has left over.
        if !found.cpus.is_disjoint(&self.held) {
            self.draining.retain(|key| {
                let Some(claim) = self.claims.get_mut(key) else { return false };
                self.held -= &(&claim.draining & &found.cpus);
                claim.draining -= &found.cpus;
                !claim.draining.is_empty()
            });
        }
        if !found.cpus.is_disjoint(&self.floor) {
            let floor =
                pool_floor(self.machine(), &self.reserved, self.is_strict_reservation, &(&self.held | &found.cpus));
            if floor.is_disjoint(&self.held) {
                self.floor = floor;
            }
        }
        self.is_retry_due = true;
        let claim = self.transition(Event::Adoption, None, found).decide(demand, rank);
        self.enter(key, claim)
    }

    /// Offers what was freed to short pods, then to waiting ones; within each, by priority and then the longest wait.
    /// Returns the keys whose CPUs, memory nodes or state changed, in that order.
    pub fn retry(&mut self) -> Vec<String> {
        if !std::mem::take(&mut self.is_retry_due) {
            return Vec::new();
        }
        let (mut retry, mut moved) = (self.owed.retry(), Vec::new());
        while let Some(key) = retry.next_key() {
            let Some(before) = self.revisit(&key, Event::Retry) else { continue };
            retry.note(&self.owed, &self.claims[&key]);
            if has_moved(&before, &self.claims[&key]) {
                moved.push(key);
            }
        }
        moved
    }

    /// Follows CPU or memory hotplug, or a change of the reserved CPUs, and then retries. A pod loses only
    /// what it may no longer have. Returns the keys whose CPUs, memory nodes or state changed.
    pub fn reconfigure(&mut self, machine: Arc<Machine>, reserved: CpuSet) -> Vec<String> {
        let before = self.claims.clone();
        self.floor = pool_floor(&machine, &reserved, self.is_strict_reservation, &self.held);
        self.reserved = reserved;
        self.ledger = Ledger::new(machine.nodes());
        self.ledger.set_available(&self.free_memory);
        self.geometry = Arc::new(Geometry::new(machine));
        self.device_cpus = device_cpus(&self.geometry, &self.devices.free());

        // All keep their memory before any looks for more.
        let placements = self.claims.values_mut().filter_map(|claim| claim.placement.as_mut());
        for charges in placements.map(|placement| &mut placement.memory).chain(self.unplaced_hugepages.values_mut()) {
            *charges = charges.iter().filter_map(|&charge| self.ledger.book(charge)).collect();
        }
        for key in before.keys() {
            self.revisit(key, Event::Reconfiguration);
        }
        self.is_retry_due = true;
        self.retry();
        before.into_iter().filter(|(key, claim)| has_moved(claim, &self.claims[key])).map(|(key, _)| key).collect()
    }

    /// What the kernel has available, which new bound memory and hugepages must also fit in. Until this
    /// is called, only planned memory counts.
    pub fn set_free_memory(&mut self, free: BTreeMap<NodeId, FreeMemory>) {
        self.is_retry_due |= self.ledger.set_available(&free);
        self.free_memory = free;
    }

    /// Steers later arrivals, and moves no pod. Releasing a claim does not free its pod's devices.
    pub fn set_devices(&mut self, devices: Devices) {
        if devices != self.devices {
            self.device_cpus = device_cpus(&self.geometry, &devices.free());
            self.devices = devices;
        }
    }

    /// Stands in for the kernel's figures where there are none: plans the hugepages of a pod without a
    /// claim on the lowest node that holds them. Bytes by page size; an empty map or a release clears them.
    pub fn set_unplaced_hugepages(&mut self, key: &str, hugepages: BTreeMap<u64, u64>) {
        if let Some(charges) = self.unplaced_hugepages.remove(key) {
            self.ledger.unbook(&charges);
            self.is_retry_due = true;
        }
        let charges: Vec<Charge> = hugepages
            .into_iter()
            .flat_map(|(size, bytes)| self.ledger.book_anywhere(Page::Huge(size), bytes))
            .collect();
        if !charges.is_empty() {
            self.unplaced_hugepages.insert(key.to_owned(), charges);
        }
    }

    /// By NUMA node, in the order of their ids.
    pub fn usage(&self) -> Vec<NodeUsage> {
        let usable = self.usable();
        let usage = self.machine().nodes().iter().enumerate().map(|(domain, node)| NodeUsage {
            node: node.id,
            reserved: &node.cpus - &usable,
            exclusive: &(&node.cpus & &self.held) - &self.pod_pools,
            pod_pool: &node.cpus & &self.pod_pools,
            free: &(&node.cpus & &usable) - &self.held,
            memory: self.ledger.usage(Page::Ordinary, domain),
            hugepages: node.hugepages.keys().map(|&size| (size, self.ledger.usage(Page::Huge(size), domain))).collect(),
        });
        usage.collect()
    }

    pub fn largest_fit(&self) -> LargestFit {
        let mut largest = LargestFit::default();
        for node in self.usage() {
            largest.cpus = largest.cpus.max((&node.free - self.machine().isolated()).count());
            largest.memory_bytes = largest.memory_bytes.max(node.memory.capacity_bytes - node.memory.planned_bytes);
        }
        largest
    }

    pub(crate) fn usable(&self) -> CpuSet {
        &(self.machine().online() - &self.reserved) - &self.floor
    }

    /// It follows from what is held, so that an allocator which is rebuilt from these claims gives the same answers.
    fn choose_floor(&mut self) {
        self.floor = pool_floor(self.machine(), &self.reserved, self.is_strict_reservation, &self.held);
    }

    fn transition<'a>(&'a mut self, event: Event, previous: Option<&'a Claim>, found: Found) -> Transition<'a> {
        let usable = self.usable();
        Transition {
            geometry: &self.geometry,
            usable,
            reserved: &self.reserved,
            is_strict_reservation: self.is_strict_reservation,
            device_cpus: &self.device_cpus,
            taken: &self.held,
            ledger: &mut self.ledger,
            event,
            previous,
            found,
        }
    }

    /// Decides a claim again with the same demand, and returns what it was.
    fn revisit(&mut self, key: &str, event: Event) -> Option<Box<Claim>> {
        let previous = self.withdraw(key)?;
        let transition = self.transition(event, Some(&previous), Found::of(&previous));
        let claim = transition.decide(previous.demand.clone(), previous.rank);
        self.enter(key, claim);
        Some(previous)
    }

    fn withdraw(&mut self, key: &str) -> Option<Box<Claim>> {
        let claim = self.claims.remove(key)?;
        self.owed.remove(key, &claim);
        self.draining.remove(key);
        self.held -= &claim.held();
        if let Some(placement) = &claim.placement {
            self.pod_pools -= &placement.cpus;
            self.ledger.unbook(&placement.memory);
        }
        Some(claim)
    }

    /// The transition has booked the claim's memory already.
    fn enter(&mut self, key: &str, claim: Claim) -> &Claim {
        self.held |= &claim.held();
        self.pod_pools |= &claim.placement.as_ref().map(Placement::pool).unwrap_or_default();
        self.owed.insert(key, &claim);
        if !claim.draining.is_empty() {
            self.draining.insert(key.to_owned());
        }
        self.claims.entry(key.to_owned()).or_insert(Box::new(claim))
    }
}

fn has_moved(before: &Claim, after: &Claim) -> bool {
    fn sets(claim: &Claim) -> impl PartialEq {
        let placement =
            claim.placement.as_ref().map(|placement| (&placement.cpus, &placement.exclusive, &placement.mems));
        (claim.state, &claim.draining, placement)
    }
    sets(before) != sets(after)
}
