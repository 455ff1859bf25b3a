//! What the API server does to the requests and limits of a new pod.

use std::collections::BTreeSet;

use super::spec::list_of;
use crate::text::quoted;
use crate::{ContainerKind, Error, PodFacts, Resource, Size};

pub(super) fn apply(facts: &mut PodFacts) {
    for size in &mut facts.desired.containers {
        for resource in Resource::ALL {
            size.set(resource, size.request(resource).or(size.limit(resource)), size.limit(resource));
        }
    }
    let Some(mut pod) = facts.desired.pod.take() else { return };
    let totals = facts.container_requests(&facts.desired);
    for resource in Resource::ALL {
        let is_requested = facts.desired.containers.iter().any(|size| size.request(resource).is_some());
        let request = pod.request(resource).or(is_requested.then_some(totals.get(resource))).or(pod.limit(resource));
        // As in 1.37. Earlier releases leave a missing limit unset.
        let limit = pod.limit(resource).or_else(|| Some(facts.sum_of_limits(&facts.desired, resource)?.max(request?)));
        pod.set(resource, request, limit);
    }
    facts.desired.pod = Some(pod);
}

pub(super) fn validate(facts: &PodFacts) -> Result<(), Error> {
    let invalid = |field: String, problem: String| Err(Error::Invalid { field, problem });
    if !facts.containers.iter().any(|container| container.kind == ContainerKind::App) {
        return invalid("spec.containers".into(), "a pod needs at least one container".into());
    }
    let mut names = BTreeSet::new();
    let (mut list, mut index) = ("", 0);
    for (container, size) in facts.sized(&facts.desired) {
        index = if list == list_of(container.kind) { index + 1 } else { 0 };
        list = list_of(container.kind);
        if container.name.is_empty() {
            return invalid(format!("{list}[{index}].name"), "a container needs a name".into());
        }
        if !names.insert(&container.name) {
            return invalid(format!("{list}[{index}].name"), format!("{} is used twice", quoted(&container.name)));
        }
        let pod = facts.desired.pod.as_ref().filter(|_| container.kind == ContainerKind::App);
        if let Some(problem) = request_above_limit(size).or_else(|| limit_above_pod(size, pod?)) {
            return invalid(format!("{list}[{index}].resources"), problem);
        }
    }
    let Some(pod) = &facts.desired.pod else { return Ok(()) };
    let totals = facts.container_requests(&facts.desired);
    let below_total =
        || excess("containers' total request", |r| Some(totals.get(r)), "pod's request", |r| pod.request(r));
    match request_above_limit(pod).or_else(below_total) {
        Some(problem) => invalid("spec.resources".into(), problem),
        None => Ok(()),
    }
}

fn request_above_limit(size: &Size) -> Option<String> {
    excess("request", |resource| size.request(resource), "limit", |resource| size.limit(resource))
}

fn limit_above_pod(size: &Size, pod: &Size) -> Option<String> {
    excess("limit", |resource| size.limit(resource), "pod's limit", |resource| pod.limit(resource))
}

/// Describes the first resource whose amount is above its bound.
fn excess(
    amount_name: &str,
    amount: impl Fn(Resource) -> Option<u64>,
    bound_name: &str,
    bound: impl Fn(Resource) -> Option<u64>,
) -> Option<String> {
    Resource::ALL.into_iter().find_map(|resource| {
        let (amount, bound) = amount(resource).zip(bound(resource)).filter(|(amount, bound)| amount > bound)?;
        let (name, amount, bound) = (resource.as_str(), resource.format(amount), resource.format(bound));
        Some(format!("the {amount_name} of {amount} {name} is above the {bound_name} of {bound}"))
    })
}
