//! What the kernel says of one cgroup, as plain data.

use numapod_topology::{CpuSet, NodeSet};

use crate::{CpuMax, File, Hugetlb, PartitionType, QosClass, Record, Setting, values};

/// A cgroup's part in cpuset partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Partition {
    #[default]
    Member,
    Root,
    /// A root without load balancing.
    Isolated,
    /// Asked to be a root, but the kernel refuses, for this reason.
    Invalid(String),
    /// There is no `cpuset.cpus.exclusive`, which came with Linux 6.7.
    Unsupported,
}

impl Partition {
    /// Whether the kernel keeps its CPUs from every other cgroup.
    pub fn is_in_force(&self) -> bool {
        matches!(self, Self::Root | Self::Isolated)
    }

    /// An invalid one counts as a plain root.
    pub fn asked_for(&self) -> PartitionType {
        match self {
            Self::Member | Self::Unsupported => PartitionType::Member,
            Self::Root | Self::Invalid(_) => PartitionType::Root,
            Self::Isolated => PartitionType::Isolated,
        }
    }

    /// Whether it was asked to be a root, whatever came of that.
    pub fn is_asked_for(&self) -> bool {
        self.asked_for().is_root()
    }
}

/// The audited files of one cgroup. The default is a fresh cgroup, and a file that does not exist reads as in one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CgroupState {
    /// The QoS cgroup that this one lies under: `None` for Guaranteed pods, the root and the QoS cgroups themselves.
    pub class: Option<QosClass>,
    /// Whether any process runs in or under it.
    pub populated: bool,
    /// Empty when not set.
    pub cpus: CpuSet,
    pub cpus_effective: CpuSet,
    /// Empty when not set.
    pub mems: NodeSet,
    pub mems_effective: NodeSet,
    pub cpu_max: CpuMax,
    pub cpu_weight: u64,
    pub memory_max: Option<u64>,
    pub oom_group: bool,
    /// `None` on a kernel that does not count swap.
    pub swap_max: Option<Option<u64>>,
    /// The limit in bytes, for each that has a file, in their order.
    pub hugetlb_max: Vec<(Hugetlb, Option<u64>)>,
    pub cpus_exclusive: CpuSet,
    pub partition: Partition,
    pub record: Option<Box<Record>>,
}

impl Default for CgroupState {
    fn default() -> Self {
        Self {
            class: None,
            populated: false,
            cpus: CpuSet::new(),
            cpus_effective: CpuSet::new(),
            mems: NodeSet::new(),
            mems_effective: NodeSet::new(),
            cpu_max: CpuMax::default(),
            cpu_weight: values::DEFAULT_WEIGHT,
            memory_max: None,
            oom_group: false,
            swap_max: None,
            hugetlb_max: Vec::new(),
            cpus_exclusive: CpuSet::new(),
            partition: Partition::Member,
            record: None,
        }
    }
}

impl CgroupState {
    /// What the file was last set to. An invalid partition was set to be a root.
    pub fn get(&self, file: File) -> Setting {
        match file {
            File::Cpus => Setting::Cpus(self.cpus.clone()),
            File::Mems => Setting::Mems(self.mems.clone()),
            File::CpuMax => Setting::CpuMax(self.cpu_max),
            File::CpuWeight => Setting::CpuWeight(self.cpu_weight),
            File::MemoryMax => Setting::MemoryMax(self.memory_max),
            File::OomGroup => Setting::OomGroup(self.oom_group),
            File::SwapMax => Setting::SwapMax(self.swap_max.flatten()),
            File::HugetlbMax(hugetlb) => Setting::HugetlbMax(hugetlb, self.hugetlb_limit(hugetlb)),
            File::ExclusiveCpus => Setting::ExclusiveCpus(self.cpus_exclusive.clone()),
            File::Partition => Setting::Partition(self.partition.asked_for()),
            File::Record => Setting::Record(self.record.clone()),
        }
    }

