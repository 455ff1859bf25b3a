//! Stage 2. Each pod's demand goes to the planner's driver, which returns who has which CPUs.
//!
//! A CPU goes back to the node only when its pod is over, or neither the kernel nor systemd can put the pod on it. So
//! whatever the allocator calls free is safe to give to anybody, at once.

mod adopt;
mod allocate;
mod demand;
mod devices;
mod grace;
#[cfg(test)]
mod grace_tests;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use allocate::allocate;
pub(crate) use demand::awaits_assignment;
pub(crate) use state::{Claims, Placer};
