//! Finds, reads, writes and watches pod cgroups.
