//! What pods and containers use, read from their cgroups at each scrape.

use std::fmt;

use numapod_cgroupv2::{CgroupId, QosClass, Stats, Tree};
use numapod_node::PodReport;
use prometheus_client::encoding::EncodeLabelSet;

use super::page::Page;
use super::pods::labels;

/// A cgroup that has gone, or cannot be read, has `None` and so no series.
#[derive(Debug, Default)]
pub(super) struct Usage {
    /// In the order of the pods that were read.
    pub pods: Vec<Option<Stats>>,
    /// In the order of those pods' containers.
    pub containers: Vec<Option<Stats>>,
    pub node_pool_pressure: Option<f64>,
}

impl Usage {
    pub(super) fn read(tree: &Tree, pods: &[PodReport]) -> Self {
        // No one cgroup is the node pool. These two hold most of its pods, and the first to be starved.
        let pressures = [QosClass::Burstable, QosClass::BestEffort]
            .into_iter()
            .filter_map(|class| tree.cpu_pressure(&CgroupId::Qos(class)).ok().flatten());
        let mut usage = Self { node_pool_pressure: pressures.reduce(f64::max), ..Self::default() };
        let mut meter = tree.meter();
        let mut stats = |cgroup| meter.stats(cgroup).ok().flatten();
        for pod in pods {
            usage.pods.push(stats(&pod.cgroup));
            usage.containers.extend(pod.containers.iter().map(|(_, cgroup)| stats(cgroup)));
        }
        usage
    }

    /// `pods` are those that were read.
    pub(super) fn write(&self, page: &mut Page, pods: &[PodReport]) -> fmt::Result {
        let help = "Share of the last 10 s in which a Burstable or BestEffort task waited for a CPU; the worse class.";
        page.single("node_pool_cpu_pressure_ratio", help, self.node_pool_pressure)?;

        let containers =
            pods.iter().flat_map(|pod| pod.containers.iter().map(|(name, _)| (labels(pod), [("container", &**name)])));
        write_level(page, "pod", pods.iter().map(labels), &self.pods)?;
        write_level(page, "container", containers, &self.containers)
    }
}

fn write_level(
    page: &mut Page,
    level: &str,
    cgroups: impl Iterator<Item = impl EncodeLabelSet> + Clone,
    stats: &[Option<Stats>],
) -> fmt::Result {
    let read = || cgroups.clone().zip(stats).filter_map(|(labels, stats)| Some((labels, stats.as_ref()?)));
    let series = |figure: fn(&Stats) -> u64| read().map(move |(labels, stats)| (labels, figure(stats)));
    let name = |name| format!("{level}_{name}");

    let seconds = read().map(|(labels, stats)| (labels, stats.cpu_usage_us as f64 / 1e6));
    page.counter(&name("cpu_usage_seconds"), "CPU time used.", seconds)?;
    page.counter(&name("cpu_periods"), "CPU quota periods with work to do.", series(|stats| stats.periods))?;
    let throttled = series(|stats| stats.throttled_periods);
    page.counter(&name("cpu_throttled_periods"), "CPU quota periods in which the quota ran out.", throttled)?;
    let working_set = series(|stats| stats.working_set_bytes);
    page.gauge(&name("memory_working_set_bytes"), "Memory in use, less inactive page cache.", working_set)?;
    page.counter(&name("oom_kills"), "Processes killed for lack of memory.", series(|stats| stats.oom_kills))
}
