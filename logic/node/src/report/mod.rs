//! Stage 6. Says what the other stages found: to each pod in its condition and events, to the runtime whether a
//! container may start, and to everyone else in a snapshot. It also helps a memory shrink that cache blocks.

mod admission;
mod assigned;
mod condition;
mod devices;
mod effects;
mod progress;
mod reclaim;
mod summary;
#[cfg(test)]
mod tests;
mod warnings;

pub(crate) use admission::admission;
pub(crate) use assigned::assigned;
pub(crate) use effects::effects;
pub(crate) use progress::{Outcome, Progress, outcome, progress};
pub(crate) use summary::snapshot;
