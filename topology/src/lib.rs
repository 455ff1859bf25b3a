//! A plain, immutable model of a machine, and sets of its CPUs and NUMA nodes.
//!
//! hwloc describes the hardware once, at loading; nothing of it outlives that call. Every id is the
//! operating system's, and may be sparse.

mod description;
mod inventory;
mod kinds;
mod list;
mod machine;
mod set;
mod synthetic;
mod sysfs;
mod xml;

use std::io;
use std::path::PathBuf;

pub use description::Description;
pub use list::ParseSetError;
pub use machine::{Core, Machine, MemoryKind, NumaNode, Parts};
pub use set::{CpuId, CpuSet, ID_LIMIT, Id, IdSet, Ids, NodeId, NodeSet};
pub use sysfs::{FreeMemory, read_free_memory, read_hugepages, read_isolated, read_online};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a usable machine: {0}")]
    Invalid(String),
    #[error("line {line}: {cause}")]
    Xml { line: usize, cause: String },
    #[error("{0}; a machine is described like \"pack:2 [numa(memory=16GiB)] core:4 pu:2\"")]
    Synthetic(String),
    #[error("hwloc cannot describe the machine: {0}")]
    Hwloc(String),
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("{path} is not in the kernel's format")]
    Unexpected { path: PathBuf },
}
