//! Helps a memory shrink that cache blocks.
//!
//! The kubelet refuses to lower a limit to or below current usage, and counts cache as usage. Nothing ever frees that
//! cache, since there is no pressure, so the resize would stay in progress for good.

use jiff::SignedDuration;
use numapod_cgroupv2::{CgroupId, MemoryUse};
use numapod_planner::format_bytes_rounded;
use numapod_podspec::{PodFacts, ResizeState};

use crate::clock::Clock;
use crate::effect::{Effect, Probe, Severity};
use crate::history::Shrink;
use crate::observed::Pod;
use crate::settings::{Mode, Settings};

/// A resize that needs no help is over by then.
const PATIENCE: SignedDuration = SignedDuration::from_secs(2);
const PROBE_INTERVAL: SignedDuration = SignedDuration::from_secs(5);
/// A program that fills its cache again as fast as it is taken is not chased for ever.
const MAX_RECLAIMS: u32 = 8;

/// Gives the pod's memory limits that are admitted and not in force. `readings` answer the last cycle's probes.
pub(super) fn follow_shrinks(
    pod: &Pod,
    mut last: Vec<Shrink>,
    readings: &[(CgroupId, MemoryUse)],
    settings: &Settings,
    clock: &Clock,
    effects: &mut Vec<Effect>,
) -> Vec<Shrink> {
    let Some(spec) = pod.spec.as_ref().filter(|spec| spec.resize == ResizeState::InFlight && !pod.is_ending()) else {
        return Vec::new();
    };
    let containers = pod.containers.iter().filter_map(|it| Some((&it.cgroup, spec.limits.containers.get(it.index?)?)));
    let (mut shrinks, mut is_reclaiming) = (Vec::new(), false);
    for (cgroup, limits) in containers.chain(pod.cgroup.iter().map(|own| (own, &spec.limits.pod))) {
        let is_lower = |&limit: &u64| cgroup.state.memory_max.is_none_or(|max| limit < max);
        let Some(limit_bytes) = limits.memory_limit_bytes.filter(is_lower) else { continue };
        let same = last.extract_if(.., |it| it.cgroup == cgroup.id && it.limit_bytes == limit_bytes).next();
        let new = || Shrink {
            cgroup: cgroup.id.clone(),
            limit_bytes,
            since: clock.now,
            probed: None,
            reclaims: 0,
            blocked: None,
        };
        let mut shrink = same.unwrap_or_else(new);
        if let Some((_, usage)) = readings.iter().rfind(|(id, _)| *id == cgroup.id) {
            // A pod's usage includes its containers', so what is taken from them is not taken twice.
            if usage.current < limit_bytes || (is_reclaiming && matches!(cgroup.id, CgroupId::Pod(_))) {
                shrink.blocked = None;
            } else {
                is_reclaiming |= help(&mut shrink, *usage, &pod.describe(&cgroup.id), &spec.facts, settings, effects);
            }
        }
        let (start, wait) = shrink.probed.map_or((shrink.since, PATIENCE), |probed| (probed, PROBE_INTERVAL));
        if clock.passed(start, wait) {
            shrink.probed = Some(clock.now);
            effects.push(Effect::Probe(Probe::Memory(cgroup.id.clone())));
        }
        shrinks.push(shrink);
    }
    shrinks
}

/// True if it reclaims. Otherwise the shrink says what blocks it.
fn help(
    shrink: &mut Shrink,
    usage: MemoryUse,
    place: &str,
    facts: &PodFacts,
    settings: &Settings,
    effects: &mut Vec<Effect>,
) -> bool {
    let [current, limit, cache, anon] =
        [usage.current, shrink.limit_bytes, usage.clean_cache, usage.anon].map(format_bytes_rounded);
    let figures =
        format!("{place} uses {current} ({anon} anonymous, {cache} clean cache) and its new limit is {limit}");
    let was_blocked = shrink.blocked.take().is_some();
    let obstacle = if usage.current.saturating_sub(usage.clean_cache) >= shrink.limit_bytes {
        "Reclaiming the cache would not be enough: the program must free memory, or the limit be raised"
    } else if !usage.can_reclaim {
        "Reclaiming the cache would do, but this kernel has no memory.reclaim, which came with Linux 5.19"
    } else if settings.mode != Mode::Enforce || !settings.reclaim {
        "Reclaiming the cache would do, but that takes mode: enforce and reclaim: true"
    } else if shrink.reclaims >= MAX_RECLAIMS {
        "The cache fills again as fast as it is reclaimed"
    } else {
        // A tenth more, since the kubelet looks only every few seconds and the cache grows meanwhile.
        let bytes = (usage.current - shrink.limit_bytes + shrink.limit_bytes / 10).min(usage.clean_cache);
        shrink.reclaims += 1;
        let message = format!("Reclaiming {} of cache: {figures}", format_bytes_rounded(bytes));
        effects.push(Effect::announce(facts, Severity::Normal, "ReclaimingCache", message));
        effects.push(Effect::Reclaim { cgroup: shrink.cgroup.clone(), bytes });
        return true;
    };
    let detail = format!("{figures}. {obstacle}");
    if !was_blocked && settings.mode == Mode::Enforce {
        effects.push(Effect::announce(facts, Severity::Warning, "ResizeBlocked", detail.clone()));
    }
    shrink.blocked = Some((usage.current, detail));
    false
}
