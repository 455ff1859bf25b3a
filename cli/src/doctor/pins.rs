//! Which of the cpusets on a node are numapod's, told from the cgroups alone.

use numapod_cgroupv2::{CgroupId, CgroupState, QosClass};
use numapod_topology::{CpuSet, Machine};

use super::cgroups::States;

fn is_confining(cpus: &CpuSet, machine: &Machine) -> bool {
    !cpus.is_empty() && !machine.online().is_subset(cpus)
}

/// The node pool of release 0.1.0, which kept no records. It confines the BestEffort cgroup before it pins anything.
/// Others do that too, but put no pod of another class on those CPUs alone, or beside them.
pub(super) fn unrecorded_pool<'a>(states: &'a States, machine: &Machine) -> Option<&'a CpuSet> {
    let (_, best_effort) = states.iter().find(|(id, _)| *id == CgroupId::Qos(QosClass::BestEffort))?;
    let pool = Some(&best_effort.cpus).filter(|cpus| best_effort.record.is_none() && is_confining(cpus, machine))?;
    let pods = states.iter().filter(|(id, state)| id.pod_uid().is_some() && state.class != Some(QosClass::BestEffort));
    let mut sets = pods.map(|(_, state)| &state.cpus).filter(|cpus| is_confining(cpus, machine));
    sets.any(|cpus| cpus == pool || cpus.is_disjoint(pool)).then_some(pool)
}

/// The cgroups of pods and containers that something else has pinned.
pub(super) fn foreign<'a>(states: &'a States, machine: &Machine) -> Vec<&'a (CgroupId, CgroupState)> {
    if unrecorded_pool(states, machine).is_some() {
        return Vec::new();
    }
    let is_foreign = |state: &CgroupState| state.record.is_none() && is_confining(&state.cpus, machine);
    states.iter().filter(|(id, state)| id.pod_uid().is_some() && is_foreign(state)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn foreign_pods(pool: (&str, bool), pods: &[(&str, &str, bool)]) -> Vec<String> {
        let state = |cpus: &str, is_recorded: bool| CgroupState {
            cpus: cpus.parse().unwrap(),
            record: is_recorded.then(Box::default),
            ..CgroupState::default()
        };
        let pods = pods.iter().map(|&(uid, cpus, is_recorded)| (CgroupId::Pod(uid.into()), state(cpus, is_recorded)));
        let states = pods.chain([(CgroupId::Qos(QosClass::BestEffort), state(pool.0, pool.1))]).collect();
        let machine = numapod_topology::Description::synthetic("[numa(memory=16GiB)] core:8 pu:1").unwrap().machine;
        foreign(&states, &machine).iter().map(|(id, _)| id.pod_uid().unwrap().to_string()).collect()
    }

    #[test]
    fn beside_recorded_placements_a_pin_without_a_record_is_foreign() {
        assert_eq!(foreign_pods(("0-3", true), &[("db", "4-5", true), ("other", "6-7", false)]), ["other"]);
    }

    #[test]
    fn without_records_only_the_shape_of_the_last_release_is_numapods() {
        assert!(foreign_pods(("0-3", false), &[("db", "4-5", false)]).is_empty());
        assert_eq!(foreign_pods(("0-3", false), &[("other", "2-5", false)]), ["other"]);
    }
}
