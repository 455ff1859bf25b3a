//! The kinds of memory, each of which is counted on its own.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Page {
    Ordinary,
    /// Hugepages of this many bytes each.
    Huge(u64),
}
