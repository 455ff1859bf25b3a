//! Sets runtime properties of the kubelet's units, so that systemd keeps a value instead of undoing it.
//!
//! `bus` makes the calls, `properties` turns settings into their arguments, and `unit` makes a change that leaves every
//! other file of the cgroup as it was.

mod bus;
mod private_socket;
mod properties;
mod unit;

pub use bus::{Bus, Error};
pub use unit::set_unit;
