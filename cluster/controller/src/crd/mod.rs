//! The `PodResizePolicy` resource as it is on the wire.
//!
//! Whatever the schema admits must deserialize, or one policy would hide the whole list. So quantities, durations
//! and the selector stay text here, and `policy` reads them. Doc comments become the text of `kubectl explain`.

mod size;
mod spec;
mod status;
#[cfg(test)]
mod tests;

pub(crate) use self::size::Size;
pub(crate) use self::spec::*;
pub(crate) use self::status::*;

/// The pod annotation whose every new value resumes a paused pod. Keys under `numapod.io/` itself are the agent's.
pub(crate) const RESUME_ANNOTATION: &str = "resize.numapod.io/resume";
