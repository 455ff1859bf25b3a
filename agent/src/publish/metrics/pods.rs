//! The state of each pod's placement and resize.

use std::fmt;

use jiff::Timestamp;
use numapod_node::PodReport;
use numapod_podspec::PodState;

use super::page::Page;
use crate::publish::trust::Trust;

pub(super) fn labels(pod: &PodReport) -> [(&'static str, &str); 2] {
    [("namespace", &pod.view.namespace), ("pod", &pod.view.name)]
}

pub(super) fn write(page: &mut Page, all: &[PodReport], trust: &Trust, now: Timestamp) -> fmt::Result {
    let count =
        |state: PodState| ([("state", state.as_str())], all.iter().filter(|pod| pod.view.state == state).count());
    page.gauge(
        "pods",
        "Unfinished pods, by state.",
        trust.allocation.into_iter().flat_map(|_| PodState::ALL.map(count)),
    )?;

    let states = all.iter().filter(|_| trust.allocation.is_some()).filter_map(|pod| {
        let state = match pod.view.state {
            PodState::Shared => pod.lost_cpus.then_some("lost")?,
            state => state.as_str(),
        };
        Some(((labels(pod), [("state", state)]), 1))
    });
    page.gauge("pod_state", "1 for each pod that has exclusive CPUs, is owed some, or has lost them.", states)?;

    let pending = trust.listed_pods.iter().filter_map(|pod| {
        let resize = pod.pending_resize.as_ref()?;
        // The time may come from a clock that is ahead of this one.
        let seconds = now.duration_since(resize.since?).as_secs_f64().max(0.0);
        Some(((labels(pod), [("reason", resize.reason.as_str())]), seconds))
    });
    page.gauge("pod_resize_pending_seconds", "How long a pod's resize has been pending.", pending)?;

    let resized = trust.listed_pods.iter().filter_map(|pod| Some((labels(pod), pod.last_resize?.as_second())));
    page.gauge("pod_last_resize_timestamp_seconds", "When a pod's latest resize completed.", resized)?;

    let remote = trust.measured_pods.iter().filter_map(|pod| Some((labels(pod), pod.remote_memory_ratio?)));
    page.gauge("pod_remote_memory_ratio", "Share of a placed pod's memory on other NUMA nodes than its own.", remote)
}
