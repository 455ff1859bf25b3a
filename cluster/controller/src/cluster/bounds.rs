//! Reads the amounts by which nodes and namespaces bound a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::Selector;
use numapod_podspec::{Resource, Resources};

use crate::decision::{LimitRange, Quota, Usage};

/// An amount too large to read bounds nothing.
fn amount(list: &Option<BTreeMap<String, Quantity>>, prefix: &str, resource: Resource) -> Option<u64> {
    resource.parse(&list.as_ref()?.get(&format!("{prefix}{}", resource.as_str()))?.0).ok()
}

pub(super) fn allocatable(node: core::Node) -> Option<Resources> {
    let allocatable = node.status?.allocatable;
    Some(Resources::from_fn(|resource| amount(&allocatable, "", resource).unwrap_or(u64::MAX)))
}

pub(super) fn quota(quota: core::ResourceQuota) -> Option<Vec<Quota>> {
    let (name, spec, status) = (quota.metadata.name?, quota.spec?, quota.status?);
    let scopes = scopes(spec)?;
    let mut entries = Vec::new();
    for (prefix, usage) in [("", Usage::Requests), ("requests.", Usage::Requests), ("limits.", Usage::Limits)] {
        entries.extend(Resource::ALL.into_iter().filter_map(|resource| {
            let left = amount(&status.hard, prefix, resource)?.saturating_sub(amount(&status.used, prefix, resource)?);
            Some(Quota { name: name.clone(), resource, usage, left, scopes: scopes.clone() })
        }));
    }
    Some(entries)
}

/// A scope selector has the operators of a label selector.
fn scopes(spec: core::ResourceQuotaSpec) -> Option<Selector> {
    let listed = spec.scopes.into_iter().flatten().map(|scope| (scope, "Exists".to_owned(), None));
    let selected = spec.scope_selector.and_then(|selector| selector.match_expressions).into_iter().flatten();
    let all = listed.chain(selected.map(|it| (it.scope_name, it.operator, it.values)));
    let requirements = all.map(|(key, operator, values)| LabelSelectorRequirement { key, operator, values });
    LabelSelector { match_expressions: Some(requirements.collect()), match_labels: None }.try_into().ok()
}

pub(super) fn limit_range(range: core::LimitRange) -> Option<Vec<LimitRange>> {
    let (name, spec) = (range.metadata.name?, range.spec?);
    let items = spec.limits.iter().filter(|item| matches!(item.type_.as_str(), "Pod" | "Container"));
    let entries = items.flat_map(|item| {
        Resource::ALL.map(|resource| LimitRange {
            name: name.clone(),
            resource,
            per_pod: item.type_ == "Pod",
            min: amount(&item.min, "", resource),
            max: amount(&item.max, "", resource),
            has_default_request: amount(&item.default_request, "", resource).is_some(),
            has_default_limit: amount(&item.default, "", resource).is_some(),
        })
    });
    Some(entries.collect())
}