    /// Records a setting. The effective sets depend on other cgroups, and are left alone.
    pub fn set(&mut self, setting: Setting) {
        match setting {
            Setting::Cpus(cpus) => self.cpus = cpus,
            Setting::Mems(nodes) => self.mems = nodes,
            Setting::CpuMax(max) => self.cpu_max = max,
            Setting::CpuWeight(weight) => self.cpu_weight = weight,
            Setting::MemoryMax(bytes) => self.memory_max = bytes,
            Setting::OomGroup(is_on) => self.oom_group = is_on,
            Setting::SwapMax(bytes) => self.swap_max = Some(bytes),
            Setting::HugetlbMax(hugetlb, bytes) => {
                match self.hugetlb_max.binary_search_by_key(&hugetlb, |(other, _)| *other) {
                    Ok(index) => self.hugetlb_max[index].1 = bytes,
                    Err(index) => self.hugetlb_max.insert(index, (hugetlb, bytes)),
                }
            }
            Setting::Record(record) => self.record = record,
            Setting::ExclusiveCpus(cpus) => self.cpus_exclusive = cpus,
            Setting::Partition(PartitionType::Member) => self.partition = Partition::Member,
            Setting::Partition(PartitionType::Root) => self.partition = Partition::Root,
            Setting::Partition(PartitionType::Isolated) => self.partition = Partition::Isolated,
        }
    }

    /// Whether the setting is in force, allowing for the rounding of systemd and the kernel.
    pub fn holds(&self, setting: &Setting) -> bool {
        match setting {
            Setting::Cpus(cpus) => self.cpus == *cpus,
            Setting::Mems(nodes) => self.mems == *nodes,
            // Without a quota the period means nothing, and systemd resets it.
            Setting::CpuMax(CpuMax { quota_us: None, .. }) => self.cpu_max.quota_us.is_none(),
            Setting::CpuMax(CpuMax { quota_us, period_us }) => {
                self.cpu_max.period_us == *period_us
                    && values::quota_matches(*quota_us, self.cpu_max.quota_us, *period_us)
            }
            Setting::CpuWeight(weight) => self.cpu_weight == *weight,
            Setting::MemoryMax(bytes) => values::memory_matches(*bytes, self.memory_max),
            Setting::OomGroup(is_on) => self.oom_group == *is_on,
            Setting::SwapMax(bytes) => values::memory_matches(*bytes, self.swap_max.flatten()),
            Setting::HugetlbMax(hugetlb, bytes) => {
                values::limit_matches(*bytes, self.hugetlb_limit(*hugetlb), hugetlb.page_bytes)
            }
            Setting::Record(record) => self.record == *record,
            Setting::ExclusiveCpus(cpus) => self.cpus_exclusive == *cpus,
            Setting::Partition(asked) => {
                self.partition.asked_for() == *asked && self.partition.is_in_force() == asked.is_root()
            }
        }
    }

    fn hugetlb_limit(&self, hugetlb: Hugetlb) -> Option<u64> {
        self.hugetlb_max.iter().find(|(other, _)| *other == hugetlb).and_then(|(_, limit)| *limit)
    }

    /// Folds in the sub-cgroup in which crun runs the container, giving what its processes are held to.
    pub(crate) fn merge_inner(&mut self, inner: Self) {
        // A child's set counts only as far as it lies within its parent's, and not at all when that leaves nothing.
        if self.cpus.is_empty() {
            self.cpus = inner.cpus;
        } else if !self.cpus.is_disjoint(&inner.cpus) {
            self.cpus &= &inner.cpus;
        }
        if self.mems.is_empty() {
            self.mems = inner.mems;
        } else if !self.mems.is_disjoint(&inner.mems) {
            self.mems &= &inner.mems;
        }
        if !inner.cpus_effective.is_empty() {
            self.cpus_effective = inner.cpus_effective;
        }
        if !inner.mems_effective.is_empty() {
            self.mems_effective = inner.mems_effective;
        }
        if is_tighter(inner.cpu_max, self.cpu_max) {
            self.cpu_max = inner.cpu_max;
        }
        // Only the outer weight competes with other containers, but crun may have set just the inner one.
        if self.cpu_weight == values::DEFAULT_WEIGHT {
            self.cpu_weight = inner.cpu_weight;
        }
        self.memory_max = lower_limit(self.memory_max, inner.memory_max);
        self.swap_max = self.swap_max.map(|outer| lower_limit(outer, inner.swap_max.flatten())).or(inner.swap_max);
        // The inner limit is met first, and the kernel looks no higher than the cgroup whose limit that is.
        self.oom_group = inner.oom_group;
        for (hugetlb, limit) in inner.hugetlb_max {
            self.set(Setting::HugetlbMax(hugetlb, lower_limit(self.hugetlb_limit(hugetlb), limit)));
        }
    }
}

fn lower_limit(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}

fn is_tighter(a: CpuMax, b: CpuMax) -> bool {
    match (a.quota_us, b.quota_us) {
        (None, _) => false,
        (Some(_), None) => true,
        (Some(of_a), Some(of_b)) => {
            u128::from(of_a) * u128::from(b.period_us) < u128::from(of_b) * u128::from(a.period_us)
        }
    }
}
