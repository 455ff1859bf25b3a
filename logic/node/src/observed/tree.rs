//! The observed cgroups as one list with parents first, so that the later stages can name each by its index.

use std::ops::Range;
use std::sync::Arc;

use numapod_cgroupv2::{CgroupId, CpuMax, Setting};
use numapod_topology::{CpuSet, NodeSet};

use super::cgroup::{Cgroup, holds_mems};
use super::container::Container;
use super::pod::Pod;
use super::state::Observed;

pub(crate) struct Tree<'a> {
    pub observed: &'a Observed,
    pub entries: Vec<Entry<'a>>,
    /// The pods that have a cgroup.
    pub pods: Vec<PodEntry<'a>>,
}

pub(crate) struct Entry<'a> {
    pub cgroup: &'a Cgroup,
    pub parent: Option<usize>,
    /// Its place in [`Tree::pods`].
    pub pod: Option<usize>,
    pub container: Option<&'a Container>,
    /// Pods under it are left out of the tree, so nothing can be decided about it.
    pub is_partial: bool,
}

pub(crate) struct PodEntry<'a> {
    pub uid: &'a Arc<str>,
    pub pod: &'a Pod,
    /// Its own cgroup, then its containers'.
    pub cgroups: Range<usize>,
}

impl PodEntry<'_> {
    pub(crate) fn own(&self) -> usize {
        self.cgroups.start
    }

    pub(crate) fn containers(&self) -> impl Iterator<Item = (usize, &Container)> {
        self.cgroups.clone().skip(1).zip(&self.pod.containers)
    }
}

impl<'a> Tree<'a> {
    pub(crate) fn new(observed: &'a Observed) -> Self {
        Self::of(observed, observed.pods.iter())
    }

    /// The same with only some of the pods.
    pub(crate) fn only(&self, is_kept: impl Fn(&PodEntry) -> bool) -> Self {
        let (kept, others): (Vec<_>, Vec<_>) = self.pods.iter().partition(|entry| is_kept(entry));
        let mut tree = Self::of(self.observed, kept.iter().map(|entry| (entry.uid, entry.pod)));
        for above in others.iter().flat_map(|entry| self.ancestors(entry.own())) {
            tree.entries[above].is_partial = true;
        }
        tree
    }

    fn of(observed: &'a Observed, chosen: impl ExactSizeIterator<Item = (&'a Arc<str>, &'a Pod)>) -> Self {
        let root = observed.root().map(|_| 0);
        let entry = |cgroup, parent, pod, container| Entry { cgroup, parent, pod, container, is_partial: false };
        let (mut entries, mut pods) = (Vec::with_capacity(5 * chosen.len() + 3), Vec::with_capacity(chosen.len()));
        for cgroup in observed.parents.values() {
            entries.push(entry(cgroup, root.filter(|_| cgroup.id != CgroupId::Root), None, None));
        }
        for (uid, pod) in chosen {
            let Some(own) = &pod.cgroup else { continue };
            let qos = pod.class().and_then(|class| observed.parents.keys().position(|id| *id == CgroupId::Qos(class)));
            let (first, place) = (entries.len(), Some(pods.len()));
            entries.push(entry(own, qos.or(root), place, None));
            entries.extend(pod.containers.iter().map(|it| entry(&it.cgroup, Some(first), place, Some(it))));
            pods.push(PodEntry { uid, pod, cgroups: first..entries.len() });
        }
        Self { observed, entries, pods }
    }

    /// The cgroups that can be judged.
    pub(crate) fn whole(&self) -> impl Iterator<Item = (usize, &Entry<'a>)> {
        self.entries.iter().enumerate().filter(|(_, entry)| !entry.is_partial)
    }

