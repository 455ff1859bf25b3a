//! The audit of the PriorityClasses in use. A resize preempts only on its own node, so only neighbours count.

use std::collections::{BTreeMap, BTreeSet};

use numapod_podspec::Resources;
use serde::Serialize;

use crate::inventory::{Class, Host, Inventory};

/// Higher priorities are reserved for Kubernetes' own `system-` classes.
const HIGHEST_WORKLOAD_PRIORITY: i32 = 1_000_000_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Priorities<'a> {
    /// Highest first.
    pub classes: Vec<ClassReport<'a>>,
    /// No workload could evict another, so preemption would do nothing for their resizes.
    pub all_workloads_equal: bool,
    pub opted_out_nodes: Vec<&'a str>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassReport<'a> {
    /// `None` for pods without a class.
    pub name: Option<&'a str>,
    pub priority: i32,
    pub preempts: bool,
    pub pods: usize,
    /// How many of them a PodDisruptionBudget covers, or `None` when that is unknown.
    pub pods_with_budget: Option<usize>,
    pub committed: Resources,
    pub could_evict: Vec<Evictable<'a>>,
}

/// The pods of one class that share a node with a pod that outranks them.
#[derive(Serialize)]
pub struct Evictable<'a> {
    pub name: Option<&'a str>,
    pub priority: i32,
    pub pods: usize,
}

#[derive(Default)]
struct Tally<'a> {
    pods: usize,
    pods_with_budget: usize,
    committed: Resources,
    could_evict: BTreeMap<&'a Class, usize>,
}

impl<'a> Priorities<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let mut tallies = BTreeMap::new();
        inventory.nodes.values().for_each(|host| count(host, &mut tallies));
        let workloads = || tallies.iter().filter(|(class, _)| class.priority <= HIGHEST_WORKLOAD_PRIORITY);
        let priorities: BTreeSet<i32> = workloads().map(|(class, _)| class.priority).collect();
        let report = |(class, tally): (&&'a Class, &Tally<'a>)| ClassReport {
            name: class.name.as_deref(),
            priority: class.priority,
            preempts: class.preempts,
            pods: tally.pods,
            pods_with_budget: inventory.budgets.is_some().then_some(tally.pods_with_budget),
            committed: tally.committed,
            could_evict: (tally.could_evict.iter().rev())
                .map(|(lower, &pods)| Evictable { name: lower.name.as_deref(), priority: lower.priority, pods })
                .collect(),
        };
        let opted_out = inventory.nodes.iter().filter(|(_, host)| host.opted_out);
        Self {
            classes: tallies.iter().rev().map(report).collect(),
            all_workloads_equal: priorities.len() == 1,
            opted_out_nodes: opted_out.map(|(name, _)| name.as_str()).collect(),
            warnings: inventory.warnings(),
        }
    }
}

fn count<'a>(host: &'a Host, tallies: &mut BTreeMap<&'a Class, Tally<'a>>) {
    // Static pods are also the ones that cannot be resized, so these classes are both the preemptors and the victims.
    let mut evictable = BTreeMap::<&Class, usize>::new();
    for pod in &host.pods {
        let tally = tallies.entry(&pod.class).or_default();
        tally.pods += 1;
        tally.pods_with_budget += usize::from(!pod.budgets.is_empty());
        tally.committed = tally.committed.saturating_add(pod.committed);
        if pod.is_evictable() {
            *evictable.entry(&pod.class).or_default() += 1;
        }
    }
    for &class in evictable.keys().filter(|class| class.preempts && !host.opted_out) {
        let tally = tallies.entry(class).or_default();
        for (&lower, pods) in evictable.iter().filter(|(other, _)| other.priority < class.priority) {
            *tally.could_evict.entry(lower).or_default() += pods;
        }
    }
}
