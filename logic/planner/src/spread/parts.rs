//! Divides a count into parts that differ by at most one core.
//!
//! All such parts lie between some *level* and that level plus a core, so a few levels are all there is to try.

use smallvec::SmallVec;

pub(crate) type Parts = SmallVec<[u32; 16]>;

/// How large one node's part may be.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub least: u32,
    pub most: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Split {
    pub total: u32,
    /// The threads of a core.
    pub width: u32,
    /// Each part is a multiple of this.
    pub unit: u32,
    /// A part on every node is worth splitting cores for.
    pub avoids_empty_parts: bool,
    /// There is enough for every node to have one.
    pub forbids_empty_parts: bool,
}

impl Split {
    /// The levels that these parts and `more` new ones could lie on, those that keep cores whole first.
    pub(crate) fn levels(self, bounds: &[Bounds], more: u32) -> Parts {
        let needed = |level: u32| {
            bounds.iter().map(|it| u64::from(it.least.max(level))).sum::<u64>() + u64::from(level) * u64::from(more)
        };
        let count = u32::try_from(bounds.len()).unwrap_or(u32::MAX).saturating_add(more);
        let ceiling = bounds.iter().map(|it| it.most).fold(self.total / count.max(1), u32::min);
        let floor = bounds.iter().map(|it| it.least).max().unwrap_or(0).saturating_sub(self.width);
        let floor = floor.max(u32::from(self.forbids_empty_parts));
        let levels = (floor..=ceiling).rev().filter(|&level| needed(level) <= self.total.into());
        let mut levels: Parts = levels.take(self.width as usize + 1).filter(|level| level % self.unit == 0).collect();
        if levels.len() > 1 {
            let top = levels[0];
            let is_whole = |level: u32| level.is_multiple_of(self.width) && level + self.width > top;
            levels.sort_by_key(|&level| (level == 0 && self.avoids_empty_parts, !is_whole(level)));
        }
        levels
    }

    /// What does not divide goes to the first parts, core by core.
    pub(crate) fn parts(self, bounds: &[Bounds]) -> Option<Parts> {
        self.levels(bounds, 0).into_iter().find_map(|level| self.parts_on(level, bounds))
    }

    fn parts_on(self, level: u32, bounds: &[Bounds]) -> Option<Parts> {
        let mut parts: Parts = bounds.iter().map(|it| it.least.max(level)).collect();
        let mut left = self.total - parts.iter().sum::<u32>();
        let (whole, top) = ((level + 1).next_multiple_of(self.width), level + self.width);
        // A core that is split already is completed before another is begun.
        for (ceiling, only_split) in [(whole, true), (whole, false), (top, false)] {
            for (part, bounds) in parts.iter_mut().zip(bounds) {
                if !only_split || !part.is_multiple_of(self.width) {
                    let added = ceiling.min(bounds.most).saturating_sub(*part).min(left);
                    *part += added;
                    left -= added;
                }
            }
        }
        (left == 0).then_some(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exists(bounds: &[Bounds], chosen: &[u32], split: Split) -> bool {
        let Some((first, rest)) = bounds.split_first() else { return is_valid(chosen, split) };
        (first.least..=first.most).any(|part| exists(rest, &[chosen, &[part]].concat(), split))
    }

    fn is_valid(parts: &[u32], Split { total, width, unit, forbids_empty_parts, .. }: Split) -> bool {
        parts.iter().sum::<u32>() == total
            && !(forbids_empty_parts && parts.contains(&0))
            && parts.iter().all(|part| part % unit == 0 && parts.iter().all(|other| part.abs_diff(*other) <= width))
    }

    #[test]
    fn parts_are_found_whenever_some_exist() {
        let (mut rng, mut found) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let width = [1, 2, 4][rng.usize(..3)];
            let unit = if rng.bool() { width } else { 1 };
            let bounds = Vec::from_iter((0..rng.u32(1..=4)).map(|_| {
                let least = rng.u32(..=4 / unit) * unit * u32::from(rng.bool());
                Bounds { least, most: least + rng.u32(..=6 / unit) * unit }
            }));
            let split = Split {
                total: rng.u32(..16 / unit) * unit,
                width,
                unit,
                avoids_empty_parts: rng.bool(),
                forbids_empty_parts: rng.u8(..4) == 0,
            };
            let parts = split.parts(&bounds);
            assert_eq!(parts.is_some(), exists(&bounds, &[], split));
            if let Some(parts) = parts {
                assert!(is_valid(&parts, split), "{parts:?}");
                assert!(parts.iter().zip(&bounds).all(|(part, it)| (it.least..=it.most).contains(part)));
                found += 1;
            }
        }
        assert!(found > 500, "{found}");
    }
}
