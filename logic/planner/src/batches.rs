//! The order in which a container got its CPUs, so that a shrink can give back the newest.
//!
//! Most programs that pin their threads do so once, to the CPUs that they start on.

use numapod_topology::CpuSet;

use crate::placement::Found;

pub(crate) const MAX_BATCHES: usize = 32;

/// `cpus` in disjoint batches, oldest first: as recorded, then what else the container was found on, then the rest.
pub(crate) fn batches(found: &Found, container: &str, cpus: &CpuSet) -> Vec<CpuSet> {
    let seen = found.exclusive.get(container);
    // A stopped container shows no CPUs, but its pod does.
    let bounds = seen.unwrap_or(&found.cpus);
    let recorded = found.given.get(container).into_iter().flatten().map(|batch| batch & bounds);

    let (mut batches, mut rest) = (Vec::new(), cpus.clone());
    for batch in recorded.chain(seen.cloned()).chain([cpus.clone()]) {
        let batch = &batch & &rest;
        if batch.is_empty() {
            continue;
        }
        rest -= &batch;
        if batches.len() == MAX_BATCHES {
            // The first batch matters most, and the latest are the likeliest to be given back.
            let third = batches.remove(2);
            batches[1] |= &third;
        }
        batches.push(batch);
    }
    batches
}
