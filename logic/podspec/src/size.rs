//! Requests and limits as numbers. Sums saturate, so absurd amounts stay absurd and never wrap.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::quantity;

/// systemd rounds a quota up to whole percents.
const QUOTA_STEP_MILLIS: u64 = 10;
/// The kernel rounds a memory limit down to whole pages.
const LARGEST_PAGE_BYTES: u64 = 64 << 10;

/// The two resources that can be resized. CPU is counted in millicores and memory in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    /// The key in a Kubernetes resource list.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub fn parse(self, text: &str) -> Result<u64, quantity::Error> {
        match self {
            Self::Cpu => quantity::parse_millis(text),
            Self::Memory => quantity::parse_bytes(text),
        }
    }

    /// Whether a cgroup that was given the limit `exact` may show `read`.
    pub(crate) fn limit_reads_back_as(self, exact: u64, read: u64) -> bool {
        match self {
            Self::Cpu => read.checked_sub(exact).is_some_and(|gained| gained < QUOTA_STEP_MILLIS),
            Self::Memory => exact.checked_sub(read).is_some_and(|lost| lost < LARGEST_PAGE_BYTES),
        }
    }

    /// The exact amount as a quantity.
    pub fn format(self, amount: u64) -> String {
        match self {
            Self::Cpu => quantity::format_millis(amount),
            Self::Memory => quantity::format_bytes(amount),
        }
    }
}

/// An amount of each [`Resource`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
}

impl Resources {
    pub fn from_fn(mut amount: impl FnMut(Resource) -> u64) -> Self {
        Self { cpu_millis: amount(Resource::Cpu), memory_bytes: amount(Resource::Memory) }
    }

    pub fn get(self, resource: Resource) -> u64 {
        match resource {
            Resource::Cpu => self.cpu_millis,
            Resource::Memory => self.memory_bytes,
        }
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    #[must_use]
    pub fn saturating_add(self, other: Self) -> Self {
        Self::from_fn(|resource| self.get(resource).saturating_add(other.get(resource)))
    }

    #[must_use]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self::from_fn(|resource| self.get(resource).saturating_sub(other.get(resource)))
    }

    /// The larger amount of each resource.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self::from_fn(|resource| self.get(resource).max(other.get(resource)))
    }
}

/// One `resources` block: a container's, or the pod's own.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Size {
    /// Millicores.
    pub cpu_request: Option<u64>,
    pub cpu_limit: Option<u64>,
    /// Bytes.
    pub memory_request: Option<u64>,
    pub memory_limit: Option<u64>,
    /// Bytes by page size. Their request always equals their limit.
    pub hugepages: BTreeMap<u64, u64>,
}

impl Size {
    pub fn request(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Cpu => self.cpu_request,
            Resource::Memory => self.memory_request,
        }
    }

    pub fn limit(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Cpu => self.cpu_limit,
            Resource::Memory => self.memory_limit,
        }
    }

    pub fn set(&mut self, resource: Resource, request: Option<u64>, limit: Option<u64>) {
        match resource {
            Resource::Cpu => (self.cpu_request, self.cpu_limit) = (request, limit),
            Resource::Memory => (self.memory_request, self.memory_limit) = (request, limit),
        }
    }

    /// To Kubernetes, a limit of zero is no limit.
    pub(crate) fn effective_limit(&self, resource: Resource) -> Option<u64> {
        self.limit(resource).filter(|&limit| limit > 0)
    }

    /// Whether the resource has a limit, and a request equal to it.
    pub(crate) fn guarantees(&self, resource: Resource) -> bool {
        self.effective_limit(resource).is_some_and(|limit| self.request(resource) == Some(limit))
    }

    pub(crate) fn guaranteed_whole_cpus(&self) -> Option<u32> {
        whole_cpus(self.cpu_request?).filter(|_| self.guarantees(Resource::Cpu))
    }

    pub(crate) fn is_guaranteed(&self) -> bool {
        Resource::ALL.into_iter().all(|resource| self.guarantees(resource))
    }

    pub(crate) fn has_requests_of(&self, other: &Self) -> bool {
        Resource::ALL.into_iter().all(|resource| self.request(resource) == other.request(resource))
    }
}

/// A pod's size at one stage of a resize. Overhead is never part of it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodSize {
    /// Parallel to [`PodFacts::containers`](crate::PodFacts::containers).
    pub containers: Vec<Size>,
    /// `spec.resources`.
    pub pod: Option<Size>,
}

impl PodSize {
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Size> {
        self.containers.iter().chain(&self.pod)
    }

    pub(crate) fn has_requests_of(&self, other: &Self) -> bool {
        self.blocks().zip(other.blocks()).all(|(ours, theirs)| ours.has_requests_of(theirs))
    }
}

/// `None` for zero or a fraction. A count too large for any machine stays too large.
pub(crate) fn whole_cpus(millis: u64) -> Option<u32> {
    (millis > 0 && millis.is_multiple_of(1000)).then(|| u32::try_from(millis / 1000).unwrap_or(u32::MAX))
}
