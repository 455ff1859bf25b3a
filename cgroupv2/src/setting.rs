//! The cgroup files that numapod audits and writes, and a value for each.

use std::fmt;

use numapod_topology::{CpuSet, NodeSet};

use crate::{
    record::{ATTRIBUTE, Record},
    values::DEFAULT_PERIOD_US,
};

/// The CFS bandwidth limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CpuMax {
    /// `None` is no limit.
    pub quota_us: Option<u64>,
    pub period_us: u64,
}

impl CpuMax {
    /// Whether this many CPUs can run without a pause and stay within it.
    pub fn covers(self, cpus: u32) -> bool {
        self.quota_us.is_none_or(|quota_us| u64::from(cpus).saturating_mul(self.period_us) <= quota_us)
    }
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

/// What `cpuset.cpus.partition` can be asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PartitionType {
    #[default]
    Member,
    Root,
    /// A root without load balancing.
    Isolated,
}

impl PartitionType {
    pub fn is_root(self) -> bool {
        self != Self::Member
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
    /// Whether an OOM kill ends every process of the cgroup.
    OomGroup(bool),
    SwapMax(Option<u64>),
    HugetlbMax(Hugetlb, Option<u64>),
    ExclusiveCpus(CpuSet),
    Partition(PartitionType),
    /// No file, but written like one.
    Record(Option<Box<Record>>),
}

impl Setting {
    pub fn file(&self) -> File {
        match self {
            Self::Cpus(_) => File::Cpus,
            Self::Mems(_) => File::Mems,
            Self::CpuMax(_) => File::CpuMax,
            Self::CpuWeight(_) => File::CpuWeight,
            Self::MemoryMax(_) => File::MemoryMax,
            Self::OomGroup(_) => File::OomGroup,
            Self::SwapMax(_) => File::SwapMax,
            Self::HugetlbMax(hugetlb, _) => File::HugetlbMax(*hugetlb),
            Self::ExclusiveCpus(_) => File::ExclusiveCpus,
            Self::Partition(_) => File::Partition,
            Self::Record(_) => File::Record,
        }
    }

    pub fn makes_partition(&self) -> bool {
        matches!(self, Self::Partition(asked) if asked.is_root())
    }

    pub fn lifts_quota(&self) -> bool {
        matches!(self, Self::CpuMax(CpuMax { quota_us: None, .. }))
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpus(cpus) | Self::ExclusiveCpus(cpus) => cpus.fmt(f),
            Self::Mems(nodes) => nodes.fmt(f),
            Self::CpuMax(max) => max.fmt(f),
            Self::CpuWeight(weight) => weight.fmt(f),
            Self::MemoryMax(bytes) | Self::SwapMax(bytes) | Self::HugetlbMax(_, bytes) => Limit(*bytes).fmt(f),
            Self::OomGroup(is_on) => u8::from(*is_on).fmt(f),
            Self::Record(record) => f.write_str(&record.as_deref().map(Record::to_json).unwrap_or_default()),
            Self::Partition(PartitionType::Member) => f.write_str("member"),
            Self::Partition(PartitionType::Root) => f.write_str("root"),
            Self::Partition(PartitionType::Isolated) => f.write_str("isolated"),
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
    OomGroup,
    SwapMax,
    HugetlbMax(Hugetlb),
    ExclusiveCpus,
    Partition,
    Record,
}

/// Which of the hugetlb limits. Each page size has one on the pages in use, and one on those that are reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hugetlb {
    pub page_bytes: u64,
    pub is_reserved: bool,
}

/// The units in the names of hugetlb files. The kernel uses the largest that fits.
const PAGE_UNITS: [(&str, u64); 3] = [("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)];

impl File {
    /// Those that every machine has. The hugetlb files depend on its page sizes.
    pub const FIXED: [Self; 9] = [
        Self::Cpus,
        Self::Mems,
        Self::CpuMax,
        Self::CpuWeight,
        Self::MemoryMax,
        Self::OomGroup,
        Self::SwapMax,
        Self::ExclusiveCpus,
        Self::Partition,
    ];

    /// The file of this name, if it is one that takes a setting.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        if let Some(rest) = name.strip_prefix("hugetlb.").and_then(|rest| rest.strip_suffix(".max")) {
            let (size, is_reserved) = rest.strip_suffix(".rsvd").map_or((rest, false), |size| (size, true));
            let (count, unit) =
                PAGE_UNITS.iter().find_map(|(suffix, unit)| Some((size.strip_suffix(suffix)?, unit)))?;
            let page_bytes = count.parse::<u64>().ok()?.checked_mul(*unit)?;
            return Some(Self::HugetlbMax(Hugetlb { page_bytes, is_reserved }));
        }
        Self::FIXED.into_iter().find(|file| file.name() == name)
    }

    pub fn name(self) -> std::borrow::Cow<'static, str> {
        match self {
            Self::Cpus => "cpuset.cpus".into(),
            Self::Mems => "cpuset.mems".into(),
            Self::CpuMax => "cpu.max".into(),
            Self::CpuWeight => "cpu.weight".into(),
            Self::MemoryMax => "memory.max".into(),
            Self::OomGroup => "memory.oom.group".into(),
            Self::SwapMax => "memory.swap.max".into(),
            Self::HugetlbMax(Hugetlb { page_bytes: bytes, is_reserved }) => {
                let (suffix, unit) = PAGE_UNITS.into_iter().find(|(_, unit)| bytes >= *unit).unwrap_or(PAGE_UNITS[2]);
                format!("hugetlb.{}{suffix}{}.max", bytes / unit, if is_reserved { ".rsvd" } else { "" }).into()
            }
            Self::ExclusiveCpus => "cpuset.cpus.exclusive".into(),
            Self::Partition => "cpuset.cpus.partition".into(),
            Self::Record => ATTRIBUTE.into(),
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
