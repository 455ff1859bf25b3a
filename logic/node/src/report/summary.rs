//! Takes a [`Snapshot`].

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use numapod_planner::{Page, State};
use numapod_podspec::{Capacity, ConditionReason, PodFacts, PodState, PodView, Role};
use numapod_topology::{CpuSet, NodeSet};

use super::condition::has_lost_cpus;
use super::progress::{Outcome, Progress};
use super::warnings::warnings;
use crate::claims::{Claims, Placer};
use crate::diff::finding;
use crate::history::History;
use crate::observed::{Observed, Pod, Tree};
use crate::settings::{Mode, Settings};
use crate::snapshot::{Allocation, Counters, Finding, FindingKind, PodReport, ResizeOutcome, Snapshot};

pub(crate) fn snapshot(
    observed: &Observed,
    claims: Option<&Claims>,
    outcome: &Outcome,
    history: &History,
    settings: &Settings,
    now: Timestamp,
) -> Snapshot {
    let mut snapshot = Snapshot {
        mode: settings.mode,
        policy: observed.kubelet.policy,
        machine: observed.machine.clone(),
        allocation: None,
        capacity: capacity(observed),
        pods: Vec::new(),
        findings: Vec::new(),
        is_checking: outcome.is_checking,
        warnings: Vec::new(),
        released: false,
        cgroups_released: false,
        counters: counters(observed, history),
        preview: Vec::new(),
    };
    let Some(claims) = claims else { return snapshot };
    // The allocator counts the CPUs of others' partitions as reserved, but the kernel keeps the node pool off them.
    let pool = &claims.allocator.node_pool() - &(claims.allocator.reserved() - &claims.reserved);
    let mut requested_millis = 0u64;
    let (deleted, live): (Vec<_>, Vec<_>) = observed.pods.iter().partition(|(_, pod)| pod.deleted);
    for (uid, pod) in live.into_iter().chain(deleted) {
        let Some(mut report) = report(uid, pod, claims, outcome.progress.get(uid), &pool, now) else { continue };
        report.lost_cpus = has_lost_cpus(uid, pod, claims, history.pods.get(uid));
        requested_millis = requested_millis.saturating_add(node_pool_millis(pod, &report.view));
        snapshot.pods.push(report);
    }
    snapshot.pods.sort_by(|a, b| (&a.view.namespace, &a.view.name).cmp(&(&b.view.namespace, &b.view.name)));
    // A force-deleted pod may still run beside its successor. Readers know pods by name, so it gives way.
    snapshot.pods.dedup_by(|a, b| (&a.view.namespace, &a.view.name) == (&b.view.namespace, &b.view.name));

    let allocation = allocation(observed, claims, pool, requested_millis);
    snapshot.warnings = warnings(observed, claims, &allocation, settings);
    snapshot.allocation = Some(allocation);
    snapshot.findings = findings(observed, outcome, history);
    snapshot.cgroups_released = settings.mode == Mode::Release && claims.is_for(Mode::Release) && outcome.is_untouched;
    let mut conditions =
        observed.pods.values().filter(|pod| !pod.deleted).filter_map(|pod| pod.facts()?.condition.as_ref());
    snapshot.released = snapshot.cgroups_released
        && observed.api == Some(true)
        && conditions.all(|condition| condition.reason == ConditionReason::Released);
    snapshot
}

fn counters(observed: &Observed, history: &History) -> Counters {
    let mut counters = Counters { repairs: history.repair_counts.clone(), ..observed.counters.clone() };
    counters.resizes.insert(ResizeOutcome::Short, history.short_resizes);
    counters
}

fn capacity(observed: &Observed) -> Option<Capacity> {
    let resources = observed.resources.filter(|_| observed.pods_listed)?;
    let mut capacity = Capacity::new(resources.allocatable);
    capacity.counting = resources.counting;
    observed.pods.values().filter(|pod| !pod.deleted).filter_map(Pod::facts).for_each(|facts| capacity.add(facts));
    Some(capacity)
}

fn findings(observed: &Observed, outcome: &Outcome, history: &History) -> Vec<Finding> {
    let (mut findings, tree) = (outcome.findings.clone(), Tree::new(observed));
    for shrink in history.pods.values().flat_map(|pod| &pod.shrinks) {
        let Some((usage, detail)) = &shrink.blocked else { continue };
        let values =
            ["memory.current".into(), format!("below {}", shrink.limit_bytes), usage.to_string(), detail.clone()];
        let index = tree.entries.iter().position(|entry| entry.cgroup.id == shrink.cgroup);
        findings.extend(index.map(|index| finding(&tree, index, FindingKind::ResizeBlocked, values, shrink.since)));
    }
    findings.sort_by(|a, b| {
        (&a.namespace, &a.pod, &a.container, a.kind).cmp(&(&b.namespace, &b.pod, &b.container, b.kind))
    });
    findings
}

