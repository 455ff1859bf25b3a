//! Checks of the CPUs: what is kept back from pods, and who else hands them out.

use numapod_config::Config;
use numapod_node::{FindingKind, Isolation};
use numapod_planner::reserved_cpus;
use numapod_topology::{CpuSet, Machine};

use super::cgroups::States;
use super::check::Check;
use super::pins;
use crate::findings::Finding;
use crate::output::counted;

pub(super) fn check_machine(machine: &Machine) -> Check {
    let (nodes, cores) = (counted(machine.nodes().len(), "NUMA node"), counted(machine.cores().len(), "core"));
    Check::ok("topology", format!("{nodes}, {cores}, {}", counted(machine.online().len(), "CPU")))
}

/// `in_force` is what a running agent reserves.
pub(super) fn check_reserved(config: &Config, machine: &Machine, in_force: Option<CpuSet>) -> Check {
    const NAME: &str = "reserved-cpus";
    let (reserved, remark) = match config.reserved().or(in_force) {
        Some(reserved) => (reserved, ""),
        None => (reserved_cpus(machine, None, 1, None), " (more if the kubelet keeps back over one CPU)"),
    };
    let detail = format!("the reserved set is \"{reserved}\"{remark}");
    let offline = &reserved - machine.online();
    if !offline.is_empty() {
        return Check::warn(NAME, format!("{detail}, of which {offline} not online"), "correct reservedCpus");
    }
    let cores = || machine.cores().iter().map(|core| &core.cpus);
    if !cores().any(|core| core.is_subset(&reserved)) {
        let whole: CpuSet = cores().filter(|core| !core.is_disjoint(&reserved)).collect();
        return Check::warn(
            NAME,
            format!("{detail}: less than a whole core, so a pinned pod can share a core with the host's daemons"),
            format!("set reservedCpus: \"{whole}\", and have the kubelet keep back {}", counted(whole.len(), "CPU")),
        );
    }
    if config.isolation == Isolation::Partition && reserved.len() < 2 {
        return Check::warn(NAME, format!("{detail}; partitions need two"), "name two CPUs or more in reservedCpus");
    }
    Check::ok(NAME, detail)
}

pub(super) fn check_other_placers(is_static: bool, findings: &[Finding], states: &States, machine: &Machine) -> Check {
    const NAME: &str = "other-placers";
    const REMOVE: &str = "stop the other NRI plugin or node agent that sets cpusets, or use mode: audit";
    if is_static {
        return Check::warn(
            NAME,
            "the kubelet's static policy places CPUs, so numapod only audits them, and pinned pods cannot be resized",
            "for numapod to place: drain the node, set cpuManagerPolicy: none, and delete the kubelet's cpu_manager_state",
        );
    }
    if let Some(fight) = findings.iter().find(|finding| finding.kind.is(FindingKind::Contested)) {
        return Check::warn(
            NAME,
            format!("another writer keeps undoing repairs of {} in {}", fight.file, fight.owner),
            REMOVE,
        );
    }
    let pinned = pins::foreign(states, machine);
    match pinned.first() {
        Some((id, state)) => {
            let count = counted(pinned.len(), "cgroup");
            Check::warn(NAME, format!("something else pins {count}, such as {id} to {}", state.cpus), REMOVE)
        }
        None => Check::ok(NAME, "no sign of another CPU placer"),
    }
}
