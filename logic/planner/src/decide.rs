//! The one transition: from what a pod has and what it now asks, to its next claim.
//!
//! Arrival, resize, retry, adoption and hotplug differ only in what they start from.

use numapod_topology::{CpuSet, Machine};

use crate::batches::batches;
use crate::demand::{Demand, Rank};
use crate::draft::{Draft, flaw};
use crate::explain::{Growth, Refusal};
use crate::geometry::Geometry;
use crate::grow::Surroundings;
use crate::memory::{Ledger, Occasion, with_memory};
use crate::placement::{Claim, Found, Placement, State};
use crate::reason::{Cause, Choices, History, MemoryRemark, Reason, Summary};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Request,
    Retry,
    Adoption,
    Reconfiguration,
}

pub(crate) struct Transition<'a> {
    pub geometry: &'a Geometry,
    /// Every CPU that may be in a pod set.
    pub usable: CpuSet,
    pub reserved: &'a CpuSet,
    pub is_strict_reservation: bool,
    /// By domain, what the free devices need.
    pub device_cpus: &'a [u32],
    /// Held by other pods.
    pub taken: &'a CpuSet,
    /// Without this pod's memory, which the transition books.
    pub ledger: &'a mut Ledger,
    pub event: Event,
    pub previous: Option<&'a Claim>,
    pub found: Found,
}

impl Found {
    pub(crate) fn of(claim: &Claim) -> Self {
        let Some(placement) = &claim.placement else { return Self { cpus: claim.held(), ..Self::default() } };
        Self {
            cpus: claim.held(),
            exclusive: placement.exclusive.clone(),
            given: placement.given.clone(),
            pool: placement.pool(),
            mems: placement.mems.clone(),
        }
    }
}

impl Transition<'_> {
    pub(crate) fn decide(mut self, demand: Demand, rank: Rank) -> Claim {
        let geometry = self.geometry;
        let seen_cpus = self.found.cpus.clone();
        let untaken = &self.usable - self.taken;
        self.found.cpus &= &untaken;
        self.found.mems = with_memory(&geometry.machine, &self.found.mems);

        let mut draft = Draft::empty(geometry, &demand, self.reserved);
        draft.keep(&self.found);
        let is_arrival = draft.cpus().is_empty();
        let outcome = if draft.is_complete() {
            Ok(None)
        } else if matches!(self.event, Event::Adoption | Event::Reconfiguration) {
            // The free CPUs may be those of a pod not yet adopted, or owed to one of higher rank.
            Err(Refusal { cause: flaw(&demand).unwrap_or(Cause::NotTriedYet), notes: Vec::new() })
        } else {
            let around = Surroundings {
                usable: &self.usable,
                free: &(&untaken - &self.found.cpus),
                ledger: self.ledger,
                device_cpus: self.device_cpus,
            };
            draft.grow(around, &self.found.mems).map(Some)
        };

        let arrival = outcome.as_ref().ok().and_then(Option::as_ref).filter(|_| is_arrival);
        let placement = self.place(&draft, arrival);
        let draining = draft.spare;
        let (state, reason) = match (outcome, &placement) {
            (Ok(_), None) => (State::Placed, Reason::default()),
            (Ok(growth), Some(placement)) => {
                (State::Placed, self.reason(&demand, placement, &seen_cpus, growth, is_arrival))
            }
            (Err(Refusal { cause, notes }), placement) => {
                let has = placement.as_ref().map_or(0, |placement| placement.cpus.count());
                let state = if has == 0 { State::Waiting } else { State::Short };
                (
                    state,
                    Reason {
                        summary: Summary::Owed { has, asked: demand.cpus(), cause },
                        notes,
                        choices: self.choices(&demand),
                    },
                )
            }
        };
        Claim { demand, rank, state, placement, draining, reason }
    }

    fn choices(&self, &Demand { spread, core_kind, isolated_cpus, .. }: &Demand) -> Choices {
        Choices { spread, core_kind, isolated_cpus, is_strict_reservation: self.is_strict_reservation }
    }

    fn previous_placement(&self) -> Option<&Placement> {
        self.previous?.placement.as_ref()
    }

    fn place(&mut self, draft: &Draft, arrival: Option<&Growth>) -> Option<Placement> {
        let (demand, cpus) = (draft.demand, draft.cpus());
        if cpus.is_empty() {
            return None;
        }
        let memory = self.previous_placement().map(|placement| placement.memory.clone()).unwrap_or_default();
        let exclusive = draft.exclusive_by_name();
        let given = exclusive.iter().map(|(name, cpus)| (name.clone(), batches(&self.found, name, cpus))).collect();
        let mut placement = Placement { cpus, exclusive, given, mems: self.found.mems.clone(), memory };
        let has_grown = self.previous.is_some_and(|previous| demand.memory_bytes > previous.demand.memory_bytes);
        let is_newly_bound = demand.bind_memory && placement.mems.is_empty();
        let occasion = match arrival {
            Some(growth) => Occasion::Arrival(&growth.domains),
            None if has_grown || is_newly_bound => Occasion::Growth,
            None => Occasion::Resident,
        };
        self.ledger.plan(self.geometry, demand, &mut placement, occasion);
        Some(placement)
    }

    fn reason(
        &self,
        demand: &Demand,
        now: &Placement,
        seen: &CpuSet,
        growth: Option<Growth>,
        is_arrival: bool,
    ) -> Reason {
        let machine = &self.geometry.machine;
        let before = self.previous_placement();
        let is_unchanged =
            before.is_some_and(|before| (&before.cpus, &before.exclusive) == (&now.cpus, &now.exclusive));
        let earlier = self.previous.map(|previous| &previous.reason);
        let was_mending = earlier.is_some_and(Reason::is_untried);

        let (history, notes) = match (growth, earlier) {
            (Some(growth), _) if is_arrival => (History::Chosen(growth.rule), growth.notes),
            (None, Some(Reason { summary: Summary::Placed { history, .. }, notes, .. })) if is_unchanged => {
                (*history, notes.clone())
            }
            (growth, _) => {
                let history = match self.event {
                    Event::Adoption if *seen == now.cpus => History::Adopted,
                    Event::Adoption | Event::Reconfiguration => History::Mended,
                    Event::Retry if was_mending => History::Mended,
                    Event::Request if seen.count() == now.cpus.count() && *seen != now.cpus => History::Mended,
                    Event::Request | Event::Retry => {
                        History::Resized { from: before.map_or(seen, |before| &before.cpus).count() }
                    }
                };
                (history, growth.map(|growth| growth.notes).unwrap_or_default())
            }
        };
        let (nodes, memory) = (machine.nodes_of(&now.cpus), memory_remark(machine, demand, now));
        Reason {
            summary: Summary::Placed { cpus: now.cpus.count(), nodes, history, memory },
            notes,
            choices: self.choices(demand),
        }
    }
}

fn memory_remark(machine: &Machine, demand: &Demand, placement: &Placement) -> MemoryRemark {
    let mut unplanned = demand.pages().map(|(page, bytes)| (page, bytes - placement.planned_bytes(page)));
    if demand.single_node && placement.mems.len() > 1 {
        MemoryRemark::Spilled(placement.mems.clone())
    } else if let Some((page, bytes)) = unplanned.find(|&(_, bytes)| bytes > 0) {
        MemoryRemark::Unplanned { page, bytes }
    } else if placement.mems.is_subset(&machine.nodes_of(&placement.cpus)) {
        MemoryRemark::Local
    } else {
        MemoryRemark::Elsewhere(placement.mems.clone())
    }
}
