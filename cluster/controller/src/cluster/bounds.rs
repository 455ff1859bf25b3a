//! Reads the amounts by which nodes and namespaces bound a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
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

/// A quota with scopes may not cover the pod, and is left to the API server.
pub(super) fn quota(quota: core::ResourceQuota) -> Option<Vec<Quota>> {
    let (name, spec, status) = (quota.metadata.name?, quota.spec?, quota.status?);
    if spec.scope_selector.is_some() || spec.scopes.is_some_and(|scopes| !scopes.is_empty()) {
        return None;
    }
    let mut entries = Vec::new();
    for (prefix, usage) in [("", Usage::Requests), ("requests.", Usage::Requests), ("limits.", Usage::Limits)] {
        entries.extend(Resource::ALL.into_iter().filter_map(|resource| {
            let left = amount(&status.hard, prefix, resource)?.saturating_sub(amount(&status.used, prefix, resource)?);
            Some(Quota { name: name.clone(), resource, usage, left })
        }));
    }
    Some(entries)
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
        })
    });
    Some(entries.collect())
}
