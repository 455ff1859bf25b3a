//! Which pods Kubernetes 1.37's scheduler could evict for a Deferred resize.
//!
//! The choice follows the scheduler's: take every lower-priority pod off the node, then put back as many as fit,
//! first those whose eviction would break a budget, and within each group the more important ones. Each resize is
//! judged alone, and only by CPU and memory. Pods that are ending or shrinking count in full until they have.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use numapod_podspec::Resources;
use serde::Serialize;

use crate::budgets::Budgets;
use crate::inventory::{Host, Tenant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Possible,
    /// The room is there, or is being freed, and no other pod would be evicted meanwhile.
    NotNeeded,
    PolicyNever,
    NodeOptedOut,
    NoLowerPriority,
    /// Even all the lower-priority pods together hold too little.
    NotEnough,
    /// The pod would be short of exclusive CPUs even with the node to itself.
    NeverPlaced,
}

#[derive(Serialize)]
pub struct Preemption<'a> {
    pub outcome: Outcome,
    /// Empty unless the outcome is `Possible`. The least important comes first.
    pub victims: Vec<Victim<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Victim<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub priority: i32,
    pub frees: Resources,
    /// The PodDisruptionBudgets that cover it, or `None` when they are unknown.
    pub budgets: Option<Vec<&'a str>>,
    pub breaks_budget: bool,
}

impl<'a> Preemption<'a> {
    pub(crate) fn without_victims(outcome: Outcome) -> Self {
        Self { outcome, victims: Vec::new() }
    }

    /// For a pod of `host` whose resize to `desired` is Deferred.
    pub(crate) fn new(host: &'a Host, pod: &Tenant, desired: Resources, budgets: Option<&'a Budgets>) -> Self {
        if !pod.class.preempts {
            return Self::without_victims(Outcome::PolicyNever);
        }
        if host.opted_out {
            return Self::without_victims(Outcome::NodeOptedOut);
        }
        let is_candidate = |other: &Tenant| !other.is_static && other.class.priority < pod.class.priority;
        let mut candidates: Vec<&Tenant> = host.pods.iter().filter(|other| is_candidate(other)).collect();
        if candidates.is_empty() {
            return Self::without_victims(Outcome::NoLowerPriority);
        }
        let stays = |other: &Tenant| !(is_candidate(other) || std::ptr::eq(other, pod));
        let mut staying = host.sum(|other| if stays(other) { other.committed } else { Resources::default() });
        let fits = |others| host.shortfall(desired, others).is_zero();
        if !fits(staying) {
            return Self::without_victims(Outcome::NotEnough);
        }

        candidates.sort_by_key(|other| (Reverse(other.class.priority), other.started.unwrap_or(Timestamp::MAX)));
        let mut marked: Vec<_> = mark_budget_breakers(candidates, budgets).collect();
        marked.sort_by_key(|(_, breaks_budget)| !breaks_budget);
        let mut evicted = Vec::new();
        for (other, _) in marked {
            let with_it = staying.saturating_add(other.committed);
            if fits(with_it) {
                staying = with_it;
            } else if other.is_evictable() {
                evicted.push(other);
            }
        }
        if evicted.is_empty() {
            return Self::without_victims(Outcome::NotNeeded);
        }
        evicted.reverse();
        // Marked afresh, as the pods that were put back use up no disruptions.
        let victims = mark_budget_breakers(evicted, budgets).map(|(other, breaks)| Victim::new(other, breaks, budgets));
        Self { outcome: Outcome::Possible, victims: victims.collect() }
    }
}

impl Tenant {
    /// Deleting a static pod's mirror frees nothing, and a terminating pod is leaving anyway.
    pub(crate) fn is_evictable(&self) -> bool {
        !self.is_static && !self.terminating
    }
}

impl<'a> Victim<'a> {
    fn new(pod: &'a Tenant, breaks_budget: bool, budgets: Option<&'a Budgets>) -> Self {
        Self {
            namespace: &pod.namespace,
            name: &pod.name,
            priority: pod.class.priority,
            frees: pod.committed,
            budgets: budgets.map(|all| pod.budgets.iter().map(|&id| all.get(id).name.as_str()).collect()),
            breaks_budget,
        }
    }
}

/// Each pod, and whether evicting it after those before it would take more disruptions than a budget allows.
fn mark_budget_breakers<'a>(
    pods: Vec<&'a Tenant>,
    budgets: Option<&'a Budgets>,
) -> impl Iterator<Item = (&'a Tenant, bool)> {
    let mut used = BTreeMap::new();
    pods.into_iter().map(move |pod| {
        let mut breaks = false;
        for &id in &pod.budgets {
            let used = used.entry(id).or_insert(0);
            *used += 1;
            breaks |= budgets.is_some_and(|all| *used > all.get(id).disruptions_allowed);
        }
        (pod, breaks)
    })
}
