//! Benchmarks.

pub mod binary;
pub mod machines;
pub mod samples;
