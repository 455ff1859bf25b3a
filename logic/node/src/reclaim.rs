//! Helps a memory shrink that page cache blocks.
//!
//! The kubelet refuses to lower a limit to or below current usage, and counts cache as usage. Nothing ever frees that
//! cache, since there is no pressure, so the resize would stay in progress for good.

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, MemoryUse};
use numapod_planner::format_bytes_rounded;

use crate::clock::Clock;
use crate::event::{Effect, Probe, Severity};
use crate::node::Node;
use crate::pod::Pod;
use crate::settings::Mode;

/// A resize that needs no help is over by then.
const PATIENCE: SignedDuration = SignedDuration::from_secs(2);
const PROBE_INTERVAL: SignedDuration = SignedDuration::from_secs(5);
/// A program that fills its cache again as fast as it is taken is not chased for ever.
const MAX_RECLAIMS: u32 = 8;

/// A memory limit that is admitted but not in force.
#[derive(Clone, Debug)]
pub(crate) struct Shrink {
    pub cgroup: CgroupId,
    pub limit_bytes: u64,
    pub since: Timestamp,
    probed: Option<Timestamp>,
    reclaims: u32,
    /// The usage that stands in its way, and why numapod cannot help.
    pub blocked: Option<(u64, String)>,
}

impl Pod {
    pub(crate) fn probe_shrinks(&mut self, clock: &mut Clock, probes: &mut Vec<Probe>) {
        let Some(spec) = self.spec.as_ref().filter(|spec| spec.sizes.in_flight && !self.is_ending()) else {
            return self.shrinks.clear();
        };
        let admitted = spec.facts.limits(&spec.facts.admitted);
        let containers = self
            .containers
            .iter()
            .filter_map(|container| Some((&container.cgroup, admitted.containers.get(container.index?)?)));
        let mut before = std::mem::take(&mut self.shrinks);
        for (cgroup, limits) in containers.chain(self.cgroup.iter().map(|own| (own, &admitted.pod))) {
            let is_lower = |&limit: &u64| cgroup.state.memory_max.is_none_or(|max| limit < max);
            let Some(limit_bytes) = limits.memory_limit_bytes.filter(is_lower) else { continue };
            let same = before.iter().position(|shrink| shrink.cgroup == cgroup.id && shrink.limit_bytes == limit_bytes);
            let mut shrink = same.map_or_else(
                || Shrink {
                    cgroup: cgroup.id.clone(),
                    limit_bytes,
                    since: clock.now,
                    probed: None,
                    reclaims: 0,
                    blocked: None,
                },
                |at| before.swap_remove(at),
            );
            let (start, wait) = shrink.probed.map_or((shrink.since, PATIENCE), |probed| (probed, PROBE_INTERVAL));
            if clock.passed(start, wait) {
                shrink.probed = Some(clock.now);
                probes.push(Probe::Memory(cgroup.id.clone()));
            }
            self.shrinks.push(shrink);
        }
    }
}

impl Node {
    pub(crate) fn observe_memory(&mut self, id: &CgroupId, usage: MemoryUse) {
        let may_reclaim = self.settings.mode == Mode::Enforce && self.settings.reclaim;
        let Some(pod) = id.pod_uid().and_then(|uid| self.pods.get_mut(uid)) else { return };
        let place = pod.container_name(id).map_or_else(|| "the pod".to_owned(), |name| format!("container {name}"));
        // A pod's usage includes its containers', so what is taken from them is not taken twice.
        let is_reclaiming_within = matches!(id, CgroupId::Pod(_))
            && self
                .outbox
                .iter()
                .any(|effect| matches!(effect, Effect::Reclaim { cgroup, .. } if cgroup.pod_uid() == id.pod_uid()));
        let (Some(spec), Some(shrink)) = (&pod.spec, pod.shrinks.iter_mut().find(|shrink| &shrink.cgroup == id)) else {
            return;
        };
        let was_blocked = shrink.blocked.take().is_some();
        if usage.current < shrink.limit_bytes || is_reclaiming_within {
            return;
        }
        let [current, limit, cache, anon] =
            [usage.current, shrink.limit_bytes, usage.clean_cache, usage.anon].map(format_bytes_rounded);
        let figures =
            format!("{place} uses {current} ({anon} anonymous, {cache} clean page cache) and its new limit is {limit}");
        let obstacle = if usage.current.saturating_sub(usage.clean_cache) >= shrink.limit_bytes {
            "Reclaiming the cache would not be enough: the program must free memory, or the limit be raised"
        } else if !may_reclaim {
            "Reclaiming the cache would do, but that takes mode: enforce and reclaim: true"
        } else if shrink.reclaims >= MAX_RECLAIMS {
            "The cache fills again as fast as it is reclaimed"
        } else {
            // A tenth more, since the kubelet looks only every few seconds and the cache grows meanwhile.
            let bytes = (usage.current - shrink.limit_bytes + shrink.limit_bytes / 10).min(usage.clean_cache);
            shrink.reclaims += 1;
            let message = format!("Reclaiming {} of page cache: {figures}", format_bytes_rounded(bytes));
            self.outbox.push(Effect::announce(&spec.facts, Severity::Normal, "ReclaimingCache", message));
            return self.outbox.push(Effect::Reclaim { cgroup: id.clone(), bytes });
        };
        let detail = format!("{figures}. {obstacle}");
        if !was_blocked && self.settings.mode == Mode::Enforce {
            self.outbox.push(Effect::announce(&spec.facts, Severity::Warning, "ResizeBlocked", detail.clone()));
        }
        shrink.blocked = Some((usage.current, detail));
    }
}
