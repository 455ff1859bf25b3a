//! The cgroups that have a write due.

use numapod_cgroupv2::{CgroupState, File, Partition, Setting};
use numapod_topology::CpuSet;

use crate::cgroup::{Cgroup, is_open};
use crate::pod::Pod;

/// A cgroup, and what it will hold after the writes so far.
pub(super) struct Target<'a> {
    pub cgroup: &'a Cgroup,
    pub state: CgroupState,
    pub direct: bool,
}

impl<'a> Target<'a> {
    pub(super) fn new(cgroup: &'a Cgroup, direct: bool) -> Option<Self> {
        let is_due = cgroup.deviations.iter().any(|deviation| deviation.is_due);
        is_due.then(|| Self { cgroup, state: cgroup.state.clone(), direct })
    }

    pub(super) fn expected(&self, file: File) -> Option<&'a Setting> {
        self.cgroup.deviations.get(file).map(|deviation| &deviation.expected)
    }

    pub(super) fn ends_partition(&self) -> bool {
        self.expected(File::Partition) == Some(&Setting::Partition(false))
    }
}

/// The cgroups of one pod that have a write due.
pub(super) struct PodTargets<'a> {
    pub held: &'a CpuSet,
    pub own: Option<Target<'a>>,
    pub containers: Vec<Target<'a>>,
    /// It is placed, and its own cgroup is stalled, or any of its cgroups is.
    pub is_own_stalled: bool,
    pub is_stalled: bool,
    /// None of its containers, due or not, has a cpuset.
    pub confines_no_container: bool,
}

impl<'a> PodTargets<'a> {
    pub(super) fn new(pod: &'a Pod, all: &CpuSet) -> Option<Self> {
        let own = pod.cgroup.as_ref().and_then(|own| Target::new(own, false));
        let wants_devices = pod.facts().is_some_and(|facts| facts.wants_devices);
        let containers: Vec<_> = pod
            .containers
            .iter()
            .filter_map(|container| Target::new(&container.cgroup, container.has_devices.unwrap_or(wants_devices)))
            .collect();
        let is_stalled = |cgroup: &Cgroup| !pod.held.is_empty() && is_stalled(cgroup);
        (own.is_some() || !containers.is_empty()).then(|| Self {
            held: &pod.held,
            own,
            containers,
            is_own_stalled: pod.cgroup.iter().any(is_stalled),
            is_stalled: pod.cgroups().any(is_stalled),
            confines_no_container: pod.containers.iter().all(|container| is_open(&container.cgroup.state.cpus, all)),
        })
    }

    /// Its CPUs, if its partition is about to end.
    pub(super) fn unguarded(&self) -> CpuSet {
        if self.own.as_ref().is_some_and(Target::ends_partition) { self.held.clone() } else { CpuSet::new() }
    }
}

/// Whether a write that decides where it runs has failed, and waits to be tried again.
fn is_stalled(cgroup: &Cgroup) -> bool {
    let is_partition = cgroup.state.partition == Partition::Root;
    cgroup.deviations.awaits_retry(File::Cpus) || (is_partition && cgroup.deviations.awaits_retry(File::ExclusiveCpus))
}

pub(super) struct TopTargets<'a> {
    pub root: Option<Target<'a>>,
    pub burstable: Option<Target<'a>>,
    pub best_effort: Option<Target<'a>>,
}

impl<'a> TopTargets<'a> {
    pub(super) fn qos(&mut self) -> impl Iterator<Item = &mut Target<'a>> {
        self.best_effort.iter_mut().chain(&mut self.burstable)
    }
}
