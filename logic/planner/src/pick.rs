//! Chooses among CPUs that a pod has already, or is about to get.

use numapod_topology::CpuSet;

use crate::geometry::Geometry;
use crate::search::{Query, Search, Want};

/// Up to `most` threads of `source` that share a core with `own`.
pub(crate) fn siblings(geometry: &Geometry, own: &CpuSet, source: &CpuSet, most: u32) -> CpuSet {
    if most == 0 {
        return CpuSet::new();
    }
    let mut taken = CpuSet::new();
    for &sibling in geometry.on_split_cores(own).flat_map(|cpu| geometry.core_of(cpu)) {
        if source.contains(sibling) && taken.count() < most {
            taken.insert(sibling);
        }
    }
    taken
}

/// As much of a want of at most one share as `source` can meet, beside `own` and near `pod`.
pub(crate) fn pick(geometry: &Geometry, source: &CpuSet, want: &Want, own: &CpuSet, pod: &CpuSet) -> CpuSet {
    if want.cpus == 0 || source.is_empty() {
        return CpuSet::new();
    }
    let (is_strict, eligible) = (!want.whole.is_empty(), want.eligible(&geometry.machine, source));
    if !is_strict && (want.singles == 0 || eligible == *source) && eligible.count() <= want.cpus {
        return eligible;
    }
    if is_strict && want.singles == 0 && eligible.count() == want.cpus && geometry.whole_cores(&eligible) == eligible {
        return eligible;
    }
    let first = siblings(geometry, own, &eligible, if is_strict { 0 } else { want.cpus });
    let (source, anchors) = (source - &first, geometry.domains_of(pod));
    let most =
        (want.cpus - first.count()).min(if is_strict { geometry.whole_cores(&source).count() } else { u32::MAX });
    let choice = (1..=most).rev().find_map(|cpus| {
        Search::new(geometry, Query { anchors: &anchors, ..Query::new(&source, &want.resized(cpus), own) }).run()
    });
    choice.map_or_else(|| first.clone(), |choice| &first | &choice.cpus)
}
