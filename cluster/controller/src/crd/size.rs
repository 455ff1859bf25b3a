//! The part of a pod's resources that one policy moves.

use numapod_podspec::Resource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Requests and limits of the container or budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Size {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_request_millis: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_limit_millis: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_request_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<u64>,
}

impl Size {
    pub(crate) fn request(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Cpu => self.cpu_request_millis,
            Resource::Memory => self.memory_request_bytes,
        }
    }

    pub(crate) fn limit(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Cpu => self.cpu_limit_millis,
            Resource::Memory => self.memory_limit_bytes,
        }
    }

    pub(crate) fn with(self, resource: Resource, request: Option<u64>, limit: Option<u64>) -> Self {
        match resource {
            Resource::Cpu => Self { cpu_request_millis: request, cpu_limit_millis: limit, ..self },
            Resource::Memory => Self { memory_request_bytes: request, memory_limit_bytes: limit, ..self },
        }
    }

    /// This size with `other`'s request and limit of one resource.
    pub(crate) fn taking(self, resource: Resource, other: &Self) -> Self {
        self.with(resource, other.request(resource), other.limit(resource))
    }

    pub(crate) fn exceeds(&self, other: &Self, resource: Resource) -> bool {
        self.request(resource) > other.request(resource)
    }

    pub(crate) fn differences(self, other: Self) -> impl Iterator<Item = Resource> {
        Resource::ALL.into_iter().filter(move |&resource| self.taking(resource, &other) != self)
    }

    /// The change of requests in words: `cpu 2 -> 3`.
    pub(crate) fn describe_change(self, to: Self) -> String {
        let describe = |resource: Resource| {
            let [from, to] = [self, to].map(|size| resource.format(size.request(resource).unwrap_or(0)));
            format!("{} {from} -> {to}", resource.as_str())
        };
        self.differences(to).map(describe).collect::<Vec<_>>().join(", ")
    }
}

impl From<&numapod_podspec::Size> for Size {
    fn from(size: &numapod_podspec::Size) -> Self {
        let take = |taken: Self, resource| taken.with(resource, size.request(resource), size.limit(resource));
        Resource::ALL.into_iter().fold(Self::default(), take)
    }
}
