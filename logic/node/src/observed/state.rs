//! All that is known of the node.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use numapod_cgroupv2::{CgroupId, MemoryUse, QosClass};
use numapod_topology::{CpuSet, FreeMemory, Machine, NodeId, NodeSet};

use super::cgroup::{Activity, Cgroup};
use super::conversion::Conversion;
use super::devices::Slices;
use super::kubelet::Kubelet;
use super::pod::Pods;
use crate::effect::PodRef;
use crate::event::NodeResources;
use crate::settings::Mode;
use crate::snapshot::{Counters, KubeletPolicy};

#[derive(Clone, Debug)]
pub(crate) struct Observed {
    /// As hwloc shows it.
    pub detected: Arc<Machine>,
    /// Less the CPUs that `kubepods` keeps from all pods.
    pub machine: Arc<Machine>,
    /// The NUMA nodes that have memory.
    pub all_mems: NodeSet,
    pub resources: Option<NodeResources>,
    pub free_memory: BTreeMap<NodeId, FreeMemory>,
    pub free_memory_asked: Option<Timestamp>,
    pub kubelet: Kubelet,
    pub slices: Slices,
    pub are_slices_refused: bool,
    pub conversion: Conversion,
    /// `kubepods` and the QoS cgroups, parents first.
    pub parents: BTreeMap<CgroupId, Cgroup>,
    pub pods: Pods,
    pub pods_listed: bool,
    pub scanned: bool,
    /// Whether each peer can be reached; `None` until it has been tried, and for systemd under the cgroupfs driver.
    pub api: Option<bool>,
    pub runtime: Option<bool>,
    pub systemd: Option<bool>,
    pub earlier_calls_landed: bool,
    /// Enough is known to tell numapod's placements from others' cpusets. Until then nothing is decided.
    pub is_complete: bool,
    /// The `diff` stage takes this in each cycle.
    pub activity: Activity,
    /// The `report` stage takes this.
    pub news: News,
    pub counters: Counters,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct News {
    pub preempted: Vec<PodRef>,
    pub memory: Vec<(CgroupId, MemoryUse)>,
}

impl Observed {
    pub(crate) fn new(machine: Arc<Machine>) -> Self {
        let mut observed = Self {
            detected: machine.clone(),
            machine,
            all_mems: NodeSet::new(),
            resources: None,
            free_memory: BTreeMap::new(),
            free_memory_asked: None,
            kubelet: Kubelet::default(),
            slices: Slices::new(),
            are_slices_refused: false,
            conversion: Conversion::default(),
            parents: BTreeMap::new(),
            pods: Pods::new(),
            pods_listed: false,
            scanned: false,
            api: None,
            runtime: None,
            systemd: None,
            earlier_calls_landed: false,
            is_complete: false,
            activity: Activity::new(),
            news: News::default(),
            counters: Counters::default(),
        };
        observed.fit_machine(true);
        observed
    }

    pub(crate) fn online(&self) -> &CpuSet {
        self.machine.online()
    }

    pub(crate) fn root(&self) -> Option<&Cgroup> {
        self.parents.get(&CgroupId::Root)
    }

    pub(crate) fn qos(&self, class: QosClass) -> Option<&Cgroup> {
        self.parents.get(&CgroupId::Qos(class))
    }

    /// A release needs no Node, and goes by the records alone when the pods cannot be listed.
    pub(super) fn has_every_source(&self, mode: Mode) -> bool {
        let has_cluster = match mode {
            Mode::Release => self.pods_listed || self.api == Some(false),
            _ => self.pods_listed && self.resources.is_some() && self.kubelet.policy.is_some(),
        };
        has_cluster && self.scanned && self.runtime.is_some() && self.root().is_some()
    }

    pub(super) fn fit_machine(&mut self, is_redetected: bool) {
        // The kubelet confines all pods to the CPUs that were online when it started.
        let allowed = self.root().map(|root| &root.state.cpus & self.detected.online()).filter(|it| !it.is_empty());
        let usable = allowed.unwrap_or_else(|| self.detected.online().clone());
        // The static policy hands out isolated CPUs like any others.
        let isolated = if self.kubelet.is_static() { CpuSet::new() } else { self.detected.isolated() & &usable };
        if is_redetected || (&usable, &isolated) != (self.machine.online(), self.machine.isolated()) {
            self.machine = Arc::new(self.detected.without(&(self.detected.online() - &usable)).with_isolated(isolated));
            let nodes = self.machine.nodes().iter();
            self.all_mems =
                nodes.filter(|it| it.memory_bytes > 0 || !it.hugepages.is_empty()).map(|it| it.id).collect();
        }
    }

    /// The same pods on a node whose kubelet has been switched to the CPU policy `none`.
    pub(crate) fn without_static_policy(&self) -> Self {
        let mut then = self.clone();
        (then.kubelet.policy, then.kubelet.allocatable_cpus) = (Some(KubeletPolicy::None), CpuSet::new());
        for container in then.pods.values_mut().flat_map(|pod| &mut pod.containers) {
            (container.cgroup.state.cpus, container.resources.cpus) = (CpuSet::new(), None);
        }
        then.fit_machine(true);
        then
    }

    /// The CPUs that a partition outside `kubepods` has taken. Any partition inside it is listed as exclusive there.
    pub(crate) fn host_partitions(&self) -> CpuSet {
        let Some(root) = self.root().filter(|root| !root.state.cpus_effective.is_empty()) else { return CpuSet::new() };
        &(self.online() - &root.state.cpus_effective) - &root.state.cpus_exclusive
    }
}
