//! The crate against cgroup trees of ordinary files.

#![cfg(test)]

mod host;
mod reading;
mod usage;
mod watching;
mod writing;
