//! Steering and watching, on a host that is a temporary folder.

mod steering;
mod watching;

use numapod_topology::CpuSet;

fn set(list: &str) -> CpuSet {
    list.parse().expect("a CPU list")
}
