//! Which PodDisruptionBudgets cover a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::core::{Selector, SelectorExt};

pub(crate) struct Budget {
    pub name: String,
    pub disruptions_allowed: i32,
    selector: Selector,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BudgetId(usize);

/// A namespace's budgets, filed under one label that each requires, so that a pod is not tried against them all.
#[derive(Default)]
struct Index {
    by_label: BTreeMap<String, BTreeMap<String, Vec<BudgetId>>>,
    others: Vec<BudgetId>,
}

#[derive(Default)]
pub struct Budgets {
    all: Vec<Budget>,
    by_namespace: BTreeMap<String, Index>,
}

impl Budgets {
    pub fn add(&mut self, budget: PodDisruptionBudget) {
        let Some(labels) = budget.spec.and_then(|spec| spec.selector) else { return };
        // The scheduler takes an empty or invalid selector to match nothing, though to an eviction empty means all.
        let Some(selector) = Selector::try_from(labels.clone()).ok().filter(|it| !it.selects_all()) else { return };
        let index = self.by_namespace.entry(budget.metadata.namespace.unwrap_or_default()).or_default();
        let required = labels.match_labels.into_iter().flatten();
        let filed = |(key, value): &(String, String)| Some(index.by_label.get(key)?.get(value)?.len());
        let list = match required.min_by_key(filed) {
            Some((key, value)) => index.by_label.entry(key).or_default().entry(value).or_default(),
            None => &mut index.others,
        };
        list.push(BudgetId(self.all.len()));
        let disruptions_allowed = budget.status.and_then(|status| status.disruptions_allowed).unwrap_or(0);
        self.all.push(Budget { name: budget.metadata.name.unwrap_or_default(), disruptions_allowed, selector });
    }

    pub(crate) fn get(&self, id: BudgetId) -> &Budget {
        &self.all[id.0]
    }

    pub(crate) fn covering(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Vec<BudgetId> {
        let Some(index) = self.by_namespace.get(namespace) else { return Vec::new() };
        let filed = labels.iter().filter_map(|(key, value)| index.by_label.get(key)?.get(value)).flatten();
        filed.chain(&index.others).copied().filter(|&id| self.get(id).selector.matches(labels)).collect()
    }
}
