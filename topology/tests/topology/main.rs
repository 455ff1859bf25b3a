#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod bad_input;
mod kinds;
#[cfg(static_hwloc)]
mod linking;
mod machine;
mod recorded_machines;
mod sets;
mod sysfs;

use numapod_topology::CpuSet;
use proptest::test_runner::{Config, RngSeed};

fn cpus(list: &str) -> CpuSet {
    list.parse().unwrap()
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
