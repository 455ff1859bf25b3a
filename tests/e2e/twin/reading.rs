//! A node's settings under names that are the same from one run of the pods to the next.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{AGENT_NAMESPACE, Cgroup, Lab, View, eventually};
use numapod_topology::CpuSet;

use super::allowed::{Agent, Difference, is_mask_allowed};
use super::pods::{EXCLUSIVE, WITH_DEVICES};
use crate::masks::Masks;

const SANDBOX: &str = "(sandbox)";

#[derive(Default)]
struct Entry {
    pod: String,
    /// Empty for the pod's own cgroup.
    container: String,
    cpus: u32,
    settings: BTreeMap<String, String>,
}

/// Each cgroup under `kubepods`, but for those of numapod's own pods, which have no twin.
pub(super) struct Reading {
    cgroups: BTreeMap<String, Entry>,
    masks: Masks,
    /// The CPUs that BestEffort pods are kept off.
    pod_sets: CpuSet,
}

/// By id, from the names of the kubelet's logs, since the static pod has no status to give them.
fn container_names(lab: &Lab) -> Result<BTreeMap<String, String>> {
    let logs = lab.ssh("ls /var/log/containers")?;
    let names_and_ids = logs.lines().filter_map(|log| log.strip_suffix(".log")?.rsplit('_').next()?.rsplit_once('-'));
    Ok(names_and_ids.map(|(name, id)| (id.into(), name.into())).collect())
}

/// The cgroup's name, such as `pinned/app` or `kubepods/burstable`, with its pod and container.
fn identify(view: &View, names: &BTreeMap<String, String>, cgroup: &Cgroup) -> Result<Option<(String, Entry)>> {
    // crun runs a container's processes one level down, so the cpuset there bounds them.
    let inner = format!("{}/container", cgroup.path);
    let inner = view.kernel.cgroups.values().find(|it| it.path == inner && cgroup.threads.is_empty());
    let mut entry = Entry { cpus: inner.unwrap_or(cgroup).effective_cpus()?.count(), ..Entry::default() };
    let Some(pod) = view.pods.iter().find(|pod| cgroup.belongs_to(pod.cgroup_uid())) else {
        let name = cgroup.path.trim_start_matches("/sys/fs/cgroup/");
        ensure!(!name.replace("kubepods", "").contains("pod"), "{name} is of no pod that the API has");
        return Ok(Some((name.into(), entry)));
    };
    if pod.namespace() == AGENT_NAMESPACE {
        return Ok(None);
    }
    entry.pod = pod.name().into();
    let mut below = cgroup.path[view.pod_cgroup(pod.name())?.path.len()..].split('/').skip(1);
    let mut name = vec![pod.name()];
    if let Some(folder) = below.next() {
        let container = names.iter().find(|(id, _)| folder.contains(*id)).map_or(SANDBOX, |(_, name)| name);
        entry.container = container.into();
        name.extend([container].into_iter().chain(below));
    }
    Ok(Some((name.join("/"), entry)))
}

impl Reading {
    /// Waits until each cgroup is accounted for.
    pub(super) fn take(lab: &Lab) -> Result<Self> {
        eventually("the cgroups are those of the pods", || {
            let (view, mut settings) = (lab.view_of_all()?, lab.settings()?.0);
            let names = container_names(lab)?;
            let mut entries = BTreeMap::new();
            for cgroup in view.kernel.cgroups.values() {
                let found = settings.remove(&cgroup.path).with_context(|| format!("{} has gone", cgroup.path))?;
                if let Some((name, entry)) = identify(&view, &names, cgroup)? {
                    let other = entries.insert(name.clone(), Entry { settings: found, ..entry });
                    ensure!(other.is_none(), "two cgroups are {name}");
                }
            }
            ensure!(settings.is_empty(), "these are new: {:?}", settings.keys());
            let pod_sets = &view.kernel.online - &view.kernel.qos("besteffort")?.effective_cpus()?;
            Ok(Self { cgroups: entries, masks: Masks::read(lab)?, pod_sets })
        })
    }

    pub(super) fn setting(&self, cgroup: &str, name: &str) -> &str {
        self.cgroups.get(cgroup).and_then(|entry| entry.settings.get(name)).map_or("(absent)", String::as_str)
    }

    /// A line for each difference from `stock` that is not allowed.
    pub(super) fn forbidden_differences(&self, stock: &Self, stock_at_start: &Self, agent: Agent) -> Vec<String> {
        let missing = stock.cgroups.keys().filter(|cgroup| !self.cgroups.contains_key(*cgroup));
        let mut lines = Vec::from_iter(missing.map(|cgroup| format!("{cgroup} is missing")));
        for (cgroup, entry) in &self.cgroups {
            let Some(twin) = stock.cgroups.get(cgroup) else {
                lines.push(format!("{cgroup} has no twin"));
                continue;
            };
            let of_pod = || EXCLUSIVE.iter().filter(|(pod, _)| *pod == entry.pod);
            for name in BTreeSet::from_iter(entry.settings.keys().chain(twin.settings.keys())) {
                let it = Difference {
                    name,
                    stock: stock.setting(cgroup, name),
                    found: self.setting(cgroup, name),
                    stock_at_start: stock_at_start.setting(cgroup, name),
                    cpus: entry.cpus,
                    is_exclusive: of_pod().any(|(_, container)| ["", container].contains(&entry.container.as_str())),
                    is_in_placed_pod: of_pod().next().is_some(),
                    has_device: entry.pod == WITH_DEVICES && entry.container != SANDBOX,
                    agent,
                };
                if it.found != it.stock && !it.is_allowed() {
                    lines.push(format!("{cgroup}: {name} is {:?}, and {:?} without numapod", it.found, it.stock));
                }
            }
        }
        for path in BTreeSet::from_iter(self.masks.0.keys().chain(stock.masks.0.keys())) {
            let (twin, found) = (stock.masks.0.get(path), self.masks.0.get(path));
            if !twin.zip(found).is_some_and(|(twin, found)| is_mask_allowed(twin, found, &self.pod_sets, agent)) {
                lines.push(format!("{path} is {found:?}, and {twin:?} without numapod"));
            }
        }
        lines
    }
}
