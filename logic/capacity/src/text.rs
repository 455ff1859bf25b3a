//! Amounts of CPU and memory in words.

use numapod_planner::format_bytes_rounded;
use numapod_podspec::{Resource, Resources};

/// Cores to the millicore, or bytes to one decimal.
pub fn amount(resource: Resource, value: u64) -> String {
    match resource {
        Resource::Cpu if value.is_multiple_of(1000) => (value / 1000).to_string(),
        Resource::Cpu => format!("{}.{:03}", value / 1000, value % 1000).trim_end_matches('0').to_owned(),
        Resource::Memory => format_bytes_rounded(value),
    }
}

/// `2 cpu and 1Gi memory`, without what is zero.
pub fn amounts(resources: Resources) -> String {
    let present = Resource::ALL.into_iter().filter(|&resource| resources.get(resource) > 0);
    let parts = present.map(|resource| format!("{} {}", amount(resource, resources.get(resource)), resource.as_str()));
    parts.collect::<Vec<_>>().join(" and ")
}
