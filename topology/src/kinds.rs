//! Ranks kinds of core by speed.
//!
//! hwloc lists a kind for every distinct frequency or capacity. Equal cores differ in both, because firmware lets the
//! best of a chip boost higher. Those are one kind here.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::{CpuId, CpuSet};

/// Boost clocks of equal cores lie up to a tenth apart. Efficiency cores are a fifth slower, or more.
const BOOST_PERCENT: u64 = 15;
/// Firmware may measure the base clock, and so gives slightly different ones.
const BASE_PERCENT: u64 = 5;

/// One of hwloc's `cpukind` elements.
#[derive(Default)]
pub(crate) struct CpuKind {
    cpus: CpuSet,
    efficiency: Option<u64>,
    core_type: Option<u64>,
    capacity: Option<u32>,
    base_mhz: Option<u32>,
    max_mhz: Option<u32>,
}

/// Greater is faster.
type Measure = fn(&CpuKind) -> Option<u64>;

/// The most telling first, each with the gap in percent that still counts as equal.
const MEASURES: [(Measure, u64); 5] = [
    // On Linux the efficiency is only the capacity's rank, which hides how small the gap is.
    (|kind| kind.efficiency.filter(|_| kind.capacity.is_none()), 0),
    (|kind| kind.core_type, 0),
    (CpuKind::capacity_without_boost, BOOST_PERCENT),
    (|kind| kind.base_mhz.map(u64::from), BASE_PERCENT),
    (|kind| kind.max_mhz.filter(|_| kind.base_mhz.is_none()).map(u64::from), BOOST_PERCENT),
];

impl CpuKind {
    pub(crate) fn new(cpus: CpuSet, efficiency: Option<i64>) -> Self {
        Self { cpus, efficiency: efficiency.and_then(|rank| rank.try_into().ok()), ..Self::default() }
    }

    /// Takes in one of the kind's `info` elements.
    pub(crate) fn note(&mut self, name: &str, value: &str) {
        let number = value.parse().ok().filter(|number| *number > 0);
        match (name, value) {
            ("CoreType", "IntelCore" | "AMDPerformance") => self.core_type = Some(2),
            ("CoreType", "IntelAtom" | "AMDEfficiency") => self.core_type = Some(1),
            ("CoreType", "IntelLowPower" | "AMDLowPower") => self.core_type = Some(0),
            ("LinuxCapacity", _) => self.capacity = number,
            ("FrequencyBaseMHz", _) => self.base_mhz = number,
            ("FrequencyMaxMHz", _) => self.max_mhz = number,
            _ => {}
        }
    }

    /// The kernel gives the capacity at the top frequency.
    fn capacity_without_boost(&self) -> Option<u64> {
        let (base, max) = self.base_mhz.zip(self.max_mhz).unwrap_or((1, 1));
        Some(u64::from(self.capacity?) * u64::from(base) / u64::from(max))
    }
}

/// The rank of each online CPU that is in a kind: 0 for the fastest.
pub(crate) fn rank(kinds: &[CpuKind], online: &CpuSet) -> BTreeMap<CpuId, u32> {
    let mut groups = vec![Vec::from_iter(kinds.iter().filter(|kind| !kind.cpus.is_disjoint(online)))];
    for (measure, percent) in MEASURES {
        let is_close = |faster: &&CpuKind, slower: &&CpuKind| match (measure(faster), measure(slower)) {
            (Some(faster), Some(slower)) => faster - slower <= faster.saturating_mul(percent) / 100,
            (faster, slower) => faster == slower,
        };
        groups.iter_mut().for_each(|group| group.sort_by_key(|kind| Reverse(measure(kind))));
        groups = groups.iter().flat_map(|group| group.chunk_by(is_close)).map(<[_]>::to_vec).collect();
    }
    let mut ranks = BTreeMap::new();
    for (group, rank) in groups.iter().zip(0..) {
        ranks.extend(group.iter().flat_map(|kind| &kind.cpus).map(|cpu| (cpu, rank)));
    }
    ranks
}
