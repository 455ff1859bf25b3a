//! Tells that a resize is admitted before the pod's status does.
//!
//! The kubelet admits a resize whole, and tells the runtime before the API. So one container at a size which the status
//! has not reported speaks for the whole pod.

use numapod_cgroupv2::values;
use numapod_podspec::{PodFacts, PodSize, ResizeState};

use super::container::Container;

/// The desired size if the containers show it, or else the `last` answer for as long as they show that.
pub(crate) fn runtime_size<'a>(
    facts: &'a PodFacts,
    containers: &[Container],
    last: Option<&'a PodSize>,
) -> Option<&'a PodSize> {
    // A status that has caught up with the spec is newer than that answer, though the cgroups may not be read yet.
    let is_caught_up =
        || facts.observed_generation == Some(facts.generation) && facts.resize_state() == ResizeState::Settled;
    let last = last.filter(|_| !is_caught_up());
    // The usual case, which each audit meets for every pod.
    if last.is_none() && facts.desired == facts.admitted {
        return None;
    }
    let sized =
        |container: &&Container| container.cgroup.state.populated && request(container, &facts.desired).is_some();
    let running = containers.iter().filter(sized);
    let unreported = running.clone().filter(|it| !shows(it, &facts.admitted) && !shows(it, &facts.applied));
    let is_shown = |size: &PodSize| unreported.clone().any(|container| shows(container, size));
    // The watch may be a size behind the kubelet, so no container loses a whole CPU on a sibling's evidence.
    let is_spared =
        |container: &Container| match (request(container, &facts.admitted), request(container, &facts.desired)) {
            (Some(old), Some(new)) if old % 1000 == 0 => new >= old && new % 1000 == 0,
            _ => true,
        };
    let is_desired = is_shown(&facts.desired)
        && unreported.clone().all(|container| shows(container, &facts.desired))
        && running.clone().all(|container| shows(container, &facts.desired) || is_spared(container));
    if is_desired { Some(&facts.desired) } else { last.filter(|size| is_shown(size)) }
}

fn request(container: &Container, size: &PodSize) -> Option<u64> {
    size.containers.get(container.index?)?.cpu_request
}

/// By the runtime's word, or without one by the weight that it wrote.
pub(super) fn shows(container: &Container, size: &PodSize) -> bool {
    request(container, size).map(values::shares).is_some_and(|shares| match container.cpu_shares {
        Some(asked) => asked == shares,
        None => values::weight_matches(shares, container.cgroup.state.cpu_weight),
    })
}
