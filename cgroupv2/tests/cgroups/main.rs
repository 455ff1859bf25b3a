//! The crate against cgroup trees of ordinary files, and a scripted systemd on a private bus.

#![cfg(test)]

mod host;
mod reading;
mod scripted_systemd;
mod systemd;
mod usage;
mod watching;
mod writing;
