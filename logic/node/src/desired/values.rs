//! What the cgroups should hold.

use numapod_cgroupv2::{CpuMax, PartitionType, Shrink};
use numapod_topology::{CpuSet, NodeSet};

use crate::observed::Cgroup;

#[derive(Debug, Default)]
pub(crate) struct Desired {
    pub node_pool: CpuSet,
    /// The CPUs that some pod has to itself.
    pub held: CpuSet,
    /// Parallel to the tree's pods.
    pub pods: Vec<PodValues>,
    /// Parallel to the tree's entries. Most cgroups have none.
    pub(super) cgroups: Vec<Option<Box<Values>>>,
    pub(super) none: Values,
}

#[derive(Debug, Default)]
pub(crate) struct PodValues {
    /// The CPUs that no other pod may use. Empty for a claim that is only a plan.
    pub held: CpuSet,
    /// Whether drift in its limits is repaired, and not just reported.
    pub is_repaired: bool,
}

/// For a set, `None` is no opinion and an empty one is "not set".
#[derive(Clone, Debug, Default)]
pub(crate) struct Values {
    pub cpus: Option<CpuSet>,
    pub cpus_source: Source,
    pub mems: Option<NodeSet>,
    pub mems_source: Source,
    /// numapod's part of `cpuset.cpus.exclusive`.
    pub exclusive: CpuSet,
    pub partition: PartitionType,
    pub quota: Quota,
    /// The quota that it would have without numapod, where numapod lifts it or has. `None` if that is unknown.
    pub limit: Option<CpuMax>,
    /// It is an exclusive container.
    pub is_pinned: bool,
    /// For its record.
    pub given: Vec<CpuSet>,
    pub shrink: Option<Shrink>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Quota {
    #[default]
    Limit,
    Lifted,
    /// Whether it is lifted is someone else's choice.
    Either,
}

/// Whose word a set is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Source {
    #[default]
    Numapod,
    Kubelet,
    /// The kubelet's shared pool, which it brings up to date only every 10 s.
    KubeletPool,
}

impl Desired {
    pub(crate) fn of(&self, index: usize) -> &Values {
        self.cgroups[index].as_deref().unwrap_or(&self.none)
    }

    pub(super) fn edit(&mut self, index: usize) -> &mut Values {
        self.cgroups[index].get_or_insert_default()
    }
}

impl Values {
    /// As if numapod had never changed the cgroup.
    pub(super) fn undoing(cgroup: &Cgroup) -> Option<Self> {
        let record = cgroup.record.as_ref()?;
        Some(Self {
            cpus: (!record.cpus.is_empty()).then(|| record.cpus_before.clone()),
            mems: record.mems.then(|| record.mems_before.clone()),
            ..Self::default()
        })
    }
}