fn published(observed: &Observed, claims: &Claims) -> numapod_fleet::Claims {
    let mut allocator = Cow::Borrowed(&claims.allocator);
    // After a reboot the kubelet makes the pods' cgroups one by one. The CPUs of the rest are not there for new pods.
    for (uid, pod) in observed.pods.iter().filter(|(_, pod)| pod.cgroup.is_none() && !pod.is_ending()) {
        let was_placed =
            |facts: &PodFacts| facts.condition.as_ref().is_some_and(|it| it.reason == ConditionReason::Placed);
        if let Some(spec) = pod.spec.as_ref().filter(|spec| was_placed(&spec.facts))
            && let Some(demand) = spec.intent.demand.clone()
        {
            allocator.to_mut().request(uid, demand, spec.facts.rank());
        }
    }
    let mut published = numapod_fleet::Claims::of(&allocator);
    let is_ending = |uid: &&String| observed.pods.get(uid.as_str()).is_some_and(|pod| pod.is_ending());
    published.ending = published.pods.keys().filter(is_ending).cloned().collect();
    published.pods.extend(claims.obstacles.keys().map(|uid| (uid.to_string(), Default::default())));
    published
}

fn allocation(observed: &Observed, claims: &Claims, node_pool: CpuSet, node_pool_requested_millis: u64) -> Allocation {
    let allocator = &claims.allocator;
    let owed = |state: State| {
        let claims = allocator.claims().map(|(_, claim)| claim).filter(|claim| claim.state == state);
        claims.fold(0u32, |sum, claim| sum.saturating_add(claim.owed_cpus()))
    };
    let (bound, largest_fit) = (claims.bound.values().collect::<NodeSet>(), allocator.largest_fit());
    Allocation {
        is_in_force: claims.placer == Placer::Numapod,
        claims: published(observed, claims),
        reserved: &claims.reserved & observed.online(),
        node_pool,
        node_pool_requested_millis,
        numa: allocator.usage(),
        largest_fit_cpus: largest_fit.cpus,
        largest_fit_bytes: largest_fit.memory_bytes,
        bound_available_bytes: bound.iter().filter_map(|it| Some((it, observed.free_memory.get(&it)?.bytes))).collect(),
        waiting_cpus: owed(State::Waiting),
        short_cpus: owed(State::Short),
    }
}

fn report(
    uid: &str,
    pod: &Pod,
    claims: &Claims,
    progress: Option<&Progress>,
    pool: &CpuSet,
    now: Timestamp,
) -> Option<PodReport> {
    let (spec, own) = (pod.spec.as_ref()?, pod.cgroup.as_ref().filter(|_| !pod.is_over())?);
    let (claim, machine) = (claims.of(uid), claims.allocator.machine());
    let mut view =
        PodView::new(&spec.facts, spec.size(), &spec.intent, claim, machine, pool, |index| pod.is_running(index));
    if claims.placer == Placer::Kubelet {
        let outcome = if view.state == PodState::Shared { "gave it no exclusive CPUs" } else { "placed it" };
        (view.reason, view.details) = (format!("the kubelet's static CPU policy {outcome}"), Vec::new());
    } else if let Some(obstacle) = claims.obstacles.get(uid) {
        view.reason.clone_from(obstacle);
    }
    let placement = claim.and_then(|claim| claim.placement.as_ref());
    let mut memory_bytes = BTreeMap::new();
    for charge in
        placement.iter().flat_map(|placement| &placement.memory).filter(|charge| charge.page == Page::Ordinary)
    {
        *memory_bytes.entry(charge.node).or_default() += charge.bytes;
    }
    let running = pod.containers.iter().filter(|container| container.cgroup.state.populated);
    let containers: BTreeMap<_, _> = running.filter_map(|it| Some((it.name.clone()?, it.cgroup.id.clone()))).collect();
    let mut pending_resize = spec.facts.pending_resize().filter(|_| spec.facts.desired != spec.facts.applied);
    if let Some(pending) = &mut pending_resize {
        pending.since = pending.since.or(pod.resizes.started()).or(Some(now));
    }
    Some(PodReport {
        cgroup: own.id.clone(),
        containers: containers.into_iter().collect(),
        applied: placement.is_none() || progress.is_some_and(Progress::is_applied),
        lost_cpus: false,
        bound_mems: claims.bound.get(uid).cloned().unwrap_or_default(),
        memory_bytes,
        remote_memory_ratio: placement
            .filter(|_| progress.is_some())
            .and_then(|placement| remote_ratio(pod, &(&placement.mems | &machine.nodes_of(&placement.cpus)))),
        pending_resize,
        last_resize: pod.resizes.last_completed,
        view,
    })
}

fn node_pool_millis(pod: &Pod, view: &PodView) -> u64 {
    let Some(spec) = &pod.spec else { return 0 };
    if view.cpus.is_empty() {
        return spec.facts.requests(spec.size()).cpu_millis;
    }
    let members = view.containers.iter().filter(|container| container.role == Role::NodePool);
    let sizes = members.filter_map(|member| spec.size().containers.get(spec.facts.container_index(&member.name)?));
    sizes.filter_map(|size| size.cpu_request).fold(0, u64::saturating_add)
}

fn remote_ratio(pod: &Pod, home: &NodeSet) -> Option<f64> {
    let total: f64 = pod.pages.values().map(|&bytes| bytes as f64).sum();
    let local: f64 = pod.pages.iter().filter(|&(&node, _)| home.contains(node)).map(|(_, &bytes)| bytes as f64).sum();
    (total > 0.0).then(|| (total - local) / total)
}
