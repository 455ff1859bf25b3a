//! One reading of the node's cgroup files and `/proc`. It shares no code with numapod's own reader.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail};
use numapod_topology::CpuSet;

/// The CPUs' worth of time that a value of `cpu.max` gives.
pub fn quota_cpus(cpu_max: &str) -> Result<f64> {
    Ok(match cpu_max.split_once(' ').with_context(|| format!("{cpu_max:?} has no period"))? {
        ("max", _) => f64::INFINITY,
        (quota, period) => quota.parse::<f64>()? / period.parse::<f64>()?,
    })
}

#[derive(Clone, Debug, Default)]
pub struct Cgroup {
    pub path: String,
    /// The first line of each file that was read, by name.
    pub files: BTreeMap<String, String>,
    /// The CPUs that each thread directly in this cgroup may run on, by thread id.
    pub threads: BTreeMap<u32, CpuSet>,
}

impl Cgroup {
    pub fn file(&self, name: &str) -> Result<&str> {
        self.files.get(name).map(String::as_str).with_context(|| format!("{} has no {name}", self.path))
    }

    pub fn effective_cpus(&self) -> Result<CpuSet> {
        Ok(self.file("cpuset.cpus.effective")?.parse()?)
    }

    pub fn has_quota(&self) -> Result<bool> {
        Ok(!self.file("cpu.max")?.starts_with("max"))
    }

    /// How many CPUs' worth of time its quota gives, which is infinite with no quota.
    pub fn quota(&self) -> Result<f64> {
        quota_cpus(self.file("cpu.max")?)
    }

    /// The most CPUs that its own quota and its effective cpuset let it use.
    pub fn ceiling(&self) -> Result<f64> {
        Ok(self.quota()?.min(self.effective_cpus()?.count().into()))
    }

    /// The systemd unit that it is or lies in, if that is the cgroup driver.
    pub fn unit(&self) -> Option<&str> {
        self.path.rsplit('/').find(|name| name.ends_with(".scope") || name.ends_with(".slice"))
    }

    /// The oldest process, which in a container is its entry point.
    pub fn first_pid(&self) -> Result<u32> {
        self.threads.keys().next().copied().with_context(|| format!("nothing runs in {}", self.path))
    }

    /// Whether this is the pod's cgroup or lies under it, with either cgroup driver.
    pub fn belongs_to(&self, pod_uid: &str) -> bool {
        self.path.replace('_', "-").contains(&format!("pod{pod_uid}"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// `kubepods` and all under it, by path, so parents come before their children.
    pub cgroups: BTreeMap<String, Cgroup>,
    pub online: CpuSet,
    /// The CPUs of each NUMA node, by its id.
    pub numa_nodes: BTreeMap<u32, CpuSet>,
    /// Where PID 1 may run, which stands for the host's daemons.
    pub init_cpus: CpuSet,
}

impl Kernel {
    /// Reads what `kernel.sh` prints.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut kernel = Self::default();
        let mut members = Vec::new();
        let mut allowed = BTreeMap::<u32, CpuSet>::new();
        for line in text.lines().filter(|line| !line.is_empty()) {
            let (path, value) = line.split_once(':').with_context(|| format!("no path in {line:?}"))?;
            let (folder, file) = path.rsplit_once('/').with_context(|| format!("no folder in {line:?}"))?;
            if let Some(thread) = folder.strip_prefix("/proc/") {
                allowed.insert(thread.parse()?, value.trim_start_matches("Cpus_allowed_list:").trim().parse()?);
            } else if let Some(node) = folder.strip_prefix("/sys/devices/system/node/node") {
                kernel.numa_nodes.insert(node.parse()?, value.parse()?);
            } else if file == "online" {
                kernel.online = value.parse()?;
            } else if file == "cgroup.threads" {
                members.push((folder, value.parse::<u32>()?));
            } else {
                let new = || Cgroup { path: folder.into(), ..Cgroup::default() };
                kernel.cgroups.entry(folder.into()).or_insert_with(new).files.insert(file.into(), value.into());
            }
        }
        for (folder, thread) in members {
            if let (Some(cgroup), Some(cpus)) = (kernel.cgroups.get_mut(folder), allowed.get(&thread)) {
                cgroup.threads.insert(thread, cpus.clone());
            }
        }
        kernel.init_cpus = allowed.remove(&1).context("PID 1 was not read")?;
        Ok(kernel)
    }

    /// The `kubepods` cgroup.
    pub fn root(&self) -> Result<&Cgroup> {
        self.cgroups.values().next().context("the node has no kubepods cgroup")
    }

    /// The cgroup of `burstable` or `besteffort` pods.
    pub fn qos(&self, class: &str) -> Result<&Cgroup> {
        self.cgroups.values().find(|cgroup| cgroup.path.contains(class)).with_context(|| format!("no {class} cgroup"))
    }

    pub fn pod(&self, uid: &str) -> Result<&Cgroup> {
        self.cgroups.values().find(|cgroup| cgroup.belongs_to(uid)).with_context(|| format!("pod {uid} has no cgroup"))
    }

    /// The cgroup that holds the container's processes and limits: with crun, a child of its scope.
    pub fn container(&self, id: &str) -> Result<&Cgroup> {
        let innermost = self.cgroups.values().rfind(|cgroup| cgroup.path.contains(id));
        innermost.with_context(|| format!("container {id} has no cgroup"))
    }

    /// The one NUMA node that holds all of `cpus`.
    pub fn node_of(&self, cpus: &CpuSet) -> Result<u32> {
        match self.numa_nodes.iter().find(|(_, node)| cpus.is_subset(node)) {
            Some((&id, _)) => Ok(id),
            None => bail!("CPUs {cpus} are not on one NUMA node"),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "online={} init={}", self.online, self.init_cpus)?;
        for cgroup in self.cgroups.values() {
            let indent = 2 * cgroup.path.matches('/').count().saturating_sub(4);
            write!(f, "{:indent$}{:.70}", "", cgroup.path.rsplit('/').next().unwrap_or_default())?;
            let is_default = |value: &str| ["", "0", "max", "member"].contains(&value);
            for (file, value) in cgroup.files.iter().filter(|(_, value)| !is_default(value)) {
                write!(f, " {}={value:?}", file.trim_start_matches("cpuset."))?;
            }
            writeln!(f, " threads={}", cgroup.threads.len())?;
        }
        Ok(())
    }
}
