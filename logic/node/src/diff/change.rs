//! What the comparison works with, and what it returns.

use numapod_cgroupv2::{Record, Setting};

use crate::claims::Placer;
use crate::clock::Clock;
use crate::desired::Desired;
use crate::effect::Effect;
use crate::observed::Tree;
use crate::settings::Settings;
use crate::snapshot::Finding;

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub tree: &'a Tree<'a>,
    pub desired: &'a Desired,
    pub placer: Placer,
    pub settings: &'a Settings,
    pub clock: &'a Clock,
}

/// A value that a file lacks.
pub(super) struct Unmet {
    pub setting: Setting,
    pub basis: Basis,
    /// numapod may write it.
    pub is_ours: bool,
}

/// Where a desired value comes from, which says what it takes to be sure of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Basis {
    /// numapod's own decision.
    Placement,
    /// PodResources, which may be out of date.
    Kubelet,
    KubeletPool,
    /// The pod's size. The kubelet may hear of a resize, and write its limits, before the agent's watch does.
    Size,
    /// What the runtime was asked for, and no resize changes.
    Runtime,
}

#[derive(Debug, Default)]
pub(crate) struct Diff {
    /// In the order of the tree.
    pub changes: Vec<Change>,
    pub findings: Vec<Finding>,
    /// The reads that would settle a doubt.
    pub effects: Vec<Effect>,
    /// A limit looks wrong, and such a read is on its way.
    pub is_checking: bool,
    /// Whether systemd may be called, which it may not under `mode: audit`.
    pub may_call: bool,
    /// The cgroups whose effective set is not what their file says.
    pub overridden: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    /// The cgroup's place in the tree.
    pub index: usize,
    pub setting: Setting,
    /// numapod may write it, and whether it may now.
    pub is_ours: bool,
    pub is_due: bool,
    /// No resize is under way, and it only awaits the moment after one, or a fresh read of the pod.
    pub is_due_soon: bool,
    /// It is part of a placement, or undoes one. Such a value is recorded, and set in systemd too.
    pub is_placement: bool,
    pub is_drift: bool,
    /// It has stood for so long that it is a finding.
    pub is_overdue: bool,
    pub error: Option<String>,
}

impl Diff {
    pub(crate) fn of(&self, cgroups: std::ops::Range<usize>) -> &[Change] {
        let [start, end] = [cgroups.start, cgroups.end].map(|at| self.changes.partition_point(|it| it.index < at));
        &self.changes[start..end]
    }

    /// The record that a cgroup should have, if that is not the one that it has.
    pub(crate) fn record(&self, index: usize) -> Option<Option<&Record>> {
        self.of(index..index + 1).iter().find_map(|change| match &change.setting {
            Setting::Record(record) => Some(record.as_deref()),
            _ => None,
        })
    }
}
