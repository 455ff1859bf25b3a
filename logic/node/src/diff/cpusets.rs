//! Compares a cgroup's cpuset files with their desired values.

use numapod_cgroupv2::{File, Setting};
use numapod_topology::CpuSet;

use super::change::{Basis, Inputs, Unmet};
use crate::desired::Source;
use crate::observed::{holds_cpus, holds_mems};
use crate::settings::Mode;

pub(super) fn compare_cpusets(Inputs { tree, desired, settings, .. }: Inputs, index: usize, unmet: &mut Vec<Unmet>) {
    let (cgroup, values) = (tree.cgroup(index), desired.of(index));
    let state = &cgroup.state;
    let is_repaired = tree.entries[index].pod.is_some_and(|pod| desired.pods[pod].is_repaired);
    let mut lacks = |setting: Setting, source| {
        let (basis, is_ours) = match source {
            Source::Numapod => (Basis::Placement, settings.mode != Mode::Audit),
            Source::Kubelet => (Basis::Kubelet, is_repaired),
            // Every pod is kept off exclusive CPUs, whatever `repair` says.
            Source::KubeletPool => (Basis::KubeletPool, settings.mode == Mode::Enforce),
        };
        unmet.push(Unmet { setting, basis, is_ours });
    };
    // A list of numapod's that has every online CPU would still keep out one that comes back.
    let is_held = |cpus: &CpuSet| {
        holds_cpus(&state.cpus, cpus, tree.online())
            && (!cpus.is_empty() || cgroup.cpus_as_written(tree.online()).is_empty())
    };
    if let Some(cpus) = values.cpus.as_ref().filter(|cpus| !is_held(cpus)) {
        lacks(Setting::Cpus(cpus.clone()), values.cpus_source);
    }
    if let Some(mems) = values.mems.as_ref().filter(|mems| !holds_mems(&state.mems, mems, &tree.observed.all_mems)) {
        lacks(Setting::Mems(mems.clone()), values.mems_source);
    }
    if cgroup.records(|record| !record.exclusive.is_empty()) || !values.exclusive.is_empty() {
        let others = cgroup
            .record
            .as_ref()
            .map_or_else(|| state.cpus_exclusive.clone(), |it| &state.cpus_exclusive - &it.exclusive);
        let cpus = &others | &values.exclusive;
        if cpus != state.cpus_exclusive {
            lacks(Setting::ExclusiveCpus(cpus), Source::Numapod);
        }
    }
    let partition = Setting::Partition(values.partition);
    if (values.partition.is_root() || cgroup.records(|record| record.partition)) && !state.holds(&partition) {
        lacks(partition, Source::Numapod);
    }
}

/// The files that hold their desired value while the kernel puts another in force, with that value.
pub(super) fn overridden(Inputs { tree, desired, .. }: Inputs, index: usize) -> impl Iterator<Item = (File, String)> {
    let (state, values) = (&tree.cgroup(index).state, desired.of(index));
    let lends_to_partitions = !state.cpus_exclusive.is_empty() && !state.partition.is_in_force();
    let is_judged = state.populated && !lends_to_partitions && !state.cpus.is_empty();
    // What runs on the node pool rightly loses the CPUs of others' partitions.
    let cpus = values.cpus.as_ref().filter(|&cpus| is_judged && *cpus == state.cpus && *cpus != state.cpus_effective);
    let cpus = cpus.filter(|cpus| cpus.is_subset(&desired.held) && cpus.is_subset(tree.online()));
    let mems = values.mems.as_ref().filter(|&it| !it.is_empty() && *it == state.mems && *it != state.mems_effective);
    let cpus = cpus.map(|_| (File::Cpus, state.cpus_effective.to_string()));
    cpus.into_iter().chain(mems.map(|_| (File::Mems, state.mems_effective.to_string())))
}