    pub(crate) fn online(&self) -> &'a CpuSet {
        self.observed.online()
    }

    pub(crate) fn cgroup(&self, index: usize) -> &'a Cgroup {
        self.entries[index].cgroup
    }

    pub(crate) fn pod_of(&self, index: usize) -> Option<&PodEntry<'a>> {
        self.pods.get(self.entries[index].pod?)
    }

    /// `kubepods` and the QoS cgroups.
    pub(crate) fn parents(&self) -> Range<usize> {
        0..self.observed.parents.len()
    }

    pub(crate) fn ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.entries[index].parent, |&parent| self.entries[parent].parent)
    }

    /// The cgroup itself, and all that lie under it.
    pub(crate) fn subtree(&self, index: usize) -> impl Iterator<Item = usize> {
        let end = self.pod_of(index).map_or(self.entries.len(), |pod| pod.cgroups.end);
        (index..end).filter(move |&other| other == index || self.ancestors(other).any(|above| above == index))
    }

    pub(crate) fn is_in_starting_pod(&self, index: usize) -> bool {
        self.pod_of(index).is_some_and(|entry| entry.pod.has_starting_container())
    }

    /// Whether numapod may set properties of its unit.
    ///
    /// Never for a container with any sign of a device, and not knowing is such a sign. systemd would attach a device
    /// program of its own, which lacks the devices that a hook added.
    pub(crate) fn has_unit(&self, index: usize) -> bool {
        let Entry { cgroup, container, .. } = self.entries[index];
        let has_no_device = |container: &Container| {
            let facts = self.pod_of(index).and_then(|entry| entry.pod.facts());
            let listed = facts.zip(container.index).and_then(|(facts, index)| facts.containers.get(index));
            !listed.is_some_and(|listed| listed.has_device_sign)
                && container.has_devices.map_or(cgroup.records(|record| record.unit), |has_devices| !has_devices)
        };
        self.observed.systemd.is_some() && !cgroup.unit.is_refused && container.is_none_or(has_no_device)
    }

    pub(crate) fn can_call(&self, index: usize) -> bool {
        self.observed.systemd == Some(true) && self.has_unit(index)
    }

    /// Whether an earlier agent may have left a call for it on its way, with any value of its record.
    pub(crate) fn may_have_earlier_call(&self, index: usize) -> bool {
        !self.observed.earlier_calls_landed
            && self.observed.systemd == Some(true)
            && self.cgroup(index).unit.is_inherited
    }

    pub(crate) fn awaits_earlier_calls(&self) -> bool {
        (0..self.entries.len()).any(|index| self.may_have_earlier_call(index))
    }

    /// What numapod's files hold, and systemd has not acknowledged.
    pub(crate) fn unacknowledged(&self, index: usize) -> Vec<Setting> {
        let Cgroup { state, record: Some(record), unit, .. } = self.cgroup(index) else { return Vec::new() };
        let is_unbound = holds_mems(&state.mems, &NodeSet::new(), &self.observed.all_mems);
        let quota = if state.cpu_max.quota_us.is_some() { state.cpu_max } else { CpuMax::default() };
        let files = [
            (!record.cpus.is_empty()).then(|| Setting::Cpus(self.cgroup(index).cpus_as_written(self.online()))),
            record.mems.then(|| Setting::Mems(if is_unbound { NodeSet::new() } else { state.mems.clone() })),
            record.quota.then_some(Setting::CpuMax(quota)),
        ];
        let is_acknowledged =
            |setting: &Setting| unit.acknowledged(setting.file()).is_some_and(|it| it == setting || state.holds(it));
        files.into_iter().flatten().filter(|setting| !is_acknowledged(setting)).collect()
    }

    /// Whether a reload could change what numapod wrote there, and a call would prevent that.
    pub(crate) fn is_unit_behind(&self, index: usize) -> bool {
        let cgroup = self.cgroup(index);
        let matters = |record: &numapod_cgroupv2::Record| record.unit || self.observed.systemd == Some(true);
        cgroup.unit.in_flight.is_some()
            || (cgroup.records(matters) && self.has_unit(index) && !self.unacknowledged(index).is_empty())
    }

    /// The same, as long as systemd is there to be waited for.
    pub(crate) fn awaits_systemd(&self, index: usize) -> bool {
        self.observed.systemd == Some(true) && self.is_unit_behind(index)
    }
}
