//! The admitted and applied sizes, from what the kubelet reports.
//!
//! The reports have gaps and noise:
//! - Only requests are reported as admitted. Limits are the spec's once the spec is admitted, and else those in force.
//! - A container's report includes what it inherits from `spec.resources`. A resize cannot remove a request or a
//!   limit, so whatever the spec does not set is dropped.
//! - The pod's report is read back from its cgroup: it includes overhead, is rounded, and shows foreign writes.

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

use super::{lists, status};
use crate::{ContainerKind, Error, PodFacts, PodSize, Qos, Resource, Size};

/// CPU shares stop at 262144, so a larger request reads back as this.
const MAX_READ_BACK_MILLIS: u64 = 256_000;
/// One step of `cpu.weight` is 25.6 millicores, and each conversion rounds down.
const WEIGHT_STEP_MILLIS: u64 = 27;

/// What the status says of one `resources` block.
#[derive(Default)]
struct Report {
    allocated: Option<Size>,
    in_force: Option<Size>,
}

pub(super) fn read(facts: &mut PodFacts, pod_status: &PodStatus) -> Result<(), Error> {
    let statuses = status::by_name(pod_status);
    let unanswered = facts.resize_conditions.pending.is_some() || facts.spec_is_unobserved();
    let mut reports = Vec::with_capacity(facts.containers.len());
    for (index, container) in facts.containers.iter().enumerate() {
        let report = match statuses.get(container.name.as_str()) {
            // The status of a finished init container can stay as it was, through later resizes.
            Some(status) if container.kind == ContainerKind::Init && has_ended(status) && !unanswered => None,
            Some(status) => Some(container_report(status)?),
            None => None,
        };
        let mut report = report.unwrap_or_default();
        if let Some((in_force, claimed)) = report.in_force.as_mut().zip(facts.claimed.containers.get(index)) {
            remove_claimed(in_force, claimed, &facts.desired.containers[index]);
        }
        reports.push(report);
    }
    let pod_report = pod_report(facts, pod_status, &reports)?;
    let status_limits = pod_status.resources.as_ref().and_then(|resources| resources.limits.as_ref());
    facts.status_cpu_limit = status_limits.and_then(|limits| Resource::Cpu.parse(&limits.get("cpu")?.0).ok());

    let desired = &facts.desired;
    let all_reports = || desired.blocks().zip(reports.iter().chain([&pod_report]));
    let in_progress = facts.resize_conditions.in_progress.is_some();
    // Without `observedGeneration`, only a condition shows that the kubelet has seen a change of limits.
    let spec_is_admitted = !unanswered
        && (facts.observed_generation.is_some() || in_progress)
        && all_reports()
            .all(|(desired, report)| report.allocated.as_ref().is_none_or(|it| it.has_requests_of(desired)));
    let admit =
        |desired: &Size, report| if spec_is_admitted { desired.clone() } else { last_admitted(desired, report) };

    let admitted = PodSize {
        containers: desired.containers.iter().zip(&reports).map(|(desired, report)| admit(desired, report)).collect(),
        pod: desired.pod.as_ref().map(|desired| admit(desired, &pod_report)),
    };
    facts.applied = PodSize {
        containers: admitted.containers.iter().zip(&reports).map(|(size, report)| applied(size, report)).collect(),
        // At rest, a pod cgroup that differs from the admitted size is drift, not a size.
        pod: admitted.pod.as_ref().map(|size| if in_progress { applied(size, &pod_report) } else { size.clone() }),
    };
    facts.admitted = admitted;
    facts.admitted_is_known = !unanswered
        || desired.containers.iter().zip(&reports).all(|(desired, report)| {
            report.allocated.is_some() || report.in_force.is_some() || *desired == Size::default()
        });
    Ok(())
}

/// The runtime reports limits with what claims add. One that is the spec's own is the kubelet's copy, and has none.
fn remove_claimed(in_force: &mut Size, claimed: &Size, desired: &Size) {
    for resource in Resource::ALL {
        let limit = in_force.limit(resource);
        let net = limit.and_then(|limit| limit.checked_sub(claimed.request(resource)?)).filter(|&net| net > 0);
        if net.is_some() && desired.limit(resource).is_some_and(|own| Some(own) != limit) {
            in_force.set(resource, in_force.request(resource), net);
        }
    }
}

fn has_ended(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.terminated.is_some())
}

fn container_report(status: &ContainerStatus) -> Result<Report, Error> {
    let field = |name| std::fmt::from_fn(move |f| write!(f, "status of container {:?}: {name}", status.name));
    let allocated =
        status.allocated_resources.as_ref().map(|it| lists::requests(Some(it), &field("allocatedResources")));
    let in_force = status.resources.as_ref().map(|it| lists::size(Some(it), &field("resources")));
    Ok(Report { allocated: allocated.transpose()?, in_force: in_force.transpose()? })
}

