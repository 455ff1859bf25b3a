//! The check for placements that no agent looks after.

use numapod_cgroupv2::{CgroupId, CgroupState};
use numapod_config::Paths;
use numapod_topology::Machine;

use super::cgroups::States;
use super::check::Check;
use super::pins::unrecorded_pool;

const NAME: &str = "leftovers";

/// For a node on which no agent answers.
pub(super) fn check(states: &States, machine: &Machine, paths: &Paths) -> Check {
    let record = paths.steering_record();
    let steered = record.exists().then(|| format!("it has steered the masks in {}", record.display()));
    match sign_of_numapod(states, machine).into_iter().chain(steered).reduce(|first, second| first + ", and " + &second)
    {
        Some(sign) => Check::fail(
            NAME,
            format!("no agent answers, but numapod's placements are in force: {sign}"),
            "start the agent, or undo them by running `numapod release` here as root",
        ),
        None => Check::ok(NAME, "no placement is left without an agent"),
    }
}

fn sign_of_numapod(states: &States, machine: &Machine) -> Option<String> {
    // The cgroup of a pod that has ended keeps its record until it is removed.
    let is_live = |id: &CgroupId, state: &CgroupState| state.populated || id.pod_uid().is_none();
    if let Some((id, _)) = states.iter().find(|(id, state)| state.record.is_some() && is_live(id, state)) {
        return Some(format!("it has changed {id}"));
    }
    unrecorded_pool(states, machine).map(|pool| format!("BestEffort pods are kept on CPUs {pool}"))
}
