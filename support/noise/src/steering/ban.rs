//! Decides which CPUs irqbalance is to leave alone. Its command replaces the ban, so the administrator's is added.

use numapod_topology::{CpuId, CpuSet};

use super::goal::{Goal, Steer};
use super::irqbalance::Setup;
use crate::record::{Ban, MAX_VALUES};

/// Up to 1.9.4, irqbalance silently cuts a command at 500 bytes.
const MAX_LIST_BYTES: usize = 480;

pub(super) struct BanPlan {
    /// The administrator's own ban.
    pub original: CpuSet,
    /// `None` if irqbalance holds just that.
    pub record: Option<Ban>,
    /// With the exclusive CPUs, the ban would leave irqbalance none.
    pub is_impossible: bool,
}

/// `is_sent` tells that the recorded ban is known to have reached irqbalance. Until then an earlier one may yet show.
pub(super) fn plan(setup: &Setup, recorded: Option<&Ban>, is_sent: bool, goal: &Goal) -> BanPlan {
    let shown = &setup.banned_cpus;
    let recorded = recorded.filter(|ban| ban.instance == setup.instance);
    let ours = recorded.filter(|ban| ban.wanted == *shown || ban.earlier.contains(shown));
    // Another's ban stays whole, even if it has the exclusive CPUs only because irqbalance-ui copied them.
    let original = ours.map_or(shown, |ban| &ban.original).clone();
    let is_wanted = goal.clears(Steer::Interrupts, &(&goal.exclusive - &original));
    let wanted = is_wanted.then(|| shortened(&original | &goal.exclusive));
    let is_impossible = wanted.as_ref().is_some_and(|wanted| goal.housekeeping.is_subset(wanted));
    let wanted = wanted.filter(|_| !is_impossible).unwrap_or_else(|| original.clone());

    let mut earlier = Vec::new();
    if wanted != *shown || ours.is_some_and(|ban| ban.wanted != wanted || !is_sent) {
        let values = ours.into_iter().flat_map(|ban| [&ban.wanted].into_iter().chain(&ban.earlier));
        for value in [shown].into_iter().chain(values) {
            if *value != wanted && !earlier.contains(value) && earlier.len() < MAX_VALUES {
                earlier.push(value.clone());
            }
        }
    }
    let is_needed = wanted != original || !earlier.is_empty();
    let record =
        is_needed.then(|| Ban { instance: setup.instance.clone(), original: original.clone(), wanted, earlier });
    BanPlan { original, record, is_impossible }
}

/// Closes the smallest gaps until the list fits in a command.
fn shortened(mut cpus: CpuSet) -> CpuSet {
    let neighbours = cpus.iter().zip(cpus.iter().skip(1));
    let mut gaps = Vec::from_iter(neighbours.map(|(low, high)| low.0 + 1..high.0).filter(|gap| !gap.is_empty()));
    // The lowest CPUs are the reserved ones, so their gaps close last.
    gaps.sort_by_key(|gap| (std::cmp::Reverse(gap.len()), gap.start));
    while cpus.to_string().len() > MAX_LIST_BYTES
        && let Some(gap) = gaps.pop()
    {
        cpus.extend(gap.map(CpuId));
    }
    cpus
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_ban_grows_until_it_fits_a_command() {
        let scattered: CpuSet = (1..384).step_by(2).map(CpuId).collect();
        let ban = shortened(scattered.clone());
        assert!(scattered.is_subset(&ban) && ban.to_string().len() <= MAX_LIST_BYTES, "{ban}");
        assert!(ban.len() < 384 - 100 && !ban.contains(CpuId(2)), "{ban}");
    }
}
