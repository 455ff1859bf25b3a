//! The ports of the controller and the scheduler.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use numapod_service::http;
use tokio::net::TcpListener;

/// Needs a Tokio runtime.
pub(crate) fn on(address: SocketAddr) -> Result<TcpListener> {
    http::bind(address).and_then(TcpListener::from_std).with_context(|| format!("cannot listen on {address}"))
}
