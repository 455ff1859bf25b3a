//! Why a connection to the runtime ended.

use std::{io, path::PathBuf};

use crate::{call::CallError, frame::FrameError};

/// Whatever the cause, the cure is to connect again after a pause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The runtime is down, or NRI is turned off in it.
    #[error("cannot connect to the NRI socket {}: {cause}", socket.display())]
    Connect { socket: PathBuf, cause: io::Error },
    #[error("the runtime closed the NRI connection")]
    Closed,
    #[error("the runtime is shutting down")]
    Shutdown,
    #[error("the runtime refused the NRI plugin: {0:?}")]
    Refused(String),
    #[error("the NRI connection timed out waiting for {0}")]
    TimedOut(&'static str),
    #[error("the NRI handshake failed: {0}")]
    Handshake(#[from] CallError),
    #[error("the NRI connection is garbled: {0}")]
    Garbled(#[from] FrameError),
    #[error("the NRI connection failed: {0}")]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::Handshake(error.into())
    }
}
