//! Sets of CPUs and of NUMA nodes.
//!
//! A set is a bit mask with no trailing zero word, so equal sets have equal words. It holds only ids
//! below [`ID_LIMIT`], which bounds its size whatever the input.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};
use smallvec::{Array, SmallVec};

/// Ids lie below this: the largest `NR_CPUS` that Linux can be built with.
pub const ID_LIMIT: u32 = 8192;

/// An id that the operating system gives out. It is never a position in a list.
pub trait Id: Copy + From<u32> + Into<u32> {
    /// The words that a set holds without allocating.
    type Inline: Array<Item = u64>;
}

macro_rules! os_id {
    ($(#[$doc:meta])* $name:ident, $inline_words:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl Id for $name {
            type Inline = [u64; $inline_words];
        }

        impl From<u32> for $name {
            fn from(id: u32) -> Self {
                Self(id)
            }
        }

        impl From<$name> for u32 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

os_id!(
    /// A logical CPU: one hardware thread.
    CpuId,
    8
);
os_id!(
    /// A NUMA node.
    NodeId,
    2
);

pub type CpuSet = IdSet<CpuId>;
pub type NodeSet = IdSet<NodeId>;

/// A set of ids. Sets are ordered like their ascending lists of ids.
pub struct IdSet<I: Id> {
    words: SmallVec<I::Inline>,
    id: PhantomData<I>,
}

fn word_and_bit(id: u32) -> (usize, u64) {
    ((id / u64::BITS) as usize, 1 << (id % u64::BITS))
}

impl<I: Id> IdSet<I> {
    pub fn new() -> Self {
        Self { words: SmallVec::new(), id: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// [`len`](Self::len), in the type that CPU counts have.
    pub fn count(&self) -> u32 {
        self.words.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn contains(&self, id: I) -> bool {
        let (index, bit) = word_and_bit(id.into());
        self.words.get(index).is_some_and(|word| word & bit != 0)
    }

    /// Returns whether the set changed. An id past [`ID_LIMIT`] exists on no machine, and is left out.
    pub fn insert(&mut self, id: I) -> bool {
        if id.into() >= ID_LIMIT || self.contains(id) {
            return false;
        }
        let (index, bit) = word_and_bit(id.into());
        self.widen(index + 1);
        self.words[index] |= bit;
        true
    }

    /// Adds `first..=last` a word at a time, so that parsing a list costs little however wide its ranges are.
    pub(crate) fn insert_range(&mut self, first: u32, last: u32) {
        let ((first_word, first_bit), (last_word, last_bit)) = (word_and_bit(first), word_and_bit(last));
        self.widen(last_word + 1);
        for index in first_word..=last_word {
            let from_first = if index == first_word { !(first_bit - 1) } else { u64::MAX };
            let up_to_last = if index == last_word { last_bit | (last_bit - 1) } else { u64::MAX };
            self.words[index] |= from_first & up_to_last;
        }
    }

    /// Returns whether the set changed.
    pub fn remove(&mut self, id: I) -> bool {
        if !self.contains(id) {
            return false;
        }
        let (index, bit) = word_and_bit(id.into());
        self.words[index] &= !bit;
        self.trim();
        true
    }

    /// The ids, lowest first.
    pub fn iter(&self) -> Ids<'_, I> {
        let (word, rest) = self.words.split_first().unwrap_or((&0, &[]));
        Ids { word: *word, base: 0, rest, id: PhantomData }
    }

    /// The first and the last id of each run, found a word at a time, as a large node's sets are mostly long runs.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = (u32, u32)> {
        let mut carry = 0;
        let mut edges = self.words.iter().chain(&[0]).zip(0..).flat_map(move |(&word, index)| {
            let shifted = word << 1 | std::mem::replace(&mut carry, word >> (u64::BITS - 1));
            Ids::<I> { word: word ^ shifted, base: index * u64::BITS, rest: &[], id: PhantomData }.map(Into::into)
        });
        std::iter::from_fn(move || Some((edges.next()?, edges.next()? - 1)))
    }

    pub fn first(&self) -> Option<I> {
        self.iter().next()
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.words.len() <= other.words.len() && self.word_pairs(other).all(|(ours, theirs)| ours & !theirs == 0)
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.word_pairs(other).all(|(ours, theirs)| ours & theirs == 0)
    }

    pub fn intersection_len(&self, other: &Self) -> usize {
        self.word_pairs(other).map(|(ours, theirs)| (ours & theirs).count_ones() as usize).sum()
    }

    /// The mask as systemd takes it: id `n` is bit `n % 8` of byte `n / 8`. No trailing zero byte.
    pub fn to_le_bytes(&self) -> Vec<u8> {
        let mut bytes: Vec<u8> = self.words.iter().flat_map(|word| word.to_le_bytes()).collect();
        bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
        bytes
    }

    fn word_pairs(&self, other: &Self) -> impl Iterator<Item = (u64, u64)> {
        self.words.iter().copied().zip(other.words.iter().copied())
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        for (ours, theirs) in self.words.iter_mut().zip(other.words.iter()) {
            *ours = operation(*ours, *theirs);
        }
        self.trim();
    }

    fn widen(&mut self, words: usize) {
        if self.words.len() < words {
            self.words.resize(words, 0);
        }
    }

    fn trim(&mut self) {
        while self.words.last() == Some(&0) {
            self.words.pop();
        }
    }
}

/// The ids of a set, lowest first.
#[derive(Clone)]
pub struct Ids<'a, I> {
    word: u64,
    base: u32,
    rest: &'a [u64],
    id: PhantomData<I>,
}

impl<I: Id> Iterator for Ids<'_, I> {
    type Item = I;

    fn next(&mut self) -> Option<I> {
        while self.word == 0 {
            self.word = *self.rest.split_off_first()?;
            self.base += u64::BITS;
        }
        let id = self.base + self.word.trailing_zeros();
        self.word &= self.word - 1;
        Some(id.into())
    }
}

impl<'a, I: Id> IntoIterator for &'a IdSet<I> {
    type Item = I;
    type IntoIter = Ids<'a, I>;

    fn into_iter(self) -> Ids<'a, I> {
        self.iter()
    }
}

