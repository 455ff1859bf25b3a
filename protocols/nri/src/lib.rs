//! The plugin side of NRI, the protocol by which containerd and CRI-O let a plugin act on each container.
//!
//! This is a hook and no more: [`serve`] tells a [`Plugin`] what is happening, and holds the runtime until it has
//! acted. No reply changes a container's resources, because the runtime would store such a change and apply it again
//! later, stale. The layers beneath, `frame` and `call`, do no I/O and are exported only so that they can be fuzzed.

mod adjustment;
#[doc(hidden)]
pub mod call;
mod connection;
mod error;
#[doc(hidden)]
pub mod frame;
mod model;
mod resources;
#[cfg(feature = "scripted")]
pub mod scripted;
mod session;
mod wire;

pub use adjustment::{Adjustment, Mount, Variable};
pub use error::Error;
pub use model::{CPUS_VARIABLE, Container, Event, EventKind, Pod, Resources};
pub use session::{Plugin, serve};
