//! Works out why a search ended as it did: the rule that decided, or the cause, and a note on each node.

use numapod_topology::CpuSet;

use crate::choices::IsolatedCpus;
use crate::demand::Demand;
use crate::geometry::{Domains, Geometry};
use crate::reason::{Cause, Note, Rule, Verdict};
use crate::search::{Choice, Query, Search, Want};

pub(crate) struct Growth {
    pub domains: Domains,
    pub rule: Rule,
    pub notes: Vec<Note>,
}

impl Growth {
    /// For the domains of a later search for the same pod.
    pub(crate) fn choose_too(&mut self, domains: &[usize]) {
        domains.iter().for_each(|&domain| self.notes[domain].verdict = Verdict::Chosen);
    }
}

pub(crate) struct Refusal {
    pub cause: Cause,
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub geometry: &'a Geometry,
    pub demand: &'a Demand,
    pub query: Query<'a>,
    /// The CPUs that devices or the kubelet's memory drew the pod to, if any.
    pub home: &'a CpuSet,
    /// Every CPU that may be in this pod's set.
    pub usable: &'a CpuSet,
}

impl Attempt<'_> {
    pub(crate) fn growth(&self, choice: Choice) -> Growth {
        let mut notes = self.notes(&choice.domains);
        let rivals = choice.contenders.iter().filter(|(domain, _)| !choice.domains.contains(domain));
        for (domain, score) in rivals.clone() {
            notes[*domain].verdict = Verdict::Lost(choice.score.deciding_rule(score));
        }
        let rule = if !self.home.is_empty() {
            let is_at_home = choice.cpus.is_subset(self.home);
            match (self.demand.device_nodes.is_empty(), is_at_home) {
                (false, true) => Rule::Devices,
                (true, true) => Rule::KubeletMemory,
                (_, false) => Rule::HomeIsFull,
            }
        } else if choice.domains.len() > 1 {
            Rule::FewestNodes
        } else {
            rivals.map(|(_, score)| score).min().map_or(Rule::OnlyNode, |score| choice.score.deciding_rule(score))
        };
        Growth { domains: choice.domains, rule, notes }
    }

    /// For domains that one rule chose for several searches.
    pub(crate) fn growth_by(&self, rule: Rule, domains: Domains) -> Growth {
        let mut notes = self.notes(&domains);
        if matches!(rule, Rule::EqualParts | Rule::EveryNode) {
            let others = notes.iter_mut().filter(|note| matches!(note.verdict, Verdict::TooFewCpus { .. }));
            others.for_each(|note| note.verdict = Verdict::Lost(rule));
        }
        Growth { domains, rule, notes }
    }

    pub(crate) fn refusal(&self) -> Refusal {
        let whole_cores = || {
            let free = Search::new(self.geometry, self.query).stock().whole_cpus;
            Cause::WholeCores { lacking: self.query.want.whole_cpus(), free }
        };
        Refusal { cause: self.cause().unwrap_or_else(whole_cores), notes: self.notes(&[]) }
    }

    /// For a container, or else the pod pool, that has `own` and cannot have `cpus` in equal parts.
    pub(crate) fn uneven(&self, container: Option<&String>, cpus: u32, own: &CpuSet) -> Refusal {
        let kept = self.geometry.counts(own).into_iter().max().unwrap_or(0);
        let cause = Cause::Uneven { spread: self.demand.spread, container: container.cloned(), cpus, kept };
        Refusal { cause: self.cause().unwrap_or(cause), notes: self.notes(&[]) }
    }

    /// `None` if there are CPUs and memory enough, and only their shape is wrong.
    fn cause(&self) -> Option<Cause> {
        let Self { geometry, demand, query, usable, .. } = *self;
        let Query { want, available, beside, .. } = query;
        let singles = demand.exclusive.iter().map(|(_, cpus)| u32::from(demand.prefers_isolated(*cpus))).sum();
        let asked = match demand.isolated_cpus {
            IsolatedCpus::Only if want.is_isolated => demand.exclusive_cpus(),
            IsolatedCpus::Only => demand.pool_cpus(),
            IsolatedCpus::Auto | IsolatedCpus::Never => demand.cpus(),
        };
        let most = self.countable(usable, singles);
        if asked > most {
            return Some(if want.is_isolated {
                Cause::TooFewIsolated { asked, most }
            } else {
                Cause::TooLarge { asked, most }
            });
        }
        if let Some((container, cpus)) = self.never_whole() {
            return Some(Cause::NeverWhole {
                container: container.clone(),
                cpus: *cpus,
                widths: geometry.widths.clone(),
            });
        }
        if let Some(need) = query.memory.iter().find(|need| need.total_room() < need.bytes && !demand.single_node) {
            return Some(Cause::Memory { page: need.page, bytes: need.bytes });
        }
        if demand.single_node && !beside.is_empty() {
            let own_node = available & &geometry.cpus_of(&geometry.domains_of(beside));
            let nodes = geometry.machine.nodes_of(beside);
            let free = self.countable(&own_node, want.singles);
            return Some(Cause::OwnNodeFull { lacking: want.cpus, nodes, free, whole: !want.whole.is_empty() });
        }
        if demand.single_node {
            let sizes = self.countable_by_domain(usable, singles).take(geometry.machine.nodes().len());
            return Some(Cause::SingleNode {
                cpus: asked,
                memory: query.memory.iter().map(|need| (need.page, need.bytes)).collect(),
                largest: sizes.max().unwrap_or(0),
            });
        }
        let free = self.countable(available, want.singles);
        (free < want.cpus).then_some(Cause::Cpus { lacking: want.cpus, free })
    }

    /// How many of these CPUs the search could use, for a pod with this many one-CPU containers.
    fn countable(&self, cpus: &CpuSet, singles: u32) -> u32 {
        let isolated = (cpus & self.geometry.machine.isolated()).count();
        if self.query.want.is_isolated { isolated } else { cpus.count() - isolated + isolated.min(singles) }
    }

    fn countable_by_domain(&self, cpus: &CpuSet, singles: u32) -> impl Iterator<Item = u32> {
        let Self { geometry, query, .. } = self;
        let eligible = query.want.eligible(&geometry.machine, cpus);
        let mut counts = geometry.counts(&eligible);
        if singles > 0 && !query.want.is_isolated {
            let isolated = geometry.counts(&(cpus - &eligible));
            counts.iter_mut().zip(isolated).for_each(|(count, isolated)| *count += isolated.min(singles));
        }
        counts.into_iter()
    }

    /// A container whose count no whole cores add up to, even on the empty machine.
    fn never_whole(&self) -> Option<&(String, u32)> {
        let Self { geometry, demand, usable, .. } = *self;
        demand.exclusive.iter().filter(|_| demand.whole_cores).find(|&&(_, cpus)| {
            let want = Want {
                singles: demand.prefers_isolated(cpus).into(),
                is_isolated: demand.isolated_cpus == IsolatedCpus::Only,
                ..Want::whole(cpus)
            };
            !Search::new(geometry, Query::new(usable, &want, &CpuSet::new())).has_cpus()
        })
    }

    /// Judges each domain on its own. One that would have done is marked as lost on the first rule.
    fn notes(&self, chosen: &[usize]) -> Vec<Note> {
        let Query { want, available, beside, memory, single_node, .. } = self.query;
        let (own, free) = (self.geometry.domains_of(beside), self.countable_by_domain(available, want.singles));
        let notes = self.geometry.domains.iter().zip(free).enumerate().map(|(index, (domain, free))| {
            let short_of = memory.iter().find(|need| need.room[index] < need.bytes);
            let verdict = if chosen.contains(&index) {
                Verdict::Chosen
            } else if domain.cpus.is_empty() {
                Verdict::NoCpus
            } else if !self.home.is_empty() && domain.cpus.is_disjoint(self.home) {
                Verdict::AwayFromHome
            } else if single_node && domain.node.is_none() {
                Verdict::NotANode
            } else if !own.is_empty() && own.binary_search(&index).is_err() && (single_node || !chosen.is_empty()) {
                Verdict::NotOwn
            } else if free < want.cpus {
                Verdict::TooFewCpus { needed: want.cpus }
            } else if let Some(need) = short_of {
                Verdict::TooLittleMemory { page: need.page, room: need.room[index], needed: need.bytes }
            } else if want.whole.is_empty() {
                Verdict::Lost(Rule::Nearest)
            } else {
                Verdict::NoWholeCores
            };
            Note { node: domain.node, free, verdict }
        });
        notes.collect()
    }
}
