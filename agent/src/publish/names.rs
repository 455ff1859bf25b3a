//! The words that metrics and gRPC share.

use numapod_node::KubeletPolicy;
use numapod_podspec::{Capacity, Direction, PendingReason, Resources};

/// Empty while the policy is not known.
pub fn policy_name(policy: Option<KubeletPolicy>) -> &'static str {
    match policy {
        Some(KubeletPolicy::None) => "none",
        Some(KubeletPolicy::Static) => "static",
        None => "",
    }
}

/// Every direction and reason, by name, with its pending amount.
pub(super) fn pending_parts(sums: &Capacity) -> impl Iterator<Item = (&'static str, &'static str, Resources)> {
    Direction::ALL.into_iter().flat_map(|direction| {
        PendingReason::ALL.map(|reason| (direction.as_str(), reason.as_str(), sums.pending(direction, reason)))
    })
}
