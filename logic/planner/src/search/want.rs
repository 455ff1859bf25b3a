//! Counting without naming CPUs: what a search wants, what a region has, and whether the one fits the other.

use std::ops::AddAssign;

use numapod_topology::{CpuSet, Machine};
use smallvec::{SmallVec, smallvec};

/// Bounds the backtracking in [`deal`], which a machine with one core width never needs.
const DEAL_STEPS: usize = 4096;

pub(crate) type Counts = SmallVec<[u32; 4]>;

/// The available CPUs of some region. Those that only one-CPU containers can use are counted apart.
#[derive(Clone, Debug)]
pub(crate) struct Stock {
    pub cpus: u32,
    /// How many of them are in cores that are available whole.
    pub whole_cpus: u32,
    /// Those cores, by position in the machine's widths.
    pub cores: Counts,
    /// The most available threads in any other core.
    pub largest_part: u32,
}

impl Stock {
    pub(crate) fn empty(widths: &[u32]) -> Self {
        // Filling a vector of unknown length is a call to memset, which is slow for so few.
        let cores =
            if widths.len() <= 4 { Counts::from_buf_and_len([0; 4], widths.len()) } else { smallvec![0; widths.len()] };
        Self { cpus: 0, whole_cpus: 0, cores, largest_part: 0 }
    }
}

impl AddAssign<&Self> for Stock {
    fn add_assign(&mut self, other: &Self) {
        self.cpus += other.cpus;
        self.whole_cpus += other.whole_cpus;
        self.cores.iter_mut().zip(&other.cores).for_each(|(ours, theirs)| *ours += theirs);
        self.largest_part = self.largest_part.max(other.largest_part);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Want {
    pub cpus: u32,
    /// Shares of `cpus` that must each be made of whole cores.
    pub whole: Counts,
    /// How many of `cpus` are for one-CPU containers, and so may be isolated. Each is in `whole` if any share is.
    pub singles: u32,
    /// All of `cpus` must be isolated, and then `singles` is zero.
    pub is_isolated: bool,
}

impl Want {
    pub(crate) fn any(cpus: u32) -> Self {
        Self { cpus, ..Self::default() }
    }

    pub(crate) fn whole(cpus: u32) -> Self {
        Self { cpus, whole: smallvec![cpus], ..Self::default() }
    }

    /// The same rules for another count, as one share.
    pub(crate) fn resized(&self, cpus: u32) -> Self {
        let want = if self.whole.is_empty() { Self::any(cpus) } else { Self::whole(cpus) };
        Self { singles: self.singles.min(cpus), is_isolated: self.is_isolated, ..want }
    }

    /// The part of `cpus` that can serve more than the singles.
    pub(crate) fn eligible(&self, machine: &Machine, cpus: &CpuSet) -> CpuSet {
        if self.is_isolated { cpus & machine.isolated() } else { cpus - machine.isolated() }
    }

    pub(crate) fn whole_cpus(&self) -> u32 {
        self.whole.iter().fold(0, |sum, &share| sum.saturating_add(share))
    }

    /// What is left to find once the one-CPU containers have taken what they can of this many isolated CPUs.
    pub(crate) fn after_isolated(&self, isolated: u32) -> Self {
        let used = isolated.min(self.singles);
        let mut whole = if self.whole.is_empty() { Counts::new() } else { Counts::from_slice(&self.whole) };
        for _ in 0..used {
            if let Some(position) = whole.iter().position(|&share| share == 1) {
                whole.remove(position);
            }
        }
        Self { cpus: self.cpus - used, whole, singles: 0, is_isolated: self.is_isolated }
    }

    pub(crate) fn fits(&self, stock: &Stock, widths: &[u32]) -> bool {
        self.cpus <= stock.cpus
            && self.whole_cpus() <= stock.whole_cpus
            && match widths {
                [width] => self.whole.iter().all(|share| share % width == 0),
                _ => deal(&self.whole, stock, widths).is_some(),
            }
    }

    /// The same want, insisting on as many whole cores as `stock` can give. `None` if it does not fit at all.
    pub(crate) fn most_whole(&self, stock: &Stock, widths: &[u32]) -> Option<Self> {
        if !self.fits(stock, widths) {
            return None;
        }
        let mut want = self.after_isolated(0);
        for extra in (1..=self.cpus.min(stock.whole_cpus) - self.whole_cpus()).rev() {
            want.whole.push(extra);
            if want.fits(stock, widths) {
                break;
            }
            want.whole.pop();
        }
        Some(want)
    }
}

/// Makes up each share exactly from whole cores, widest first. Returns one row of `widths.len()` core counts per share.
pub(crate) fn deal(shares: &[u32], stock: &Stock, widths: &[u32]) -> Option<Counts> {
    let cells = shares.len() * widths.len();
    let left = Counts::from_slice(&stock.cores);
    let mut dealer = Dealer { shares, widths, left, rows: smallvec![0; cells], steps: DEAL_STEPS + cells };
    dealer.fill(0, 0, shares.first().copied().unwrap_or(0)).then_some(dealer.rows)
}

struct Dealer<'a> {
    shares: &'a [u32],
    widths: &'a [u32],
    left: Counts,
    rows: Counts,
    steps: usize,
}

impl Dealer<'_> {
    fn fill(&mut self, share: usize, class: usize, lacking: u32) -> bool {
        if share == self.shares.len() {
            return true;
        }
        if lacking == 0 {
            return self.fill(share + 1, 0, self.shares.get(share + 1).copied().unwrap_or(0));
        }
        if class == self.widths.len() || self.steps == 0 {
            return false;
        }
        self.steps -= 1;
        let width = self.widths[class];
        let narrower: u32 = self.widths.iter().zip(&self.left).skip(class + 1).map(|(width, left)| width * left).sum();
        let fewest = lacking.saturating_sub(narrower).div_ceil(width);
        for cores in (fewest..=self.left[class].min(lacking / width)).rev() {
            self.left[class] -= cores;
            if self.fill(share, class + 1, lacking - cores * width) {
                self.rows[share * self.widths.len() + class] = cores;
                return true;
            }
            self.left[class] += cores;
        }
        false
    }
}