impl<I: Id> Extend<I> for IdSet<I> {
    fn extend<T: IntoIterator<Item = I>>(&mut self, ids: T) {
        for id in ids {
            self.insert(id);
        }
    }
}

impl<I: Id> FromIterator<I> for IdSet<I> {
    fn from_iter<T: IntoIterator<Item = I>>(ids: T) -> Self {
        let mut set = Self::new();
        set.extend(ids);
        set
    }
}

/// Collects sets into their union.
impl<'a, I: Id> FromIterator<&'a Self> for IdSet<I> {
    fn from_iter<T: IntoIterator<Item = &'a Self>>(sets: T) -> Self {
        let mut union = Self::new();
        sets.into_iter().for_each(|set| union |= set);
        union
    }
}

impl<I: Id> BitOrAssign<&Self> for IdSet<I> {
    fn bitor_assign(&mut self, other: &Self) {
        self.widen(other.words.len());
        self.combine(other, |ours, theirs| ours | theirs);
    }
}

impl<I: Id> BitAndAssign<&Self> for IdSet<I> {
    fn bitand_assign(&mut self, other: &Self) {
        self.words.truncate(other.words.len());
        self.combine(other, |ours, theirs| ours & theirs);
    }
}

impl<I: Id> SubAssign<&Self> for IdSet<I> {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, |ours, theirs| ours & !theirs);
    }
}

macro_rules! operator {
    ($operator:ident, $method:ident, $assign:ident) => {
        impl<I: Id> $operator for &IdSet<I> {
            type Output = IdSet<I>;

            fn $method(self, other: Self) -> IdSet<I> {
                let mut result = self.clone();
                result.$assign(other);
                result
            }
        }
    };
}

operator!(BitOr, bitor, bitor_assign);
operator!(BitAnd, bitand, bitand_assign);
operator!(Sub, sub, sub_assign);

// Deriving these would ask the same of `I::Inline`.

impl<I: Id> Default for IdSet<I> {
    fn default() -> Self {
        Self::new()
    }
}

impl<I: Id> Clone for IdSet<I> {
    fn clone(&self) -> Self {
        Self { words: SmallVec::from_slice(&self.words), id: PhantomData }
    }
}

impl<I: Id> PartialEq for IdSet<I> {
    fn eq(&self, other: &Self) -> bool {
        self.words == other.words
    }
}

impl<I: Id> Eq for IdSet<I> {}

impl<I: Id> Hash for IdSet<I> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.words.hash(state);
    }
}

impl<I: Id> Ord for IdSet<I> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.iter().map(Into::<u32>::into).cmp(other.iter().map(Into::into))
    }
}

impl<I: Id> PartialOrd for IdSet<I> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
