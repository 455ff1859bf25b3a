//! A policy's queries, the client that asks them, and their answers.

mod client;
mod freshness;
pub(crate) mod promql;
pub(crate) mod readings;
mod syntax;
#[cfg(test)]
mod tests;

pub(crate) use self::client::Prometheus;
pub use self::client::{Error, PrometheusOptions};
