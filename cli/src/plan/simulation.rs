//! Runs steps through the agent's allocator on each node. A resize settles at once, and then owed pods are tried again.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use numapod_fleet::Arrival;
use numapod_manifest::{Action, PodName, Spec};
use numapod_planner::Rank;
use numapod_podspec::{ContainerView, PodFacts, PodState, PodView, Role};
use numapod_topology::CpuSet;

use super::choose::{choose, why_none};
use super::result::{NodeSets, Outcome, Plan, Pod, Sets, Step};
use super::site::Site;
use crate::core_strip::strip;

pub(super) struct Resident {
    /// Its `cgroup_uid` is the key of its claim.
    pub facts: PodFacts,
    pub site: usize,
    /// The number of its first step. `None` for a pod of the cluster that no step has named yet.
    pub first_step: Option<usize>,
}

pub(super) struct Simulation {
    pub sites: Vec<Site>,
    pub residents: HashMap<PodName, Resident>,
    /// The names of the cluster's pods that are owed CPUs, by their keys. A pod of the plan has its name for its key.
    pub names: HashMap<String, String>,
    /// No scheduler comes before the one machine, so a `required` pod waits there.
    is_one_machine: bool,
    steps: Vec<Step>,
    now: Timestamp,
}

impl Simulation {
    pub(super) fn on_machine(site: Site) -> Self {
        Self { is_one_machine: true, ..Self::on_nodes(vec![site]) }
    }

    pub(super) fn on_nodes(sites: Vec<Site>) -> Self {
        let (residents, names, steps) = Default::default();
        Self { sites, residents, names, is_one_machine: false, steps, now: Timestamp::now() }
    }

    pub(super) fn run(mut self, steps: &[(PodName, Action)]) -> Plan {
        steps.iter().for_each(|(name, action)| self.step(name, action));
        self.finish()
    }

    pub(super) fn step(&mut self, name: &PodName, action: &Action) {
        let per_node = |site: &Site| name.for_node(&site.name);
        match action {
            Action::Apply(spec) if spec.is_daemon && !self.is_one_machine => {
                for site in 0..self.sites.len() {
                    let name = per_node(&self.sites[site]);
                    if self.residents.contains_key(&name) || self.sites[site].refusal(&spec.pod).is_none() {
                        self.apply(name, spec, site);
                    }
                }
            }
            Action::Apply(spec) => match self.site_for(name, spec) {
                Some(site) => self.apply(name.clone(), spec, site),
                None => self.note(name, None, Outcome::Rejected, why_none(&self.sites, spec, self.now), Vec::new()),
            },
            Action::LeaveEveryNode if !self.is_one_machine => {
                let pods = self.sites.iter().map(per_node).filter(|pod| self.residents.contains_key(pod));
                Vec::from_iter(pods).iter().for_each(|pod| self.leave(pod));
            }
            Action::Leave | Action::LeaveEveryNode => self.leave(name),
        }
    }

    pub(super) fn site_for(&self, name: &PodName, spec: &Spec) -> Option<usize> {
        let known = self.residents.get(name).map(|resident| resident.site).or(self.is_one_machine.then_some(0));
        known.or_else(|| choose(&self.sites, spec, self.now))
    }

    fn apply(&mut self, name: PodName, spec: &Spec, index: usize) {
        let (before, site, number) = (self.residents.get(&name), &mut self.sites[index], self.steps.len());
        if let Err(reason) = site.room.admit(&spec.facts, before.map(|it| &it.facts)) {
            return self.note(&name, Some(index), Outcome::Rejected, reason, Vec::new());
        }
        site.pods_left = site.pods_left.saturating_sub(before.is_none().into());
        let key = before.map_or_else(|| name.to_string(), |before| before.facts.cgroup_uid.clone());
        let first_step = before.and_then(|before| before.first_step).or(Some(number));
        let facts = PodFacts { name: name.name.clone(), cgroup_uid: key.clone(), ..spec.facts.clone() };
        let mut unblocked = Vec::new();
        if let Some(node) = site.placing_mut(self.now) {
            // After every pod that waits on a real node, whose age counts in seconds since 1970.
            let rank = Rank { priority: facts.priority, since: self.now.as_second().unsigned_abs() + number as u64 };
            unblocked = match node.admit(&facts) {
                Some(demand) => node.apply(&key, Some(demand), rank),
                None => node.share(&key, facts.hugepages(&facts.desired)),
            };
        }
        let resident = Resident { facts, site: index, first_step };
        let PodView { state, reason, .. } = self.view(&resident);
        self.residents.insert(name.clone(), resident);
        self.note(&name, Some(index), Outcome::State(state), reason, unblocked);
    }

