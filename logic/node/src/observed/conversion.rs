//! How the kubelet and the runtime turn a size into files, where no API says. It is learned from the cgroups they made.

use numapod_cgroupv2::{CgroupId, CgroupState, CpuMax, values};
use numapod_podspec::{Limits, Qos};

use super::cgroup::Cgroup;
use super::container::Container;
use super::pod::Pod;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Conversion {
    saw_quota: bool,
    saw_limit_without_quota: bool,
    quadratic_weights: bool,
    /// Whether the newest container whose start was seen had the group kill, and whether any ever had it.
    latest_oom_group: Option<bool>,
    saw_oom_group: bool,
}

impl Conversion {
    /// `is_own` marks the agent's pod, whose container has only just started.
    pub(super) fn learn(&mut self, pod: &Pod, is_own: bool) {
        for container in pod.containers.iter().filter(|container| container.name.is_some()) {
            let has_oom_group = container.cgroup.had_oom_group;
            self.saw_oom_group |= has_oom_group;
            if container.is_starting() || (is_own && container.is_found() && self.latest_oom_group.is_none()) {
                self.latest_oom_group = Some(has_oom_group);
            }
        }
        let Some(spec) = pod.spec.as_ref().filter(|spec| !spec.facts.is_static) else { return };
        // A release without records may have lifted the quotas of any pod that was ever eligible.
        let may_be_lifted = pod.cgroups().any(|cgroup| cgroup.had_record)
            || spec.facts.condition.is_some()
            || spec.intent.demand.is_some()
            || (spec.facts.qos == Qos::Guaranteed && spec.facts.generation > 1);
        for container in pod.containers.iter().filter(|container| container.started) {
            if let Some(limits) = container.index.and_then(|index| spec.limits.containers.get(index)) {
                let began_without_quota = container.at_start.is_some_and(|files| !files.has_quota);
                self.learn_from(&container.cgroup, limits, !may_be_lifted || began_without_quota);
            }
        }
        if let Some(own) = &pod.cgroup {
            self.learn_from(own, &spec.limits.pod, !may_be_lifted && own.state.populated);
        }
    }

    fn learn_from(&mut self, cgroup: &Cgroup, limits: &Limits, was_never_lifted: bool) {
        if limits.cpu_limit_millis.is_some() && !self.saw_quota {
            self.saw_quota = has_quota_for(&cgroup.state, limits.cpu_limit_millis);
            self.saw_limit_without_quota |= was_never_lifted && cgroup.state.cpu_max.quota_us.is_none();
        }
        if !self.quadratic_weights && matches!(cgroup.id, CgroupId::Container(..)) {
            let (shares, weight) = (values::shares(limits.cpu_request_millis), cgroup.state.cpu_weight);
            self.quadratic_weights =
                weight != values::linear_weight(shares) && weight == values::quadratic_weight(shares);
        }
    }

    /// With `cpuCFSQuota: false` the kubelet sets none, and numapod must not be the first to throttle a pod.
    pub(crate) fn sets_quota(self) -> bool {
        self.saw_quota || !self.saw_limit_without_quota
    }

    /// Whether the container was asked to have the group kill. The kubelet's `singleProcessOOMKill` decides that for
    /// the whole node, so other containers tell where the runtime does not.
    pub(crate) fn oom_group(self, container: &Container) -> Option<bool> {
        let by_others = self.latest_oom_group.or(self.saw_oom_group.then_some(true));
        container.resources.oom_group.or(container.cgroup.had_oom_group.then_some(true)).or(by_others)
    }

    pub(crate) fn weight(self, shares: u64, is_container: bool) -> u64 {
        if is_container && self.quadratic_weights {
            values::quadratic_weight(shares)
        } else {
            values::linear_weight(shares)
        }
    }
}

/// At whatever period the kubelet is set to.
pub(crate) fn quota_for(state: &CgroupState, limit_millis: Option<u64>) -> CpuMax {
    let period_us = state.cpu_max.period_us;
    CpuMax { quota_us: limit_millis.map(|millis| values::quota_us_at(millis, period_us)), period_us }
}

pub(crate) fn has_quota_for(state: &CgroupState, limit_millis: Option<u64>) -> bool {
    values::quota_matches(quota_for(state, limit_millis).quota_us, state.cpu_max.quota_us, state.cpu_max.period_us)
}
