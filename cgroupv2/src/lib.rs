//! Finds, reads, writes and watches the kubelet's cgroups, under either cgroup driver, with containerd or CRI-O.
//!
//! [`CgroupId`], [`CgroupState`], [`Setting`] and [`values`] are plain data and arithmetic. [`Tree`] reads and
//! writes, and [`Watcher`] says what to read again. Neither decides what a cgroup should hold. Cgroups come and
//! go at any moment, so one that is gone is an answer, never a fault.

mod error;
mod folder;
mod id;
mod names;
mod parse;
mod reader;
mod record;
mod root;
mod setting;
mod state;
mod tree;
mod unit_files;
mod usage;
pub mod values;
mod watcher;
mod writer;

pub use error::{Error, WriteError};
pub use id::{CgroupId, QosClass};
pub use names::Driver;
pub use record::{Record, Shrink};
pub use setting::{CpuMax, File, Hugetlb, PartitionType, Setting};
pub use state::{CgroupState, Partition};
pub use tree::Tree;
pub use unit_files::UnitFiles;
pub use usage::{MemoryUse, Meter, Stats};
pub use watcher::{Change, Watcher};
