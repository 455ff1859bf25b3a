//! What the agent has done, and how it is.

use std::collections::BTreeMap;
use std::fmt;

use numapod_cgroupv2::File;
use numapod_node::{Counters, PreemptionCause, ResizeOutcome, Snapshot};

use super::page::{Page, label};
use crate::health::SourceStatus;
use crate::publish::names::policy_name;

/// Zeros are written where the label's values are known beforehand, so that `increase` sees the first event.
pub(super) fn counters(page: &mut Page, counters: &Counters) -> fmt::Result {
    let mut repairs = counters.repairs.clone();
    for file in File::FIXED {
        repairs.entry(file).or_default();
    }
    let repairs = repairs.into_iter().map(|(file, count)| (label("file", file), count));
    page.counter("repairs", "Cgroup files put right after drift.", repairs)?;

    let writes = [("ok", counters.writes.saturating_sub(counters.failed_writes)), ("failed", counters.failed_writes)];
    page.counter("cgroup_writes", "Writes to cgroups.", writes.map(|(key, count)| ([("outcome", key)], count)))?;

    let resizes = ResizeOutcome::ALL.map(|key| ([("outcome", key.as_str())], total(&counters.resizes, &key)));
    page.counter("resizes", "Resizes that ended, or had to wait, by outcome.", resizes)?;
    let durations = &counters.resize_durations;
    page.histogram("resize_duration_seconds", "Time from the request of a resize to its completion.", durations)?;

    let preemptions = PreemptionCause::ALL.map(|key| ([("cause", key.as_str())], total(&counters.preemptions, &key)));
    page.counter("preemptions", "Pods preempted on this node.", preemptions)
}

pub(super) fn agent(page: &mut Page, snapshot: &Snapshot, sources: &[SourceStatus]) -> fmt::Result {
    let facts = [
        ("version", env!("CARGO_PKG_VERSION")),
        ("mode", snapshot.mode.as_str()),
        ("kubelet_policy", policy_name(snapshot.policy)),
    ];
    page.gauge("agent_info", "Always 1; the labels tell how the agent runs.", [(facts, 1)])?;

    let name = |status: &SourceStatus| [("source", status.source.as_str())];
    let up = sources.iter().map(|status| (name(status), u32::from(status.problem.is_none())));
    page.gauge("source_up", "Whether a source is connected.", up)?;
    let ages = sources.iter().filter_map(|status| Some((name(status), status.age?.as_secs_f64())));
    page.gauge("source_age_seconds", "Time since a source was last heard from.", ages)
}

fn total<Key: Ord>(counts: &BTreeMap<Key, u64>, key: &Key) -> u64 {
    counts.get(key).copied().unwrap_or(0)
}