/// The pod-level report in the terms of `spec.resources`: without overhead or rounding.
fn pod_report(facts: &PodFacts, status: &PodStatus, containers: &[Report]) -> Result<Report, Error> {
    let Some(desired) = &facts.desired.pod else { return Ok(Report::default()) };
    let allocated =
        status.allocated_resources.as_ref().map(|it| lists::requests(Some(it), &"status.allocatedResources"));
    let in_force = status.resources.as_ref().map(|it| lists::size(Some(it), &"status.resources"));
    let mut report = Report { allocated: allocated.transpose()?, in_force: in_force.transpose()? };

    for resource in Resource::ALL {
        let net = |amount: u64| amount.saturating_sub(facts.overhead.request(resource).unwrap_or(0));
        let mut admitted = desired.request(resource);
        if let Some(allocated) = &mut report.allocated {
            admitted = admitted.and(allocated.request(resource).map(net).or(admitted));
            allocated.set(resource, admitted, None);
        }
        let Some(in_force) = &mut report.in_force else { continue };
        let limit = in_force.limit(resource).map(|limit| {
            let mut candidates = [desired.limit(resource), admitted].into_iter().flatten();
            candidates.find(|&exact| resource.limit_reads_back_as(exact, net(limit))).unwrap_or(net(limit))
        });
        let request = in_force.request(resource).map(|request| match resource {
            // The kubelet copies some values from the admitted spec, and those have no overhead.
            _ if Some(request) == admitted => request,
            Resource::Cpu => unrounded_cpu_request(net(request), admitted),
            Resource::Memory => net(request),
        });
        match (facts.qos, resource) {
            // Each pair is equal, so take the one that shows the cgroup. The quota may be lifted, and a memory
            // request is in no cgroup file.
            (Qos::Guaranteed, Resource::Cpu) => in_force.set(resource, request.or(limit), request.or(limit)),
            (Qos::Guaranteed, Resource::Memory) => in_force.set(resource, limit.or(request), limit.or(request)),
            (_, Resource::Cpu) => {
                let limit = limit.map(|limit| unfrozen_cpu_limit(facts, containers, limit, request));
                in_force.set(resource, request, limit);
            }
            (_, Resource::Memory) => in_force.set(resource, request, limit),
        }
    }
    Ok(report)
}

/// The pod's CPU limit in force. The reported one freezes once the pod's quota is lifted, while the containers' reports
/// stay right. One that inherits the limit shows it; otherwise it is at least the pod's request and each one's limit.
fn unfrozen_cpu_limit(facts: &PodFacts, containers: &[Report], reported: u64, request: Option<u64>) -> u64 {
    let running = facts.sized(&facts.desired).zip(containers).filter(|((container, _), _)| container.running);
    let limits = running.filter_map(|((_, desired), report)| Some((desired, report.in_force.as_ref()?.cpu_limit?)));
    let inherited = limits.clone().filter(|(desired, _)| desired.cpu_limit.is_none()).map(|(_, limit)| limit).max();
    let own = limits.map(|(_, limit)| limit);
    inherited.unwrap_or_else(|| own.chain(request).fold(reported, u64::max))
}

/// The request behind one that was read back from `cpu.weight`: 1 CPU comes back as 975m. Unless it is the admitted
/// one, the status no longer has it, and a round number within the step is the best guess.
fn unrounded_cpu_request(read: u64, admitted: Option<u64>) -> u64 {
    let mut candidates = admitted.into_iter().chain(read.checked_next_multiple_of(50));
    candidates.find(|exact| exact.checked_sub(read).is_some_and(|lost| lost <= WEIGHT_STEP_MILLIS)).unwrap_or(read)
}

/// The admitted size while the spec may be ahead of it.
fn last_admitted(desired: &Size, report: &Report) -> Size {
    let Some(requests) = report.allocated.as_ref().or(report.in_force.as_ref()) else { return desired.clone() };
    let mut size = desired.clone();
    for resource in Resource::ALL {
        let request = desired.request(resource).and(requests.request(resource));
        let in_force = report.in_force.as_ref();
        // An admitted resize may still be on its way behind the one that waits. Where request and limit are equal both
        // before it and after it, they are taken to be equal in it too.
        let moves_with_request = desired.guarantees(resource) && in_force.is_none_or(|size| size.guarantees(resource));
        let limit = match in_force {
            _ if moves_with_request => request,
            Some(size) => {
                desired.limit(resource).and(size.limit(resource)).map(|limit| limit.max(request.unwrap_or(0)))
            }
            None => desired.limit(resource),
        };
        size.set(resource, request, limit);
    }
    size
}

fn applied(admitted: &Size, report: &Report) -> Size {
    let mut size = admitted.clone();
    let Some(in_force) = &report.in_force else { return size };
    for resource in Resource::ALL {
        let request = admitted.request(resource).map(|admitted| match in_force.request(resource) {
            Some(MAX_READ_BACK_MILLIS) if resource == Resource::Cpu && admitted > MAX_READ_BACK_MILLIS => admitted,
            reported => reported.unwrap_or(admitted),
        });
        size.set(resource, request, admitted.limit(resource).map(|limit| in_force.limit(resource).unwrap_or(limit)));
    }
    size
}
