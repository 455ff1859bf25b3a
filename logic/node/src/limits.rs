//! Compares a cgroup's limits with what the kubelet writes for the size in force, in every form that it may take.

use numapod_cgroupv2::{CgroupId, CgroupState, CpuMax, File, Setting, values};
use numapod_podspec::{Limits, PendingReason, PodFacts, PodLimits};

use crate::cgroup::Cgroup;
use crate::promise::QuotaPromise;

/// The limits that a pod's cgroups may rightly have.
#[derive(Clone, Debug)]
pub(crate) struct Sizes {
    pub in_force: PodLimits,
    /// A deferred resize can be admitted and written at any moment, before the status says so.
    deferred: Option<PodLimits>,
    /// The kubelet is between two sizes.
    pub in_flight: bool,
}

impl Sizes {
    pub(crate) fn of(facts: &PodFacts) -> Self {
        let reason = facts.pending_resize().map(|pending| pending.reason);
        // A resize that was undone leaves spec and status equal, while the kubelet may have written the size between.
        let is_unobserved = !facts.is_static && facts.observed_generation.is_some_and(|seen| seen < facts.generation);
        let in_flight = is_unobserved
            || facts.resize_conditions.in_progress.is_some()
            || matches!(reason, Some(PendingReason::InProgress | PendingReason::Unobserved));
        Self {
            in_force: facts.limits(if in_flight { &facts.applied } else { &facts.admitted }),
            deferred: (reason == Some(PendingReason::Deferred)).then(|| facts.limits(&facts.desired)),
            in_flight,
        }
    }

    /// For the container at `index`, or else the pod.
    pub(crate) fn of_cgroup(&self, index: Option<usize>) -> Option<Expected<'_>> {
        fn pick(limits: &PodLimits, index: Option<usize>) -> Option<&Limits> {
            index.map_or(Some(&limits.pod), |index| limits.containers.get(index))
        }
        let deferred = self.deferred.as_ref().and_then(|limits| pick(limits, index));
        Some(Expected { in_force: pick(&self.in_force, index)?, deferred })
    }
}

/// Settings of the kubelet and the runtime that no API tells, learned from the cgroups that they made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Habits {
    saw_quota: bool,
    saw_limit_without_quota: bool,
    quadratic_weights: bool,
}

impl Habits {
    /// `untouched` tells that numapod never had a reason to lift this cgroup's quota.
    pub(crate) fn learn(&mut self, cgroup: &Cgroup, limits: &Limits, untouched: bool) {
        if limits.cpu_limit_millis.is_some() && !self.saw_quota {
            self.saw_quota = has_quota(&cgroup.state, limits.cpu_limit_millis);
            self.saw_limit_without_quota |= untouched && cgroup.state.cpu_max.quota_us.is_none();
        }
        if !self.quadratic_weights && matches!(cgroup.id, CgroupId::Container(..)) {
            let shares = values::shares(limits.cpu_request_millis);
            let weight = cgroup.state.cpu_weight;
            self.quadratic_weights =
                weight != values::linear_weight(shares) && weight == values::quadratic_weight(shares);
        }
    }

    /// With `cpuCFSQuota: false` the kubelet sets none, and a repair must not be the first to throttle a pod.
    fn sets_quota(self) -> bool {
        self.saw_quota || !self.saw_limit_without_quota
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Expected<'a> {
    pub in_force: &'a Limits,
    deferred: Option<&'a Limits>,
}

impl Expected<'_> {
    fn any(self, holds: impl Fn(&Limits) -> bool) -> bool {
        holds(self.in_force) || self.deferred.is_some_and(holds)
    }

    /// Whether the quota is the one that the kubelet would write, as it does again at each resize.
    pub(crate) fn is_kubelets_quota(self, state: &CgroupState) -> bool {
        self.any(|limits| has_quota(state, limits.cpu_limit_millis))
    }

    /// The quota to write, unless the cgroup has one that will do.
    pub(crate) fn unmet_quota(self, cgroup: &Cgroup, habits: Habits) -> Option<Setting> {
        let CpuMax { quota_us, period_us } = cgroup.state.cpu_max;
        let may_be_none = cgroup.promise.quota == QuotaPromise::Either || !habits.sets_quota();
        if (quota_us.is_none() && may_be_none) || self.is_kubelets_quota(&cgroup.state) {
            return None;
        }
        let limit =
            self.in_force.cpu_limit_millis.filter(|_| habits.sets_quota() && !cgroup.promise.pinned_by_kubelet());
        Some(Setting::CpuMax(CpuMax {
            quota_us: limit.map(|millis| values::quota_us_at(millis, period_us)),
            period_us,
        }))
    }

    /// The weight, memory and hugepage limits to write.
    pub(crate) fn unmet(self, cgroup: &Cgroup, habits: Habits, mut found: impl FnMut(Setting)) {
        let (state, is_container) = (&cgroup.state, matches!(cgroup.id, CgroupId::Container(..)));
        let has_weight =
            |limits: &Limits| values::weight_matches(values::shares(limits.cpu_request_millis), state.cpu_weight);
        if !self.any(has_weight) {
            let formula =
                if is_container && habits.quadratic_weights { values::quadratic_weight } else { values::linear_weight };
            found(Setting::CpuWeight(formula(values::shares(self.in_force.cpu_request_millis))));
        }
        if !self.any(|limits| values::memory_matches(limits.memory_limit_bytes, state.memory_max)) {
            found(Setting::MemoryMax(self.in_force.memory_limit_bytes));
        }
        for &(page_bytes, limit) in &state.hugetlb_max {
            let wanted = Some(self.in_force.hugepages.get(&page_bytes).copied().unwrap_or(0));
            // A runtime may be set to leave hugetlb alone, as containerd is by default.
            let file = File::HugetlbMax(page_bytes);
            let was_never_set =
                limit.is_none() && !cgroup.touched.contains(&file) && cgroup.deviations.get(file).is_none();
            if !was_never_set && !values::limit_matches(wanted, limit, page_bytes) {
                found(Setting::HugetlbMax(page_bytes, wanted));
            }
        }
    }
}

/// At whatever period the kubelet is set to.
fn has_quota(state: &CgroupState, limit_millis: Option<u64>) -> bool {
    let CpuMax { quota_us, period_us } = state.cpu_max;
    values::quota_matches(limit_millis.map(|millis| values::quota_us_at(millis, period_us)), quota_us, period_us)
}
