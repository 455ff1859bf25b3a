//! From the last claims and the pods as they are now, to the next claims.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use numapod_cgroupv2::CgroupId;
use numapod_planner::{Allocator, Change, Claim, reserved_cpus};
use numapod_topology::CpuSet;

use super::adopt::{adopt_again, adopt_all, adopt_assignments};
use super::demand::{awaits_assignment, demand, obstacle, rank};
use super::devices::devices;
use super::grace;
use super::state::{Claims, Placer};
use crate::clock::Clock;
use crate::cpusets::{Counting, Cpusets};
use crate::observed::{Observed, Pod, Tree};
use crate::settings::{Mode, Settings};

pub(crate) fn allocate(last: Option<Claims>, tree: &Tree, settings: &Settings, clock: &Clock) -> Claims {
    let observed = tree.observed;
    let (placer, machine) = (Placer::of(observed, settings.mode), &observed.machine);
    // An audit shows what `enforce` would give, and that starts with a new agent, which has no earlier claims.
    let last = last.filter(|_| placer != Placer::Nobody || settings.mode != Mode::Audit);
    let reserved = reserved(observed, settings, last.as_ref().filter(|last| last.placer != Placer::Kubelet));
    let basis = (settings.mode, observed.kubelet.revision);
    let is_same_machine = |claims: &Claims| Arc::ptr_eq(claims.allocator.machine(), machine);
    let last = last.filter(|last| last.basis == basis && (placer != Placer::Kubelet || is_same_machine(last)));
    let mut claims = last.unwrap_or_else(|| start(tree, placer, basis, &reserved, settings.strict_reservation));
    release_ended(&mut claims, observed);
    if placer == Placer::Kubelet {
        return claims;
    }

    // A partition outside `kubepods` shows only in a reading that may be old, so it costs no pod its CPUs.
    let host = &observed.host_partitions() & &(&claims.allocator.node_pool() | claims.allocator.reserved());
    let unusable = &(&reserved | &foreign_partitions(tree)) | &host;
    if !is_same_machine(&claims) || claims.allocator.reserved() != &unusable {
        claims.allocator.reconfigure(machine.clone(), unusable);
    }
    if claims.free_memory != observed.free_memory {
        claims.free_memory = observed.free_memory.clone();
        claims.allocator.set_free_memory(observed.free_memory.clone());
    }
    claims.allocator.set_devices(devices(observed));
    claims.reserved = reserved;
    let changes = changes(&mut claims, tree, clock);
    let (cpusets, orphans) = (Cpusets::new(tree), &claims.orphans);
    claims.allocator.apply(changes, |uid, claim| {
        let Some(entry) = tree.pods.iter().find(|entry| **entry.uid == *uid) else { return true };
        let is_off = cpusets.reach(entry.own(), Counting::Reload).is_disjoint(&claim.draining)
            && entry.cgroups.clone().all(|index| cpusets.exclusive(index).is_disjoint(&claim.draining));
        !entry.pod.is_resizing() && (is_off || placer != Placer::Numapod || orphans.contains(uid))
    });
    grace::make_newest(&mut claims.allocator, &claims.shrinks);
    bind_memory(&mut claims, tree);
    claims
}

fn reserved(observed: &Observed, settings: &Settings, last: Option<&Claims>) -> CpuSet {
    if observed.kubelet.is_static() {
        return observed.online() - &observed.kubelet.allocatable_cpus;
    }
    let kept_back = observed.resources.map_or(0, |it| it.capacity.cpu_millis.saturating_sub(it.allocatable.cpu_millis));
    let count = u32::try_from(kept_back.div_ceil(1000)).unwrap_or(1);
    reserved_cpus(&observed.machine, settings.reserved_cpus.as_ref(), count, last.map(|last| &last.reserved))
}

/// The list on `kubepods` does not count: it keeps the CPUs of partitions that are long gone.
fn foreign_partitions(tree: &Tree) -> CpuSet {
    let cgroups = tree.entries.iter().map(|entry| entry.cgroup).filter(|cgroup| cgroup.id != CgroupId::Root);
    let listing = cgroups.filter(|it| !it.state.cpus_exclusive.is_empty() || it.state.partition.is_in_force());
    listing.fold(CpuSet::new(), |all, cgroup| &all | &cgroup.foreign_exclusive_cpus())
}

