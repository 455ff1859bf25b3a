//! The only memory from one cycle to the next, beside the claims: grace periods, retries, contested files, and what
//! each pod has been sent. It is plain data. `diff` and `report` each take it and return the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupId, File, Setting};
use numapod_podspec::PlacedCondition;

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// Only the cgroups that differ from their desired values, or lately did.
    pub cgroups: BTreeMap<CgroupId, CgroupHistory>,
    /// Since when each pod has been able to run on another's CPUs.
    pub intruding: BTreeMap<Arc<str>, Timestamp>,
    /// When each pod's generation was last asked for.
    pub spec_asked: BTreeMap<Arc<str>, Timestamp>,
    /// Those that are yet to be announced.
    pub repairs: Vec<Repair>,
    pub repair_counts: BTreeMap<File, u64>,
    pub short_resizes: u64,
    /// Only the pods that there was something to say about.
    pub pods: BTreeMap<Arc<str>, PodHistory>,
    /// The agent has tried to take its own pod off the exclusive CPUs.
    pub has_left_exclusive_cpus: bool,
}

impl History {
    /// Takes out what is known of these cgroups, for a cycle over only them.
    pub(crate) fn take_of<'a>(&mut self, ids: impl Iterator<Item = &'a CgroupId>) -> Self {
        Self { cgroups: ids.filter_map(|id| self.cgroups.remove_entry(id)).collect(), ..Self::default() }
    }

    pub(crate) fn put_back(&mut self, part: Self) {
        self.cgroups.extend(part.cgroups);
        self.repairs.extend(part.repairs);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CgroupHistory {
    pub differences: Vec<Difference>,
    pub contests: Vec<Contest>,
    /// Since when an effective set has been other than its file says.
    pub overridden: Vec<(File, Timestamp)>,
}

/// A file that does not hold its desired value.
#[derive(Clone, Debug)]
pub(crate) struct Difference {
    pub desired: Setting,
    pub since: Timestamp,
    pub found: Setting,
    pub found_since: Timestamp,
    /// Another writer changed it. Otherwise the desired value is new, and its write is no repair.
    pub is_drift: bool,
    /// systemd set it back, as it does at each reload.
    pub is_reset: bool,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: String,
    pub at: Timestamp,
    pub count: u32,
}

/// A run of repairs of one file.
#[derive(Clone, Debug)]
pub(crate) struct Contest {
    pub repaired_to: Setting,
    pub repairs: u32,
    pub last: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) struct Repair {
    pub cgroup: CgroupId,
    pub before: Setting,
    pub after: Setting,
    /// How long the next one waits, if the file is contested.
    pub backoff: Option<SignedDuration>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodHistory {
    /// The last condition that was sent, or its removal.
    pub sent: Option<(Option<PlacedCondition>, Timestamp)>,
    pub had_cpus: bool,
    pub claims_asked: Option<Timestamp>,
    pub is_short: bool,
    pub roles: Option<Roles>,
    pub warnings: Vec<String>,
    pub shrinks: Vec<Shrink>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Roles {
    pub exclusive: Vec<String>,
    pub has_pool: bool,
    pub spills_memory: bool,
}

/// A memory limit that is admitted but not in force.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Shrink {
    pub cgroup: CgroupId,
    pub limit_bytes: u64,
    pub since: Timestamp,
    pub probed: Option<Timestamp>,
    pub reclaims: u32,
    /// The usage that stands in its way, and why numapod cannot help.
    pub blocked: Option<(u64, String)>,
}
