//! Watches CPUs for a while, and names what ran on them besides their container. It only reads.

mod observe;
mod sources;
mod threads;

pub use observe::{Observation, Roots, Watch};
pub use sources::{Kind, Source, Unit, sources};
