//! What can go wrong, told apart by what the caller should do about it.

use std::{io, path::PathBuf};

use crate::Setting;

/// The tree could not be opened, read or watched. A cgroup that is gone is never an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not a cgroup v2 mount: numapod needs cgroup v2, and cannot run on cgroup v1", .0.display())]
    NotV2(PathBuf),
    /// Worth trying again: the kubelet creates it when it starts.
    #[error("there is no kubepods cgroup under {} yet: is the kubelet running, and is this the host's tree?", .0.display())]
    NoKubepods(PathBuf),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot understand {}: it holds {text:?}", path.display())]
    Malformed { path: PathBuf, text: String },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: impl Into<PathBuf>, cause: impl Into<io::Error>) -> Self {
        Self::Io { action, path: path.into(), cause: cause.into() }
    }
}

/// A write did not take effect.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the cgroup is gone")]
    Gone,
    #[error("{} does not exist: the kernel lacks it, or its controller is off", .0.display())]
    Unsupported(PathBuf),
    #[error("memory.max stays as it is: {limit} bytes is below the {usage} in use")]
    BelowUsage { limit: u64, usage: u64 },
    #[error("cannot write {text:?} to {}: {cause}", path.display())]
    Refused { path: PathBuf, text: String, cause: io::Error },
    #[error("{} holds \"{found}\" after a write of \"{wanted}\"", path.display())]
    NotReadBack { path: PathBuf, wanted: Box<Setting>, found: Box<Setting> },
    #[error("the kernel marks the cpuset partition invalid: {0}")]
    InvalidPartition(String),
    #[error(transparent)]
    Read(#[from] Error),
}

impl WriteError {
    /// Whether the kernel refused the write with this error number.
    pub(crate) fn is_refusal(&self, errno: nix::errno::Errno) -> bool {
        matches!(self, Self::Refused { cause, .. } if cause.raw_os_error() == Some(errno as i32))
    }
}
