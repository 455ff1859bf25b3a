//! A pod's CPUs while they are being fitted to its demand.
//!
//! The exclusive CPUs, the pool and the spare CPUs are always disjoint, and no CPU is lost between them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use numapod_topology::CpuSet;
use smallvec::SmallVec;

use crate::choices::{CoreKind, IsolatedCpus, Spread};
use crate::demand::Demand;
use crate::geometry::Geometry;
use crate::pick::pick;
use crate::reason::Cause;
use crate::search::Want;
use crate::spread::Spreading;

/// Who in a pod gets CPUs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Member {
    /// A position in the demand's exclusive containers.
    Container(usize),
    Pool,
}

pub(crate) type Members = SmallVec<[Member; 4]>;

pub(crate) struct Draft<'a> {
    pub geometry: &'a Geometry,
    pub demand: &'a Demand,
    reserved: &'a CpuSet,
    /// Parallel to the demand's exclusive containers.
    pub exclusive: Vec<CpuSet>,
    pub pool: CpuSet,
    pub spare: CpuSet,
}

impl<'a> Draft<'a> {
    pub(crate) fn empty(geometry: &'a Geometry, demand: &'a Demand, reserved: &'a CpuSet) -> Self {
        let exclusive = vec![CpuSet::new(); demand.exclusive.len()];
        Self { geometry, demand, reserved, exclusive, pool: CpuSet::new(), spare: CpuSet::new() }
    }

    /// The pod set.
    pub(crate) fn cpus(&self) -> CpuSet {
        self.exclusive.iter().chain([&self.pool]).collect()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.cpus().count() == self.demand.cpus() && flaw(self.demand).is_none()
    }

    pub(crate) fn exclusive_by_name(&self) -> BTreeMap<String, CpuSet> {
        let mut exclusive = BTreeMap::<String, CpuSet>::new();
        for ((name, _), cpus) in self.demand.exclusive.iter().zip(&self.exclusive).filter(|(_, cpus)| !cpus.is_empty())
        {
            *exclusive.entry(name.clone()).or_default() |= cpus;
        }
        exclusive
    }

    pub(crate) fn own(&self, member: Member) -> &CpuSet {
        match member {
            Member::Container(container) => &self.exclusive[container],
            Member::Pool => &self.pool,
        }
    }

    pub(crate) fn give(&mut self, member: Member, cpus: &CpuSet) {
        match member {
            Member::Container(container) => self.exclusive[container] |= cpus,
            Member::Pool => self.pool |= cpus,
        }
    }

    pub(crate) fn name(&self, member: Member) -> Option<&'a String> {
        let Member::Container(container) = member else { return None };
        Some(&self.demand.exclusive[container].0)
    }

    pub(crate) fn asked(&self, member: Member) -> u32 {
        match member {
            Member::Container(container) => self.demand.exclusive[container].1,
            Member::Pool => self.demand.pool_cpus(),
        }
    }

    pub(crate) fn lacking(&self, member: Member) -> u32 {
        self.asked(member).saturating_sub(self.own(member).count())
    }

    /// Those that lack CPUs. The neediest container is first, as it is the hardest to keep together; the pool is last.
    pub(crate) fn needy(&self) -> Members {
        let members = (0..self.exclusive.len()).map(Member::Container).chain([Member::Pool]);
        let mut needy: Members = members.filter(|&member| self.lacking(member) > 0).collect();
        needy.sort_by_key(|&member| (member == Member::Pool, Reverse(self.lacking(member))));
        needy
    }

    /// Such a container cannot grow: it must keep its CPU, and the kernel would not balance its threads over it.
    pub(crate) fn is_stuck_on_isolated(&self, member: Member) -> bool {
        self.demand.isolated_cpus == IsolatedCpus::Auto
            && !self.own(member).is_disjoint(self.geometry.machine.isolated())
    }

    /// The part of `cpus` that the pod's choices allow in its set.
    pub(crate) fn allowed(&self, cpus: &CpuSet) -> CpuSet {
        let mut allowed = cpus.clone();
        if self.demand.core_kind == CoreKind::Fastest {
            allowed &= &self.geometry.fastest;
        }
        if let Some(nodeless) = self.geometry.domains.last().filter(|it| it.node.is_none())
            && self.demand.spread == Spread::All
        {
            allowed -= &nodeless.cpus;
        }
        allowed
    }

    /// The CPUs beside a container's own devices. Empty unless the pod has devices elsewhere too.
    pub(crate) fn own_home(&self, member: Member) -> CpuSet {
        let Self { geometry, demand, .. } = self;
        let nodes = self.name(member).and_then(|name| demand.container_device_nodes.get(name));
        let home = nodes.filter(|_| !demand.single_node).map(|nodes| geometry.cpus_near(nodes));
        home.filter(|home| *home != geometry.cpus_near(&demand.device_nodes)).unwrap_or_default()
    }

    /// `None` for a pod that does not spread. `cpus` is the member's whole count.
    pub(crate) fn spreading(&self, member: Member, cpus: u32) -> Option<Spreading<'a>> {
        let Self { geometry, demand, reserved, .. } = *self;
        if demand.spread == Spread::Off || demand.single_node {
            return None;
        }
        let want = Want { singles: 0, ..self.want_for(member, cpus) };
        let every = (demand.spread == Spread::All).then(|| {
            let usable = self.allowed(&(geometry.machine.online() - reserved));
            geometry.domains_of(&want.eligible(&geometry.machine, &usable))
        });
        Some(Spreading { geometry, want, every })
    }

    /// The best CPUs of `source` to add to a member: `most` of them, or as many as its rules allow.
    pub(crate) fn pick_for(&self, member: Member, source: &CpuSet, most: u32) -> CpuSet {
        pick(self.geometry, source, &self.want_for(member, most), self.own(member), &self.cpus())
    }

    pub(crate) fn want_for(&self, member: Member, cpus: u32) -> Want {
        if member == Member::Pool {
            return Want::any(cpus);
        }
        Want {
            singles: u32::from(self.demand.prefers_isolated(self.asked(member))).min(cpus),
            is_isolated: self.demand.isolated_cpus == IsolatedCpus::Only,
            ..if self.demand.whole_cores { Want::whole(cpus) } else { Want::any(cpus) }
        }
    }

    /// What these members lack together. They all want isolated CPUs, or none does.
    pub(crate) fn want(&self, members: &[Member]) -> Want {
        let mut sum = Want::default();
        for &member in members.iter().filter(|&&member| self.lacking(member) > 0) {
            let want = self.want_for(member, self.lacking(member));
            sum.cpus = sum.cpus.saturating_add(want.cpus);
            sum.whole.extend(want.whole);
            sum.singles += want.singles;
            sum.is_isolated = want.is_isolated;
        }
        sum
    }
}

/// What is wrong with a demand in itself, on any machine.
pub(crate) fn flaw(demand: &Demand) -> Option<Cause> {
    if demand.single_node && demand.spread != Spread::Off && demand.cpus() > 0 {
        return Some(Cause::SpreadOnSingleNode);
    }
    let (budget, exclusive) = (demand.budget?, demand.exclusive_cpus());
    if exclusive > budget {
        Some(Cause::OverBudget { budget, exclusive })
    } else {
        (exclusive == budget && demand.needs_pool).then_some(Cause::EmptyPool { budget })
    }
}