    fn leave(&mut self, name: &PodName) {
        let held = self.cpus_of(name);
        let Some(Resident { facts, site: index, .. }) = self.residents.remove(name) else {
            return self.note(name, None, Outcome::Released, "was not on the node".into(), Vec::new());
        };
        let site = &mut self.sites[index];
        site.room.release(&facts);
        site.pods_left = site.pods_left.saturating_add(1);
        let unblocked = site.placing_mut(self.now).map(|node| node.apply(&facts.cgroup_uid, None, Rank::default()));
        let reason =
            if held.is_empty() { "left; it held no CPUs".into() } else { format!("left, and gave back {held}") };
        self.note(name, Some(index), Outcome::Released, reason, unblocked.unwrap_or_default());
    }

    fn note(&mut self, name: &PodName, site: Option<usize>, outcome: Outcome, reason: String, unblocked: Vec<String>) {
        let node = site.map(|site| self.sites[site].name.clone()).unwrap_or_default();
        let unblocked = unblocked.into_iter().map(|key| self.names.get(&key).cloned().unwrap_or(key)).collect();
        self.steps.push(Step { pod: name.to_string(), node, outcome, reason, cpus: self.cpus_of(name), unblocked });
    }

    fn cpus_of(&self, name: &PodName) -> CpuSet {
        let claim = |it: &Resident| self.sites[it.site].placing(self.now)?.allocator().claim(&it.facts.cgroup_uid);
        let placement = self.residents.get(name).and_then(claim).and_then(|claim| claim.placement.as_ref());
        placement.map(|placement| placement.cpus.clone()).unwrap_or_default()
    }

    /// The pod once it has started: plain init containers are done.
    fn view(&self, Resident { facts, site, .. }: &Resident) -> PodView {
        let (site, is_running) = (&self.sites[*site], |index: usize| facts.containers[index].kind.is_long_running());
        let Some(node) = site.placing(self.now) else {
            let cause = Arrival::new(facts).why_refused(site.published(), self.now).unwrap_or_default();
            return unplaced(facts, format!("numapod would not place it on this node: {cause}"));
        };
        let (allocator, intent) = (node.allocator(), facts.intent(&facts.desired, &node.rules));
        let (claim, machine) = (allocator.claim(&facts.cgroup_uid), allocator.machine());
        PodView::new(facts, &facts.desired, &intent, claim, machine, &allocator.node_pool(), is_running)
    }

    pub(super) fn finish(self) -> Plan {
        let mut residents = Vec::from_iter(self.residents.values().filter(|it| it.first_step.is_some()));
        residents.sort_by_key(|resident| resident.first_step);
        let pod =
            |resident: &&Resident| Pod { view: self.view(resident), node: self.sites[resident.site].name.clone() };
        let sets_of = |index: usize| {
            let (name, allocator) = (self.sites[index].name.clone(), self.sites[index].placing(self.now)?.allocator());
            Some(NodeSets {
                name,
                shared_cpus: allocator.node_pool(),
                reserved_cpus: allocator.reserved().clone(),
                cores: strip(allocator),
            })
        };
        let sets = match self.sites.first().filter(|_| self.is_one_machine).and_then(|site| site.placing(self.now)) {
            Some(node) => {
                let (allocator, machine) = (node.allocator(), node.allocator().machine().clone());
                Sets::Machine {
                    shared_cpus: allocator.node_pool(),
                    reserved_cpus: allocator.reserved().clone(),
                    machine,
                }
            }
            None => {
                let used = BTreeSet::from_iter(residents.iter().map(|resident| resident.site));
                Sets::Nodes { node_count: self.sites.len(), nodes: used.into_iter().filter_map(sets_of).collect() }
            }
        };
        Plan { sets, pods: residents.iter().map(pod).collect(), steps: self.steps, unplanned_devices: Vec::new() }
    }

    pub(super) fn last_outcome(&self) -> Option<Outcome> {
        self.steps.last().map(|step| step.outcome)
    }
}

/// On a node whose CPUs numapod does not divide.
fn unplaced(pod: &PodFacts, reason: String) -> PodView {
    let containers = pod.containers.iter().filter(|container| container.kind.is_long_running());
    let containers =
        containers.map(|it| ContainerView { name: it.name.clone(), role: Role::NodePool, cpus: CpuSet::new() });
    let (cpus, pool_cpus, mems, details, warnings) = Default::default();
    let (namespace, name, containers) = (pod.namespace.clone(), pod.name.clone(), containers.collect());
    PodView { namespace, name, state: PodState::Shared, reason, cpus, pool_cpus, mems, containers, details, warnings }
}
