//! What numapod notes on each cgroup that it changes, in the extended attribute `user.numapod.v1`.
//!
//! The record holds what the files cannot show, and dies with the cgroup. It is written before the change that it
//! describes. A privileged container can write its own, so one that is not well formed counts as none.

use jiff::Timestamp;
use numapod_topology::{CpuSet, NodeSet};
use serde::{Deserialize, Serialize};

pub(crate) const ATTRIBUTE: &str = "user.numapod.v1";
const MAX_CPUS_VALUES: usize = 16;
/// Far above the lists that numapod writes.
const MAX_SETS: usize = 64;

/// Stored as JSON, without the fields that have their default. Later releases may add fields, which are passed over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// numapod's values of `cpuset.cpus` that the file holds, or that systemd may still bring back. Any other value
    /// is another writer's. Empty if numapod has not changed the file.
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Vec<CpuSet>,
    /// What `cpuset.cpus` would hold without numapod.
    #[serde(skip_serializing_if = "is_default")]
    pub cpus_before: CpuSet,
    /// Whether numapod changed `cpuset.mems`.
    #[serde(skip_serializing_if = "is_default")]
    pub mems: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub mems_before: NodeSet,
    /// Whether numapod lifted the quota in `cpu.max`.
    #[serde(skip_serializing_if = "is_default")]
    pub quota: bool,
    /// The quota that it last lifted, put back or found right. It stands in for a size that cannot be learned.
    #[serde(skip_serializing_if = "is_default")]
    pub quota_before_us: Option<u64>,
    /// What numapod added to `cpuset.cpus.exclusive`.
    #[serde(skip_serializing_if = "is_default")]
    pub exclusive: CpuSet,
    /// Whether numapod made it a partition.
    #[serde(skip_serializing_if = "is_default")]
    pub partition: bool,
    /// Whether numapod may have set properties of its systemd unit.
    #[serde(skip_serializing_if = "is_default")]
    pub unit: bool,
    /// A pod's exclusive CPUs as one set, or a container's in the order in which it got them.
    #[serde(skip_serializing_if = "is_default")]
    pub given: Vec<CpuSet>,
    /// On a container that has exclusive CPUs: its name.
    #[serde(skip_serializing_if = "is_default")]
    pub container: Option<String>,
    /// On a pod: the cgroup of one of its containers has been found.
    #[serde(skip_serializing_if = "is_default")]
    pub found_container: bool,
    /// On a container of a `required` pod: it ran before it was pinned.
    #[serde(skip_serializing_if = "is_default")]
    pub started_unpinned: bool,
    /// On a container: a shrink that is in its grace period.
    #[serde(skip_serializing_if = "is_default")]
    pub shrink: Option<Shrink>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shrink {
    /// Those that the container keeps.
    pub cpus: CpuSet,
    pub deadline: Timestamp,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Record {
    /// Notes a value of `cpuset.cpus`. While systemd cannot be reached the list would grow without end, so it keeps
    /// the oldest values, which are systemd's, and the newest.
    pub fn add_cpus(&mut self, cpus: CpuSet) {
        if !self.cpus.contains(&cpus) {
            if self.cpus.len() >= MAX_CPUS_VALUES {
                self.cpus.remove(MAX_CPUS_VALUES / 2);
            }
            self.cpus.push(cpus);
        }
    }

    pub(crate) fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok().filter(|record: &Self| record.cpus.len().max(record.given.len()) <= MAX_SETS)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_short_and_reads_back() {
        let set = |list: &str| list.parse::<CpuSet>().unwrap();
        let record =
            Record { cpus: vec![set("2-5")], quota: true, given: vec![set("4-5"), set("2-3")], ..Record::default() };
        assert_eq!(record.to_json(), r#"{"cpus":["2-5"],"quota":true,"given":["4-5","2-3"]}"#);
        assert_eq!(Record::parse(record.to_json().as_bytes()), Some(record));
    }

    #[test]
    fn a_field_of_a_later_release_is_passed_over() {
        assert_eq!(Record::parse(br#"{"mems":true,"deadline":7}"#), Some(Record { mems: true, ..Record::default() }));
    }

    #[test]
    fn a_record_that_is_not_well_formed_counts_as_none() {
        let long = format!(r#"{{"cpus":[{}"0"]}}"#, r#""0","#.repeat(MAX_SETS));
        for json in ["", "7", r#"{"cpus":["0-99999999"]}"#, r#"{"quota":"yes"}"#, &"[".repeat(60_000), &long] {
            assert_eq!(Record::parse(json.as_bytes()), None, "{json:.40}");
        }
    }
}
