//! Words for pods that get no exclusive CPUs.
//!
//! A near miss puts a condition on the pod, so only shapes that seem meant for exclusive CPUs count as one.

use crate::annotations::PRIMARY;
use crate::quantity::format_millis;
use crate::text::quoted;
use crate::{ContainerKind, PodFacts, PodSize, Qos, Resource, Size};

/// The cause and the fix, for a pod without `numapod.io/primary` and without a demand.
pub(crate) fn find(pod: &PodFacts, size: &PodSize) -> Option<String> {
    match pod.qos {
        Qos::Guaranteed => fractional_request(pod, size),
        Qos::Burstable => spoiled_class(pod, size),
        Qos::BestEffort => None,
    }
}

pub(crate) fn ordinary_reason(qos: Qos) -> String {
    match qos {
        Qos::Guaranteed => "no container asks for whole CPUs".into(),
        _ => format!("the pod is {} and names no primary container", qos.as_str()),
    }
}

/// For a pod whose annotations expect a placement that nothing in its size hints at.
pub(crate) fn general_advice(qos: Qos) -> String {
    let fix = match qos {
        Qos::Guaranteed => "give one a whole number of CPUs".into(),
        _ => format!("give a container a whole CPU request and name it in {PRIMARY}"),
    };
    format!("{}; {fix}", ordinary_reason(qos))
}

/// The rest of a sentence about whatever requests `millis`.
pub(crate) fn fraction(millis: u64) -> String {
    let (below, above) = (millis / 1000, millis.div_ceil(1000));
    let fix = if below == 0 { above.to_string() } else { format!("{below} or {above}") };
    format!("requests {} CPU, which is not a whole number; request {fix}", format_millis(millis))
}

/// A Guaranteed pod that asks for more than a CPU, but not for whole ones.
fn fractional_request(pod: &PodFacts, size: &PodSize) -> Option<String> {
    let above_one = |size: &Size| size.cpu_request.filter(|&millis| millis > 1000 && !millis.is_multiple_of(1000));
    if let Some(budget) = &size.pod {
        return Some(format!("spec.resources {}", fraction(above_one(budget)?)));
    }
    let long_running = pod.sized(size).filter(|(container, _)| container.kind.is_long_running());
    let (millis, container) = long_running
        .filter_map(|(container, size)| Some((above_one(size)?, container)))
        .max_by_key(|(millis, _)| *millis)?;
    Some(format!("container {} {}", quoted(&container.name), fraction(millis)))
}

/// A container that would be exclusive, in a pod that something makes Burstable.
fn spoiled_class(pod: &PodFacts, size: &PodSize) -> Option<String> {
    let long_running = pod.sized(size).filter(|(container, _)| container.kind.is_long_running());
    let (_, candidate) = long_running
        .filter_map(|(container, size)| Some((size.guaranteed_whole_cpus()?, container)))
        .max_by_key(|(cpus, _)| *cpus)?;
    let (culprit, flaw) = match &size.pod {
        Some(budget) => ("spec.resources".to_owned(), flaw(budget)?),
        None => pod.sized(size).filter(|(container, _)| container.kind != ContainerKind::Ephemeral).find_map(
            |(container, size)| flaw(size).map(|flaw| (format!("container {}", quoted(&container.name)), flaw)),
        )?,
    };
    let candidate = quoted(&candidate.name);
    Some(format!(
        "container {candidate} asks for whole CPUs, but the pod is Burstable because {culprit} {flaw}; \
         annotate the pod with {PRIMARY}: {candidate}, or make all requests equal their limits"
    ))
}

/// What keeps a block from being Guaranteed.
fn flaw(size: &Size) -> Option<String> {
    let resource = Resource::ALL.into_iter().find(|&resource| !size.guarantees(resource))?;
    let name = resource.as_str();
    Some(match size.effective_limit(resource) {
        None => format!("has no {name} limit"),
        Some(limit) => {
            let request = resource.format(size.request(resource).unwrap_or(0));
            format!("has a {name} request of {request} and a limit of {}", resource.format(limit))
        }
    })
}
