//! A running sum of interrupts for each holder of CPUs. The kernel counts by CPU, and CPUs change hands.

use std::collections::{BTreeMap, HashMap};

use numapod_topology::CpuSet;

use crate::counts::InterruptCounts;

#[derive(Debug)]
pub struct InterruptTotals<Holder> {
    last: InterruptCounts,
    holders: BTreeMap<Holder, (CpuSet, u64)>,
}

impl<Holder> Default for InterruptTotals<Holder> {
    fn default() -> Self {
        Self { last: InterruptCounts::default(), holders: BTreeMap::new() }
    }
}

impl<Holder: Ord> InterruptTotals<Holder> {
    /// Adds what has fired since the last call to those who held the CPUs then. A new holder starts at zero.
    pub fn advance(&mut self, counts: InterruptCounts, holders: BTreeMap<Holder, CpuSet>) {
        let mut by_cpu = HashMap::<_, u64>::new();
        counts.since(&self.last).for_each(|firings| *by_cpu.entry(firings.cpu).or_default() += firings.count);
        let advanced = holders.into_iter().map(|(holder, cpus)| {
            let sum = |(held, total): &(CpuSet, u64)| total + held.iter().filter_map(|it| by_cpu.get(&it)).sum::<u64>();
            let total = self.holders.get(&holder).map_or(0, sum);
            (holder, (cpus, total))
        });
        (self.holders, self.last) = (advanced.collect(), counts);
    }

    pub fn get(&self, holder: &Holder) -> Option<u64> {
        self.holders.get(holder).map(|(_, total)| *total)
    }
}
