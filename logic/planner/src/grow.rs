//! Finds the CPUs that a draft lacks among the free ones: all of them, or none and the cause.

use numapod_topology::{CpuSet, NodeSet};

use crate::demand::Demand;
use crate::draft::{Draft, flaw, siblings};
use crate::explain::{Attempt, Growth, Refusal};
use crate::geometry::Geometry;
use crate::memory::Ledger;
use crate::reason::Cause;
use crate::search::{Choice, Query, Search, Want};

/// The rest of the node, as one pod sees it.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    /// Every CPU that may be in a pod set.
    pub usable: &'a CpuSet,
    pub free: &'a CpuSet,
    pub ledger: &'a Ledger,
}

impl Draft<'_> {
    pub(crate) fn is_complete(&self) -> bool {
        self.cpus().count() == self.demand.cpus() && flaw(self.demand).is_none()
    }

    /// `mems` is where the pod's memory is planned already.
    pub(crate) fn grow(&mut self, around: Surroundings, mems: &NodeSet) -> Result<Growth, Refusal> {
        let Self { geometry, demand, .. } = *self;
        if let Some(cause) = flaw(demand).or_else(|| self.stuck_on_isolated()) {
            return Err(Refusal { cause, notes: Vec::new() });
        }
        let (held, available, want) = (self.cpus(), around.free | &self.spare, self.want());
        let is_arrival = held.is_empty();
        let memory = if is_arrival { around.ledger.needs(geometry, demand) } else { Default::default() };
        let home = home_cpus(geometry, demand);
        let anchors = &(&demand.near | &demand.memory_nodes) | &(&demand.device_nodes | mems);
        let query = Query {
            anchors: &geometry.domains_of_nodes(&anchors),
            memory: &memory,
            single_node: demand.single_node,
            ..Query::new(&available, &want, &held)
        };
        let attempt = Attempt { geometry, demand, query, home: if is_arrival { &home } else { &CpuSet::new() } };

        // The threads that complete the pod's own cores are the nearest of all.
        let before = (self.exclusive.clone(), self.pool.clone());
        let completed = self.complete_cores(&available);
        let (available, want, held) = (&available - &completed, self.want(), self.cpus());
        let query = Query { available: &available, want: &want, beside: &held, ..query };

        let given_up = &geometry.with_siblings(&self.spare) & &available;
        let choice = (!given_up.is_empty())
            .then(|| Search::new(geometry, Query { available: &given_up, ..query }).run())
            .flatten()
            .filter(|choice| choice.domains.len() <= geometry.domains_of(&held).len().max(1))
            .or_else(|| if is_arrival { arrive(geometry, query, &home) } else { spread(geometry, query) });
        let Some(choice) = choice else {
            (self.exclusive, self.pool) = before;
            return Err(attempt.refusal(around.usable));
        };
        self.distribute(&choice.cpus);
        self.spare -= &self.cpus();
        Ok(attempt.growth(choice))
    }

    fn stuck_on_isolated(&self) -> Option<Cause> {
        let container = self.needy_containers().into_iter().find(|&container| self.is_isolated(container))?;
        Some(Cause::Isolated { container: self.demand.exclusive[container].0.clone() })
    }

    fn want(&self) -> Want {
        let mut want = Want::any(self.demand.cpus() - self.cpus().count());
        for container in self.needy_containers() {
            want.singles += u32::from(self.asked(container) == 1);
            want.whole.extend(self.demand.whole_cores.then(|| self.lacking(container)));
        }
        want
    }

    fn complete_cores(&mut self, available: &CpuSet) -> CpuSet {
        let mut taken = CpuSet::new();
        for container in self.needy_containers() {
            let cpus =
                siblings(self.geometry, &self.exclusive[container], &(available - &taken), self.lacking(container));
            self.exclusive[container] |= &cpus;
            taken |= &cpus;
        }
        let lacking = self.demand.pool_cpus() - self.pool.count();
        let cpus = siblings(self.geometry, &self.pool, &(available - &taken), lacking);
        self.pool |= &cpus;
        &taken | &cpus
    }
}

/// The CPUs beside the pod's devices, or else beside the memory that the kubelet gave it. Empty if it has neither.
fn home_cpus(geometry: &Geometry, demand: &Demand) -> CpuSet {
    let by_devices = geometry.cpus_near(&demand.device_nodes);
    if by_devices.is_empty() { geometry.cpus_near(&demand.memory_nodes) } else { by_devices }
}

fn arrive(geometry: &Geometry, query: Query, home: &CpuSet) -> Option<Choice> {
    if home.is_empty() {
        return Search::new(geometry, query).run();
    }
    let at_home = query.available & home;
    let choice = Search::new(geometry, Query { available: &at_home, ..query }).run();
    if choice.is_some() || query.single_node {
        return choice;
    }
    spread(geometry, Query { beside: &(&at_home - geometry.machine.isolated()), ..query })
}

/// Uses up the domains of `beside` before any other, whole cores or not.
fn spread(geometry: &Geometry, query: Query) -> Option<Choice> {
    let own_nodes = geometry.cpus_of(&geometry.domains_of(query.beside));
    let local = &(query.available & &own_nodes) - geometry.machine.isolated();
    let is_enough = local.count() + query.want.singles >= query.want.cpus;
    if is_enough || !query.want.whole.is_empty() {
        return Search::new(geometry, query).run();
    }
    let (available, beside) = (query.available - &local, query.beside | &local);
    let want = Want { cpus: query.want.cpus - local.count(), ..query.want.clone() };
    let mut choice =
        Search::new(geometry, Query { available: &available, want: &want, beside: &beside, ..query }).run()?;
    choice.cpus |= &local;
    Some(choice)
}
