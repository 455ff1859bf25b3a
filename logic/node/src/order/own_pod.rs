//! The one write that does not wait for the list of pods.
//!
//! While a Burstable pod is placed, a new Burstable pod can run on its CPUs until the agent confines it. That is
//! the agent's own pod too, whose start is its busiest time.

use numapod_cgroupv2::{Record, Setting};

use crate::cpusets::Cpusets;
use crate::effect::{Action, Write};
use crate::observed::{Tree, shown_pool};

pub(crate) fn leave_exclusive_cpus(tree: &Tree, own_pod: &str) -> Option<Write> {
    let own = tree.pods.iter().find(|entry| &**entry.uid == own_pod)?.own();
    let (cgroup, pool) = (tree.cgroup(own), shown_pool(tree.observed)?);
    if cgroup.confined_to(tree.online()).is_some() || Cpusets::new(tree).effective(own).is_subset(pool) {
        return None;
    }
    let record = Record { cpus: vec![Default::default(), pool.clone()], ..cgroup.blank_record() };
    let action = Action::File(Setting::Cpus(pool.clone()));
    Some(Write { cgroup: cgroup.id.clone(), record: Some(Box::new(record)), action })
}
