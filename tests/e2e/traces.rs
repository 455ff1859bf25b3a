//! What a node looks like once numapod has released it.

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{AGENT_NAMESPACE, Cgroup, Lab, RECORD, View, amount};

use crate::cast::ensure_group_kill;

/// Linux 6 refuses to empty the cpuset of a cgroup that has processes, so there a full set stands for none.
pub(crate) fn view_with_full_sets_as_none(lab: &Lab) -> Result<View> {
    let mut view = lab.view_of_all()?;
    if lab.ssh("uname -r")?.starts_with("6.") {
        let nodes = format!("0-{}", view.kernel.numa_nodes.len() - 1);
        for (file, all) in [("cpuset.cpus", view.kernel.online.to_string()), ("cpuset.mems", nodes)] {
            let sets = view.kernel.cgroups.values_mut().filter_map(|cgroup| cgroup.files.get_mut(file));
            sets.filter(|set| **set == all).for_each(String::clear);
        }
    }
    Ok(view)
}

/// Fails if any cgroup has a cpuset, a partition or a record, or if systemd has a cpuset to bring back on a reload.
pub(crate) fn ensure_unconfined(lab: &Lab, view: &View) -> Result<()> {
    let (kernel, root) = (&view.kernel, view.kernel.root()?);
    ensure!(kernel.init_cpus == kernel.online, "PID 1 has CPUs {}", kernel.init_cpus);
    for cgroup in kernel.cgroups.values() {
        let is_unset = |file| cgroup.files.get(file).is_none_or(String::is_empty);
        ensure!(cgroup.path == root.path || is_unset("cpuset.cpus"), "a cpuset is left: {cgroup:?}");
        ensure!(is_unset("cpuset.mems") && is_unset("cpuset.cpus.exclusive"), "a cpuset is left: {cgroup:?}");
        ensure!(cgroup.threads.values().all(|cpus| *cpus == kernel.online), "a thread is confined: {cgroup:?}");
    }

    let units = Vec::from_iter(kernel.cgroups.values().filter_map(Cgroup::unit));
    if !units.is_empty() {
        let shown = lab.ssh(&format!("systemctl show -p Id,AllowedCPUs -- {}", units.join(" ")))?;
        for unit in shown.split("\n\n") {
            let cpus = unit.lines().find_map(|line| line.strip_prefix("AllowedCPUs=")).unwrap_or_default();
            ensure!(cpus.is_empty() || cpus == kernel.online.to_string(), "systemd still has {unit}");
        }
    }

    // An agent that still runs may have changed its own pod, which goes with it.
    let own = Vec::from_iter(view.pods.iter().filter(|pod| pod.namespace() == AGENT_NAMESPACE));
    for (path, settings) in lab.settings()?.0 {
        let is_own = own.iter().any(|pod| Cgroup { path: path.clone(), ..Cgroup::default() }.belongs_to(pod.uid()));
        ensure!(is_own || !settings.contains_key(RECORD), "{path} still has {RECORD}={}", settings[RECORD]);
    }
    Ok(())
}

/// Fails unless the node is unconfined, and each pod of `default` has the quotas of its spec and its group kill.
pub(crate) fn ensure_released(lab: &Lab) -> Result<()> {
    let view = view_with_full_sets_as_none(lab)?;
    ensure_unconfined(lab, &view)?;
    for pod in view.pods.iter().filter(|pod| pod.namespace() == "default") {
        let mut limits = Vec::new();
        for container in pod.containers() {
            let limit = &container["resources"]["limits"]["cpu"];
            let cgroup = view.container(pod.name(), container["name"].as_str().context("no name")?)?;
            limits.push((cgroup, if limit.is_null() { f64::INFINITY } else { amount(limit)? }));
        }
        limits.push((view.pod_cgroup(pod.name())?, limits.iter().map(|(_, limit)| limit).sum()));
        for (cgroup, limit) in limits {
            let quota = cgroup.quota()?;
            let is_right = quota == limit || (quota - limit).abs() < 1e-6;
            ensure!(is_right, "{} of {} has a quota of {quota} CPUs, not {limit}", cgroup.path, pod.name());
        }
        ensure_group_kill(&view, pod.name())?;
    }
    Ok(())
}
