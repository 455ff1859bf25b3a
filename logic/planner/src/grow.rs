//! Finds the CPUs that a draft lacks among the free ones: all of them, or none and the cause.
//!
//! One search serves the whole pod where it can. Members whose CPUs must come from different places are served in turn.

use numapod_topology::{CpuSet, NodeSet};

use crate::choices::{IsolatedCpus, Spread};
use crate::demand::Demand;
use crate::draft::{Draft, Member, Members, flaw};
use crate::explain::{Attempt, Growth, Refusal};
use crate::geometry::{Domains, Geometry};
use crate::memory::{Ledger, with_room_for};
use crate::reason::{Cause, Rule};
use crate::search::Query;

/// The rest of the node, as one pod sees it.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    /// Every CPU that may be in a pod set.
    pub usable: &'a CpuSet,
    pub free: &'a CpuSet,
    pub ledger: &'a Ledger,
    /// By domain, what the free devices need.
    pub device_cpus: &'a [u32],
}

impl Draft<'_> {
    /// `mems` is where the pod's memory is planned already.
    pub(crate) fn grow(&mut self, around: Surroundings, mems: &NodeSet) -> Result<Growth, Refusal> {
        let Self { geometry, demand, .. } = *self;
        if let Some(cause) = flaw(demand).or_else(|| self.stuck_on_isolated()) {
            return Err(Refusal { cause, notes: Vec::new() });
        }
        let held = self.cpus();
        let memory = if held.is_empty() { around.ledger.needs(geometry, demand) } else { Default::default() };
        let anchors = &(&demand.near | &demand.memory_nodes) | &(&demand.device_nodes | mems);
        let (available, want) = (self.allowed(&(around.free | &self.spare)), self.want(&self.next_group()));
        let query = Query {
            anchors: &geometry.domains_of_nodes(&anchors),
            memory: &memory,
            device_cpus: if demand.device_nodes.is_empty() { around.device_cpus } else { &[] },
            single_node: demand.single_node,
            ..Query::new(&available, &want, &held)
        };
        let home = if held.is_empty() { home_cpus(geometry, demand) } else { CpuSet::new() };
        let attempt = Attempt { geometry, demand, query, home: &home, usable: &self.allowed(around.usable) };

        let is_apart = self.needy().into_iter().any(|member| !self.own_home(member).is_empty());
        let growth = if demand.spread != Spread::Off {
            self.or_undo(|draft| draft.grow_evenly(attempt, is_apart))?
        } else if let Some(Ok(growth)) = is_apart.then(|| self.or_undo(|draft| draft.grow_apart(attempt).ok_or(()))) {
            growth
        } else {
            self.or_undo(|draft| draft.grow_together(attempt))?
        };
        self.spare -= &self.cpus();
        Ok(growth)
    }

    fn stuck_on_isolated(&self) -> Option<Cause> {
        let member = self.needy().into_iter().find(|&member| self.is_stuck_on_isolated(member))?;
        Some(Cause::Isolated { container: self.name(member)?.clone() })
    }

    /// The needy members that one search can serve: no CPU suits both a pool and `isolated-cpus: only`.
    fn next_group(&self) -> Members {
        let mut needy = self.needy();
        if self.demand.isolated_cpus == IsolatedCpus::Only && needy.len() > 1 {
            needy.retain(|member| *member != Member::Pool);
        }
        needy
    }

    fn grow_together(&mut self, attempt: Attempt) -> Result<Growth, Refusal> {
        let (members, Attempt { query, home, .. }) = (self.next_group(), attempt);
        let is_pool_next = self.lacking(Member::Pool) > 0 && !members.contains(&Member::Pool);
        let with_pool = (is_pool_next && query.beside.is_empty()).then(|| {
            let available = self.on_nodes_that_hold_the_pool(query.available);
            self.take(&members, Query { available: &available, single_node: true, ..query }, home)
        });
        let choice = with_pool.flatten().or_else(|| self.take(&members, query, home));
        let mut growth = attempt.growth(choice.ok_or_else(|| attempt.refusal())?);
        if is_pool_next {
            let held = self.cpus();
            let (available, want) = (query.available - &held, self.want(&[Member::Pool]));
            let query = Query { available: &available, want: &want, beside: &held, memory: &[], ..query };
            let attempt = Attempt { query, home: &CpuSet::new(), ..attempt };
            let choice = self.take(&[Member::Pool], query, attempt.home).ok_or_else(|| attempt.refusal())?;
            growth.choose_too(&choice.domains);
        }
        Ok(growth)
    }

    fn on_nodes_that_hold_the_pool(&self, available: &CpuSet) -> CpuSet {
        let balanced = available - self.geometry.machine.isolated();
        let nodes = self.geometry.domains.iter().map(|domain| &domain.cpus);
        available & &nodes.filter(|cpus| (*cpus & &balanced).count() >= self.lacking(Member::Pool)).collect()
    }

    /// Each container beside its own devices, and then the rest of the pod beside those.
    fn grow_apart(&mut self, attempt: Attempt) -> Option<Growth> {
        let pod = Query { memory: &[], ..attempt.query };
        // One container's overflow must not fill the node that another needs.
        for may_overflow in [false, true] {
            for member in self.needy() {
                let (home, own) = (self.own_home(member), self.own(member).clone());
                if home.is_empty() {
                    continue;
                }
                let (free, want) = (pod.available - &self.cpus(), self.want(&[member]));
                let available = if may_overflow { free } else { &free & &home };
                let anchors = self.geometry.domains_of(&home);
                let query = Query { available: &available, want: &want, beside: &own, anchors: &anchors, ..pod };
                if self.take(&[member], query, &home).is_none() && may_overflow {
                    return None;
                }
            }
        }
        while let members @ [_, ..] = &self.next_group()[..] {
            let (held, want) = (self.cpus(), self.want(members));
            let query = Query { available: &(pod.available - &held), want: &want, beside: &held, ..pod };
            self.take(members, query, &CpuSet::new())?;
        }
        self.growth_by(if self.is_beside_own_devices() { Rule::OwnDevices } else { Rule::HomeIsFull }, attempt)
    }

    fn is_beside_own_devices(&self) -> bool {
        let mut homes = (0..self.exclusive.len()).map(|at| (at, self.own_home(Member::Container(at))));
        homes.all(|(at, home)| home.is_empty() || self.exclusive[at].is_subset(&home))
    }

    /// Each member in equal parts: on the fewest nodes that hold the whole pod so, or else on nodes of its own.
    fn grow_evenly(&mut self, attempt: Attempt, is_apart: bool) -> Result<Growth, Refusal> {
        let Attempt { geometry, demand, query: pod, home, .. } = attempt;
        let mut preferred = if is_apart { Domains::new() } else { geometry.domains_of(pod.beside) };
        if demand.spread == Spread::Even && pod.beside.is_empty() && !is_apart {
            // Its devices come before the number of nodes, while any CPU beside them is free.
            let at_home = Some(pod.available & home).filter(|cpus| !cpus.is_empty());
            let holds = |cpus: &CpuSet| (cpus & at_home.as_ref().unwrap_or(pod.available)).count() >= demand.cpus();
            let on_one_node = Attempt { query: Query { single_node: true, ..pod }, ..attempt };
            if geometry.domains.iter().any(|domain| holds(&domain.cpus))
                && let Ok(growth) = self.or_undo(|draft| draft.grow_together(on_one_node))
            {
                return Ok(growth);
            }
            preferred = self.fewest_domains(attempt).unwrap_or_default();
            let beside = at_home.map(|cpus| geometry.domains_of(&cpus)).unwrap_or_default();
            if !preferred.iter().any(|domain| beside.contains(domain)) {
                preferred.extend(beside.first().copied());
            }
        }
        for member in self.needy() {
            let (held, own, want) = (self.cpus(), self.own(member).clone(), self.want(&[member]));
            let (free, own_home) = (pod.available - &held, self.own_home(member));
            let near = if own_home.is_empty() { &held } else { &own_home };
            let anchors = if near.is_empty() { Domains::from_slice(pod.anchors) } else { geometry.domains_of(near) };
            let query = Query { available: &free, want: &want, beside: &own, anchors: &anchors, memory: &[], ..pod };
            if want.singles == 1 && !free.is_disjoint(geometry.machine.isolated()) {
                let beside = if own_home.is_empty() { &held } else { &own };
                let home = if own_home.is_empty() { home } else { &own_home };
                if self.take(&[member], Query { beside, ..query }, home).is_some() {
                    continue;
                }
            }
            let cpus = self.spreading(member, self.asked(member)).and_then(|spreading| {
                let at_home = Query { available: &(&free & &own_home), ..query };
                let at_home = (!own_home.is_empty()).then(|| spreading.grow(at_home, &held, &[])).flatten();
                at_home.or_else(|| spreading.grow(query, &held, &preferred))
            });
            self.give(member, &cpus.ok_or_else(|| attempt.uneven(self.name(member), self.asked(member), &own))?);
        }
        let rule = match demand.spread {
            Spread::All => Rule::EveryNode,
            _ if is_apart && self.is_beside_own_devices() => Rule::OwnDevices,
            _ if !is_apart && !home.is_empty() && !self.cpus().is_subset(home) => Rule::HomeIsFull,
            _ => Rule::EqualParts,
        };
        self.growth_by(rule, attempt).ok_or_else(|| attempt.refusal())
    }

    /// Beside the pod's devices if it can be, and with room for its memory if it can be.
    fn fewest_domains(&self, Attempt { query, home, .. }: Attempt) -> Option<Domains> {
        let spreading = self.spreading(*self.needy().first()?, query.want.cpus)?;
        let at_home = query.available & home;
        [&at_home, query.available].into_iter().filter(|cpus| !cpus.is_empty()).find_map(|available| {
            let query = Query { available, ..query };
            spreading.fewest_domains(query).or_else(|| spreading.fewest_domains(Query { memory: &[], ..query }))
        })
    }

    /// For CPUs that were chosen without regard to memory, which goes on the nearest nodes. `None` if it has no room.
    fn growth_by(&self, rule: Rule, attempt: Attempt) -> Option<Growth> {
        let domains = with_room_for(self.geometry, attempt.query.memory, self.geometry.domains_of(&self.cpus()))?;
        Some(attempt.growth_by(rule, domains))
    }
}

/// The CPUs beside the pod's devices, or else beside the memory that the kubelet gave it. Empty if it has neither.
fn home_cpus(geometry: &Geometry, demand: &Demand) -> CpuSet {
    let by_devices = geometry.cpus_near(&demand.device_nodes);
    if by_devices.is_empty() { geometry.cpus_near(&demand.memory_nodes) } else { by_devices }
}
