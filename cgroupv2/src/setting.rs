//! The cgroup files that numapod audits and writes, and a value for each.

use std::fmt;

use numapod_topology::{CpuSet, NodeSet};

use crate::values::DEFAULT_PERIOD_US;

/// The CFS bandwidth limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CpuMax {
    /// `None` is no limit.
    pub quota_us: Option<u64>,
    pub period_us: u64,
}

impl Default for CpuMax {
    fn default() -> Self {
        Self { quota_us: None, period_us: DEFAULT_PERIOD_US }
    }
}

impl fmt::Display for CpuMax {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", Limit(self.quota_us), self.period_us)
    }
}

/// A value for one file. It displays as that file's text. An empty set or `None` means "not set".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    Cpus(CpuSet),
    Mems(NodeSet),
    CpuMax(CpuMax),
    CpuWeight(u64),
    MemoryMax(Option<u64>),
    /// Page size and limit, both in bytes.
    HugetlbMax(u64, Option<u64>),
    ExclusiveCpus(CpuSet),
    /// Whether the cgroup is the root of a cpuset partition.
    Partition(bool),
}

impl Setting {
    pub fn file(&self) -> File {
        match self {
            Self::Cpus(_) => File::Cpus,
            Self::Mems(_) => File::Mems,
            Self::CpuMax(_) => File::CpuMax,
            Self::CpuWeight(_) => File::CpuWeight,
            Self::MemoryMax(_) => File::MemoryMax,
            Self::HugetlbMax(page_bytes, _) => File::HugetlbMax(*page_bytes),
            Self::ExclusiveCpus(_) => File::ExclusiveCpus,
            Self::Partition(_) => File::Partition,
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpus(cpus) | Self::ExclusiveCpus(cpus) => cpus.fmt(f),
            Self::Mems(nodes) => nodes.fmt(f),
            Self::CpuMax(max) => max.fmt(f),
            Self::CpuWeight(weight) => weight.fmt(f),
            Self::MemoryMax(bytes) | Self::HugetlbMax(_, bytes) => Limit(*bytes).fmt(f),
            Self::Partition(is_root) => f.write_str(if *is_root { "root" } else { "member" }),
        }
    }
}

/// A file that takes a [`Setting`]. It displays as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum File {
    Cpus,
    Mems,
    CpuMax,
    CpuWeight,
    MemoryMax,
    /// By page size in bytes.
    HugetlbMax(u64),
    ExclusiveCpus,
    Partition,
}

/// The units in the names of hugetlb files. The kernel uses the largest that fits.
const PAGE_UNITS: [(&str, u64); 3] = [("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)];

impl File {
    /// The file of this name, if it is one that takes a setting.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        if let Some(size) = name.strip_prefix("hugetlb.").and_then(|rest| rest.strip_suffix(".max")) {
            let (count, unit) =
                PAGE_UNITS.iter().find_map(|(suffix, unit)| Some((size.strip_suffix(suffix)?, unit)))?;
            return count.parse::<u64>().ok()?.checked_mul(*unit).map(Self::HugetlbMax);
        }
        [Self::Cpus, Self::Mems, Self::CpuMax, Self::CpuWeight, Self::MemoryMax, Self::ExclusiveCpus, Self::Partition]
            .into_iter()
            .find(|file| file.name() == name)
    }

    pub(crate) fn name(self) -> std::borrow::Cow<'static, str> {
        match self {
            Self::Cpus => "cpuset.cpus".into(),
            Self::Mems => "cpuset.mems".into(),
            Self::CpuMax => "cpu.max".into(),
            Self::CpuWeight => "cpu.weight".into(),
            Self::MemoryMax => "memory.max".into(),
            Self::HugetlbMax(bytes) => {
                let (suffix, unit) = PAGE_UNITS.into_iter().find(|(_, unit)| bytes >= *unit).unwrap_or(PAGE_UNITS[2]);
                format!("hugetlb.{}{suffix}.max", bytes / unit).into()
            }
            Self::ExclusiveCpus => "cpuset.cpus.exclusive".into(),
            Self::Partition => "cpuset.cpus.partition".into(),
        }
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name())
    }
}

struct Limit(Option<u64>);

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(limit) => limit.fmt(f),
            None => f.write_str("max"),
        }
    }
}
