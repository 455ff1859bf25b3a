//! The check for placements that no agent looks after.

use numapod_cgroupv2::{CgroupId, QosClass};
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

/// numapod confines the BestEffort cgroup before it pins anything, and the Burstable one to the same CPUs unless a
/// Burstable pod is pinned.
fn sign_of_numapod(states: &States, machine: &Machine) -> Option<String> {
    let confining = |cpus: &&CpuSet| !cpus.is_empty() && !machine.online().is_subset(cpus);
    let of_class = |class| states.iter().find(|(id, _)| *id == CgroupId::Qos(class)).map(|(_, state)| &state.cpus);
    let pool = of_class(QosClass::BestEffort).filter(confining)?;
    let mut pods = states.iter().filter(|(id, _)| matches!(id, CgroupId::Pod(_))).map(|(_, state)| &state.cpus);
    let is_numapods =
        of_class(QosClass::Burstable) == Some(pool) || pods.any(|cpus| confining(&cpus) && cpus.is_disjoint(pool));
    is_numapods.then(|| format!("BestEffort pods are kept on CPUs {pool}"))
}
