//! What a cluster can do, by the version of its API server.

/// The minor version. One that cannot be read counts as the newest: the API server's refusal then tells.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Version(u32);

impl Version {
    /// Managed clusters report a minor version such as `34+`.
    pub(crate) fn of_minor(minor: &str) -> Self {
        Self(minor.trim_end_matches('+').parse().unwrap_or(u32::MAX))
    }

    pub(crate) fn lowers_memory_limits(self) -> bool {
        self.0 >= 34
    }

    /// Pods with `spec.resources`, given the feature gate.
    pub(crate) fn resizes_budgets(self) -> bool {
        self.0 >= 35
    }

    /// For a Deferred resize, given the feature gate, which the API does not show.
    pub(crate) fn scheduler_may_preempt(self) -> bool {
        self.0 >= 37
    }
}
