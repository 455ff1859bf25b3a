//! What disturbs each exclusive container.

use std::collections::BTreeMap;
use std::fmt;

use numapod_cgroupv2::{CgroupId, Tree};
use numapod_node::{PodReport, Snapshot};

use super::page::Page;
use super::pods::labels;
use crate::interrupts::exclusive_containers;

/// By container. One whose figure cannot be read has no series.
#[derive(Debug, Default)]
pub(super) struct Noise {
    pub waited_us: BTreeMap<CgroupId, u64>,
    pub interrupts: BTreeMap<CgroupId, u64>,
}

impl Noise {
    pub(super) fn read(tree: &Tree, snapshot: &Snapshot, interrupts: BTreeMap<CgroupId, u64>) -> Self {
        let containers = snapshot.pods.iter().flat_map(|pod| exclusive_containers(snapshot, pod));
        let waited = containers.filter_map(|(_, cgroup, _)| Some((cgroup.clone(), tree.cpu_waited_us(cgroup).ok()??)));
        Self { waited_us: waited.collect(), interrupts }
    }

    pub(super) fn write(&self, page: &mut Page, pods: &[PodReport]) -> fmt::Result {
        let seconds = series(pods, &self.waited_us).map(|(labels, waited_us)| (labels, waited_us as f64 / 1e6));
        let help = "Time in which a task of an exclusive container waited for a CPU.";
        page.counter("container_cpu_pressure_seconds", help, seconds)?;
        let help = "Device interrupts on an exclusive container's CPUs, while it had them.";
        page.counter("container_interrupts", help, series(pods, &self.interrupts))
    }
}

type Labels<'a> = ([(&'static str, &'a str); 2], [(&'static str, &'a str); 1]);

fn series<'a>(pods: &'a [PodReport], values: &'a BTreeMap<CgroupId, u64>) -> impl Iterator<Item = (Labels<'a>, u64)> {
    pods.iter().flat_map(move |pod| {
        let containers = pod.containers.iter();
        containers
            .filter_map(move |(name, cgroup)| Some(((labels(pod), [("container", &**name)]), *values.get(cgroup)?)))
    })
}
