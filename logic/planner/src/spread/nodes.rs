//! Finds the fewest domains that can hold equal parts, and of those the nearest together.

use std::cmp::Reverse;

use super::parts::{Bounds, Split};
use crate::devices::stranded_cpus;
use crate::geometry::{Domains, Geometry};
use crate::search::{Cover, Dimension, Query};

/// `bounds` is by domain. Those that have a part already stay. Of `query`, only the anchors, the memory and the
/// devices count.
pub(crate) fn fewest(geometry: &Geometry, split: Split, bounds: &[Bounds], query: Query) -> Option<Domains> {
    let with_room = (0..bounds.len()).filter(|&domain| bounds[domain].most > 0);
    let (base, mut others): (Domains, Domains) = with_room.partition(|&domain| bounds[domain].least > 0);
    others.sort_by_key(|&domain| Reverse(bounds[domain].most));
    let own = Vec::from_iter(base.iter().map(|&domain| bounds[domain]));
    let lacking = split.total.checked_sub(own.iter().map(|it| it.least).sum())?;

    let on_level = |more: usize, level: u32| {
        let supply = |domain: usize| u64::from(bounds[domain].most.min(level + split.width));
        let need = u64::from(split.total).saturating_sub(base.iter().map(|&domain| supply(domain)).sum());
        let candidates = &others[..others.partition_point(|&domain| bounds[domain].most >= level)];
        if candidates.get(..more)?.iter().map(|&domain| supply(domain)).sum::<u64>() < need {
            return None;
        } else if more == 0 {
            return Some(base.clone());
        }
        let mut dimensions = vec![Dimension { need, supply: (0..bounds.len()).map(supply).collect() }];
        dimensions.extend(query.memory.iter().map(|it| Dimension { need: it.bytes, supply: it.room.to_vec() }));
        if dimensions.iter().any(|it| it.total(candidates) < it.need || it.fewest(candidates) > more) {
            return None;
        }
        let pull = |domain| geometry.pull(domain, query.anchors) + geometry.distance_to_all(domain, &base);
        let (pull, candidates) = (Vec::from_iter((0..bounds.len()).map(pull)), Domains::from_slice(candidates));
        let sets = Cover { geometry, dimensions: &dimensions, candidates, pull: &pull, accepts: &|_| true }.solve();
        let sets = sets.into_iter().filter(|set| set.len() == more).map(|mut set| {
            set.extend_from_slice(&base);
            set.sort_unstable();
            let left = set.iter().map(|&domain| bounds[domain].most).sum::<u32>() - split.total;
            (stranded_cpus(query.device_cpus, &set, lacking, left), left, set)
        });
        sets.min().map(|(.., set)| set)
    };
    (0..=lacking)
        .take(others.len() + 1)
        .find_map(|more| split.levels(&own, more).into_iter().find_map(|level| on_level(more as usize, level)))
}
