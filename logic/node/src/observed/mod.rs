//! Stage 1. Events become [`Observed`]: pods, containers, cgroup files, records, and what systemd has acknowledged.

mod apply;
mod cgroup;
mod container;
mod conversion;
mod devices;
mod infer;
mod kubelet;
mod pod;
mod probes;
mod resizes;
mod runtime_size;
mod spec;
mod state;
#[cfg(test)]
mod tests;
mod tree;
mod unit;

pub(crate) use apply::observe;
pub(crate) use cgroup::{Activity, Cgroup, Happening, holds_cpus, holds_mems, is_offline, is_unset, or_unset};
pub(crate) use container::Container;
pub(crate) use conversion::{has_quota_for, quota_for};
pub(crate) use devices::count as count_devices;
pub(crate) use infer::shown_pool;
pub(crate) use pod::Pod;
pub(crate) use probes::probes;
pub(crate) use spec::Spec;
pub(crate) use state::{News, Observed};
pub(crate) use tree::{PodEntry, Tree};
