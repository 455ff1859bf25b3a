//! What the scripted kubelet and runtime remember.

use std::collections::BTreeMap;

use numapod_nri as nri;
use serde_json::Value;

use super::Cgroup;

/// What the kubelet and the runtime know of a pod.
pub(super) struct Admitted {
    pub cgroup: Cgroup,
    /// The spec as admitted, and as in force.
    pub spec: Value,
    pub applied: Value,
    pub observed_generation: Value,
    pub phase: &'static str,
    pub resize_condition: Option<Value>,
    /// Those that were ever started, by name.
    pub containers: BTreeMap<String, nri::Container>,
    pub sandbox: nri::Pod,
}

/// Another NRI plugin's change to a new container.
pub(super) type Adjustment = Box<dyn Fn(&mut nri::Container) + Send + Sync>;