fn start(tree: &Tree, placer: Placer, basis: (Mode, u64), reserved: &CpuSet, is_strict: bool) -> Claims {
    let observed = tree.observed;
    let unusable = if placer == Placer::Kubelet { reserved.clone() } else { reserved | &foreign_partitions(tree) };
    let is_strict = is_strict && placer != Placer::Kubelet && basis.0 != Mode::Release;
    let mut claims = Claims {
        placer,
        allocator: Allocator::new(observed.machine.clone(), unusable).with_strict_reservation(is_strict),
        reserved: reserved.clone(),
        adopted: BTreeSet::new(),
        orphans: BTreeSet::new(),
        bound: BTreeMap::new(),
        obstacles: BTreeMap::new(),
        shrinks: BTreeMap::new(),
        adoption_faults: Vec::new(),
        basis,
        free_memory: BTreeMap::new(),
    };
    match (placer, basis.0) {
        (Placer::Kubelet, _) => adopt_assignments(&mut claims, observed),
        (_, Mode::Release) => {}
        _ => adopt_all(&mut claims, observed),
    }
    claims
}

fn release_ended(claims: &mut Claims, observed: &Observed) {
    let has_ended = |uid: &str| {
        observed.pods.get(uid).is_none_or(|pod| pod.is_over() || (pod.spec.is_none() && !pod.is_populated()))
    };
    let ended: Vec<String> =
        claims.allocator.claims().map(|(uid, _)| uid).filter(|uid| has_ended(uid)).map(Into::into).collect();
    ended.iter().for_each(|uid| claims.allocator.release(uid));
    claims.adopted.retain(|uid| claims.allocator.claim(uid).is_some());
    claims.orphans.retain(|uid| claims.allocator.claim(uid).is_some());
}

/// The pods whose demand is not the one that their claim was made for.
fn changes(claims: &mut Claims, tree: &Tree, clock: &Clock) -> Vec<Change> {
    let mut changes = Vec::new();
    claims.obstacles.clear();
    let last_shrinks = std::mem::take(&mut claims.shrinks);
    for (uid, pod) in tree.pods.iter().map(|entry| (entry.uid, entry.pod)).filter(|(_, pod)| !pod.is_over()) {
        if pod.spec.is_none() {
            continue;
        } else if claims.orphans.contains(uid) {
            adopt_again(claims, uid, pod, tree.online());
        }
        if has_new_devices(claims, uid, pod) {
            claims.allocator.release(uid);
            claims.bound.remove(uid);
        }
        let claim = claims.allocator.claim(uid);
        let has_cpus = claims.in_force(uid, pod).is_some_and(|claim| claim.placement.is_some());
        let wanted = demand(pod, claim, claims.bound.contains_key(uid));
        let obstacle = wanted.as_ref().and_then(|_| obstacle(pod, has_cpus, tree.online(), clock));
        let mut wanted = wanted.filter(|_| obstacle.is_none());
        if claims.placer == Placer::Numapod && obstacle.is_none() {
            let shrinks;
            (wanted, shrinks) = grace::delay(&claims.allocator, (uid, pod), wanted, last_shrinks.get(uid), clock);
            claims.shrinks.extend((!shrinks.is_empty()).then(|| (uid.clone(), shrinks)));
        }
        let is_changed = match (claim, &wanted) {
            (None, Some(_)) => !pod.is_ending() && !awaits_assignment(pod, tree.observed, clock),
            (Some(claim), Some(wanted)) => claim.demand != *wanted,
            // A resize to no exclusive CPUs gives them up only once it has settled, like any other.
            (Some(_), None) => obstacle.is_some() || !has_cpus || !pod.is_resizing(),
            (None, None) => false,
        };
        if is_changed {
            changes.push(Change { key: uid.to_string(), demand: wanted, rank: rank(pod) });
        }
        claims.obstacles.extend(obstacle.map(|obstacle| (uid.clone(), obstacle)));
    }
    changes
}

/// Whether a pod that can still go anywhere has learned of a device since it was placed.
fn has_new_devices(claims: &Claims, uid: &str, pod: &Pod) -> bool {
    let is_new =
        |claim: &Claim| pod.devices.all().filter_map(|it| it.node).any(|it| !claim.demand.device_nodes.contains(it));
    claims.of(uid).is_some_and(is_new) && !pod.has_started() && pod.containers.iter().all(|it| it.name.is_none())
}

/// Narrowing `cpuset.mems` migrates pages, so only a pod that has not run is bound, and then its nodes only grow.
fn bind_memory(claims: &mut Claims, tree: &Tree) {
    let may_bind = |pod: &Pod| claims.placer == Placer::Numapod && !pod.has_started();
    let binds = |claim: &&Claim| claim.demand.bind_memory && claim.demand.memory_nodes.is_empty();
    let asking = claims.allocator.claims().filter(|(_, claim)| binds(claim));
    let bound = asking.filter_map(|(uid, claim)| {
        let ((uid, pod), planned) = (tree.observed.pods.get_key_value(uid)?, &claim.placement.as_ref()?.mems);
        let nodes =
            claims.bound.get(uid).map(|nodes| nodes | planned).or_else(|| may_bind(pod).then(|| planned.clone()));
        Some((uid.clone(), nodes?))
    });
    claims.bound = bound.collect();
}
