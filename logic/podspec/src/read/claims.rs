//! The CPU, memory and hugepages that DRA claims bring, which the kubelet adds to cgroups from Kubernetes 1.37.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{NodeAllocatableResourceClaimStatus, PodStatus};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::lists;
use crate::{Error, PodFacts, Resource, Size};

const FIELD: &str = "status.nodeAllocatableResourceClaimStatuses";

pub(super) fn read(facts: &mut PodFacts, status: &PodStatus) -> Result<(), Error> {
    for claim in status.node_allocatable_resource_claim_statuses.iter().flatten() {
        let (shared, per_container) = amounts(claim)?;
        let pod = facts.claimed.pod.get_or_insert_default();
        add(pod, &shared)?;
        let names: BTreeSet<&String> = claim.containers.iter().flatten().collect();
        facts.claimed.containers.resize_with(facts.containers.len(), Size::default);
        for (container, claimed) in facts.containers.iter().zip(&mut facts.claimed.containers) {
            if names.contains(&container.name) {
                add(pod, &per_container)?;
                add(claimed, &shared)?;
                add(claimed, &per_container)?;
            }
        }
    }
    Ok(())
}

/// What a claim's containers share, and what each has for itself.
fn amounts(claim: &NodeAllocatableResourceClaimStatus) -> Result<(Size, Size), Error> {
    let one = |name: &String, quantity: Option<&Quantity>| {
        lists::requests(quantity.map(|quantity| [(name.clone(), quantity.clone())].into()).as_ref(), &FIELD)
    };
    let (mut shared, mut per_container) = (Size::default(), Size::default());
    for mapped in claim.mapping.iter().flatten() {
        add(&mut shared, &one(&mapped.name, Some(&mapped.quantity))?)?;
    }
    for overhead in claim.overhead.iter().flatten() {
        add(&mut shared, &one(&overhead.name, overhead.per_pod.as_ref())?)?;
        add(&mut per_container, &one(&overhead.name, overhead.per_container.as_ref())?)?;
    }
    Ok((shared, per_container))
}

fn add(sum: &mut Size, more: &Size) -> Result<(), Error> {
    for resource in Resource::ALL {
        let total = sum.request(resource).unwrap_or(0).saturating_add(more.request(resource).unwrap_or(0));
        sum.set(resource, Some(total), None);
    }
    for (&page, &bytes) in &more.hugepages {
        let total = sum.hugepages.entry(page).or_default();
        *total = total.saturating_add(bytes);
    }
    lists::check_page_sizes(sum, &FIELD)
}
