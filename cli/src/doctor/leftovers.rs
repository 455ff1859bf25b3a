//! The check for placements that no agent looks after.

use numapod_cgroupv2::{CgroupId, CgroupState, QosClass};
use numapod_topology::{CpuSet, Machine};

use super::cgroups::States;
use super::check::Check;

const NAME: &str = "leftovers";

/// For a node on which no agent answers.
pub(super) fn check(states: &States, machine: &Machine) -> Check {
    match sign_of_numapod(states, machine) {
        Some(sign) => Check::fail(
            NAME,
            format!("no agent answers, but numapod's placements are in force: {sign}"),
            "start the agent, or undo them by running `numapod release` here as root",
        ),
        None => Check::ok(NAME, "no placement is left without an agent"),
    }
}

/// Release 0.1.0 kept no records. It confines the BestEffort cgroup before it pins anything. Others do that too, but put
/// no pod of another class on those CPUs alone, or beside them.
fn sign_of_numapod(states: &States, machine: &Machine) -> Option<String> {
    // The cgroup of a pod that has ended keeps its record until it is removed.
    let is_live = |id: &CgroupId, state: &CgroupState| state.populated || id.pod_uid().is_none();
    if let Some((id, _)) = states.iter().find(|(id, state)| state.record.is_some() && is_live(id, state)) {
        return Some(format!("it has changed {id}"));
    }
    let confining = |cpus: &&CpuSet| !cpus.is_empty() && !machine.online().is_subset(cpus);
    let of_class = |class| states.iter().find(|(id, _)| *id == CgroupId::Qos(class)).map(|(_, state)| &state.cpus);
    let pool = of_class(QosClass::BestEffort).filter(confining)?;
    let pods = states.iter().filter(|(id, state)| id.pod_uid().is_some() && state.class != Some(QosClass::BestEffort));
    let mut sets = pods.map(|(_, state)| &state.cpus).filter(confining);
    let is_numapods = sets.any(|cpus| cpus == pool || cpus.is_disjoint(pool));
    is_numapods.then(|| format!("BestEffort pods are kept on CPUs {pool}"))
}
