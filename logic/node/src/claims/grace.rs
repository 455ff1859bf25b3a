//! `scale-down-grace-seconds`: a container learns which CPUs it will keep, and loses the others that much later.
//!
//! Until then the planner is asked for the container's old count, so the later stages need no rule of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;
use numapod_cgroupv2::Shrink;
use numapod_planner::{Allocator, Demand};
use numapod_topology::CpuSet;

use crate::clock::Clock;
use crate::observed::{Container, Pod};

/// By container.
pub(crate) type Shrinks = BTreeMap<String, Shrink>;

/// The running containers that have more exclusive CPUs than they now request, with the count that each has.
fn shrinking<'a>(
    pod: &'a Pod,
    has: impl Fn(&Container) -> u32 + 'a,
) -> impl Iterator<Item = (&'a Container, &'a String, u32)> {
    let spec = pod.spec.as_ref().filter(|spec| spec.intent.scale_down_grace_seconds > 0 && !pod.is_ending());
    let containers = spec.into_iter().flat_map(|spec| pod.containers.iter().map(move |container| (spec, container)));
    containers.filter(|(_, container)| container.is_running()).filter_map(move |(spec, container)| {
        let (request, count) = (spec.size().containers.get(container.index?)?.cpu_request?, has(container));
        (request < u64::from(count) * 1000).then_some((container, container.name.as_ref()?, count))
    })
}

/// `wanted`, with these containers at these counts.
fn with_counts<'a>(wanted: Option<Demand>, counts: impl Iterator<Item = (&'a String, u32)>) -> Option<Demand> {
    counts.fold(wanted, |wanted, (name, count)| {
        let mut demand = wanted.unwrap_or_default();
        let pool = demand.budget.map(|_| demand.pool_cpus());
        match demand.exclusive.iter_mut().find(|(other, _)| other == name) {
            Some((_, own)) => *own = count,
            None => demand.exclusive.push((name.clone(), count)),
        }
        demand.budget = pool.map(|pool| pool.saturating_add(demand.exclusive_cpus()));
        Some(demand)
    })
}

/// What to adopt a pod with, so that a shrink which an earlier agent did not finish still gets its grace period.
pub(super) fn as_recorded(pod: &Pod, wanted: Option<Demand>) -> Option<Demand> {
    let has = |container: &Container| {
        let given: CpuSet = container.cgroup.record.iter().flat_map(|record| &record.given).collect();
        (&given & &container.cgroup.state.cpus_effective).count()
    };
    with_counts(wanted, shrinking(pod, has).map(|(_, name, count)| (name, count)))
}

/// The demand for now, and the shrinks whose CPUs have yet to leave. `last` are those of the cycle before.
pub(super) fn delay(
    allocator: &Allocator,
    (uid, pod): (&str, &Pod),
    wanted: Option<Demand>,
    last: Option<&Shrinks>,
    clock: &Clock,
) -> (Option<Demand>, Shrinks) {
    let Some((claim, spec)) = allocator.claim(uid).zip(pod.spec.as_ref()) else { return (wanted, Shrinks::new()) };
    let own = |name: &String| claim.placement.as_ref()?.exclusive.get(name);
    let has = |container: &Container| container.name.as_ref().and_then(own).map_or(0, CpuSet::count);
    let grace = SignedDuration::from_secs(spec.intent.scale_down_grace_seconds.into());
    let latest = clock.now.checked_add(grace).unwrap_or(clock.now);
    let future = |name: &String| {
        let mut then = allocator.clone();
        let placement = wanted.clone().and_then(|demand| then.request(uid, demand, claim.rank).placement.clone());
        placement.and_then(|mut placement| placement.exclusive.remove(name)).unwrap_or_default()
    };

    let (mut shrinks, mut counts) = (Shrinks::new(), Vec::new());
    for (container, name, count) in shrinking(pod, has) {
        let asked = wanted.iter().flat_map(|demand| &demand.exclusive).find(|(other, _)| other == name);
        let asked = asked.map_or(0, |(_, count)| *count);
        let recorded = container.cgroup.record.as_ref().and_then(|record| record.shrink.as_ref());
        let earlier = last.and_then(|last| last.get(name)).or(recorded.filter(|_| last.is_none()));
        let earlier = earlier.filter(|shrink| own(name).is_some_and(|own| shrink.cpus.is_subset(own)));
        let cpus =
            earlier.map(|it| it.cpus.clone()).filter(|cpus| cpus.count() == asked).unwrap_or_else(|| future(name));
        // The time begins anew whenever the container is told of one more CPU that it will lose.
        let deadline = earlier.filter(|it| it.cpus.is_subset(&cpus)).map_or(latest, |it| it.deadline.min(latest));
        // The file is written a moment after the decision, and the grace period is a minimum.
        let deadline = container
            .assigned_written
            .and_then(|at| at.checked_add(grace).ok())
            .map_or(deadline, |it| it.max(deadline));
        if !clock.passed(deadline, SignedDuration::ZERO) {
            counts.push((name, count));
        }
        shrinks.insert(name.clone(), Shrink { cpus, deadline });
    }
    (with_counts(wanted, counts.into_iter()), shrinks)
}

/// Makes the CPUs that each container was told to leave its newest, as those are what a shrink takes.
pub(super) fn make_newest(allocator: &mut Allocator, shrinks: &BTreeMap<Arc<str>, Shrinks>) {
    for (uid, shrinks) in shrinks {
        let Some(before) = allocator.claim(uid) else { continue };
        let mut claim = before.clone();
        for (name, batches) in claim.placement.iter_mut().flat_map(|placement| &mut placement.given) {
            if let Some(Shrink { cpus, .. }) = shrinks.get(name) {
                let (kept, leaving) = (batches.iter().map(|it| it & cpus), batches.iter().map(|it| it - cpus));
                *batches = kept.chain(leaving).filter(|batch| !batch.is_empty()).collect();
            }
        }
        if claim != *before {
            // It has the same CPUs as the claim that it replaces.
            let _valid = allocator.restore(uid, claim);
        }
    }
}
