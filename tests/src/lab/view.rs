//! The pods as the API has them beside the kernel's files, so that a container can be looked up by name.

use anyhow::{Context, Result, ensure};
use numapod_topology::CpuSet;

use super::{Cgroup, Kernel, Pod};

pub struct View {
    pub pods: Vec<Pod>,
    pub kernel: Kernel,
}

impl View {
    pub fn pod(&self, name: &str) -> Result<&Pod> {
        self.pods.iter().find(|pod| pod.name() == name).with_context(|| format!("no pod {name}"))
    }

    pub fn pod_cgroup(&self, pod: &str) -> Result<&Cgroup> {
        self.kernel.pod(self.pod(pod)?.cgroup_uid())
    }

    pub fn container(&self, pod: &str, container: &str) -> Result<&Cgroup> {
        self.kernel.container(self.pod(pod)?.container_id(container)?)
    }

    /// Where a running container may run, once its cgroup and each of its threads agree on it.
    pub fn cpus(&self, pod: &str, container: &str) -> Result<CpuSet> {
        let cgroup = self.container(pod, container)?;
        let cpus = cgroup.effective_cpus()?;
        cgroup.first_pid()?;
        for (thread, allowed) in &cgroup.threads {
            ensure!(allowed == &cpus, "{pod}/{container} has CPUs {cpus}, but its thread {thread} has {allowed}");
        }
        Ok(cpus)
    }

    /// The container's CPUs, if there are `count` of them and no other pod or container can run there.
    pub fn exclusive(&self, pod: &str, container: &str, count: usize) -> Result<CpuSet> {
        let cpus = self.cpus(pod, container)?;
        ensure!(cpus.len() == count, "{pod}/{container} has CPUs {cpus}, not {count} of them");
        self.ensure_only(pod, &cpus)?;
        for sibling in self.pod(pod)?.running_containers().filter(|&name| name != container) {
            let theirs = self.cpus(pod, sibling)?;
            ensure!(theirs.is_disjoint(&cpus), "{pod}/{sibling} has CPUs {theirs}, and {container} has {cpus}");
        }
        Ok(cpus)
    }

    /// The CPUs of the pod's cgroup, if there are `count` of them and no other pod can run there.
    pub fn pod_set(&self, pod: &str, count: usize) -> Result<CpuSet> {
        let cpus = self.pod_cgroup(pod)?.effective_cpus()?;
        ensure!(cpus.len() == count, "{pod} has CPUs {cpus}, not {count} of them");
        self.ensure_only(pod, &cpus)?;
        Ok(cpus)
    }

    /// The most CPUs that the pod's running containers can use together.
    pub fn ceiling(&self, pod: &str) -> Result<f64> {
        let each = self.pod(pod)?.running_containers().map(|container| self.container(pod, container)?.ceiling());
        Ok(each.sum::<Result<f64>>()?.min(self.pod_cgroup(pod)?.ceiling()?))
    }

    /// Fails unless the container may run on all the CPUs that BestEffort pods have, and on no other.
    pub fn ensure_on_node_pool(&self, pod: &str, container: &str) -> Result<()> {
        let (cpus, pool) = (self.cpus(pod, container)?, self.kernel.qos("besteffort")?.effective_cpus()?);
        ensure!(cpus == pool, "{pod}/{container} has CPUs {cpus}, and the node pool is {pool}");
        Ok(())
    }

    /// Fails if a thread of any other pod, in any namespace, can run on `cpus`.
    pub fn ensure_only(&self, pod: &str, cpus: &CpuSet) -> Result<()> {
        let uid = self.pod(pod)?.cgroup_uid();
        for cgroup in self.kernel.cgroups.values().filter(|cgroup| !cgroup.belongs_to(uid)) {
            for (thread, allowed) in &cgroup.threads {
                let path = &cgroup.path;
                ensure!(
                    allowed.is_disjoint(cpus),
                    "{pod} has CPUs {cpus}, but thread {thread} of {path} has {allowed}"
                );
            }
        }
        Ok(())
    }
}
