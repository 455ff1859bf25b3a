//! Stage 3. From the claims, a value for each file that numapod owns.
//!
//! A cpuset is set as high as possible: one write on a QoS cgroup confines all of its pods, and goes on doing so while
//! the agent is down. A file that numapod has changed and no longer needs gets the value that it had before.

mod desire;
mod kubelet;
mod placed;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use desire::{desire, has_partitions, partition_obstacle};
pub(crate) use values::{Desired, Quota, Source, Values};
