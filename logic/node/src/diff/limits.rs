//! Compares a cgroup's limits with what the kubelet and the runtime wrote, in every form that this may take.
//!
//! `CONTRIBUTING.md` has the steps for auditing another file.

use numapod_cgroupv2::{CgroupState, CpuMax, File, Setting, values};
use numapod_podspec::Limits;

use super::change::{Basis, Inputs, Unmet};
use crate::desired::{Quota, Source, Values};
use crate::event::RuntimeResources;
use crate::observed::{Cgroup, Observed, PodEntry, has_quota_for, quota_for};
use crate::settings::Mode;

/// The weight of a pod that requests 2.5 CPUs, as the agent's own requests none.
const OWN_WEIGHT: u64 = 100;

/// The values that a cgroup may rightly have: those of any size that the kubelet may have written, and those that the
/// runtime was asked for, which another plugin may have changed.
struct Expected<'a, Sizes> {
    observed: &'a Observed,
    cgroup: &'a Cgroup,
    is_container: bool,
    sizes: Sizes,
    runtime: Option<&'a RuntimeResources>,
}

pub(super) fn compare_limits(inputs: Inputs, entry: &PodEntry, index: usize, unmet: &mut Vec<Unmet>) {
    let Inputs { tree, desired, settings, clock, .. } = inputs;
    let (cgroup, container, values) = (tree.cgroup(index), tree.entries[index].container, desired.of(index));
    let (state, pod) = (&cgroup.state, entry.pod);
    let may_write = settings.mode != Mode::Audit;
    let is_lifted = cgroup.records(|record| record.quota);
    // The kubelet may have begun a resize that the status still calls Deferred, and finishes none of a pod that ends.
    // A quota that numapod itself put back is no sign of that, so it is compared with the admitted size alone.
    let is_put_back = is_lifted && cgroup.records(|record| record.quota_before_us == state.cpu_max.quota_us);
    let quota_sizes = if is_put_back && pod.is_deferred() { 1 } else { usize::MAX };
    let is_kubelets = || {
        let deferred = pod.spec.iter().filter(|_| pod.is_deferred());
        let mut sizes = deferred.flat_map(|spec| spec.limits_of(container.and_then(|it| it.index))).take(quota_sizes);
        pod.is_ending() || sizes.any(|limits| has_quota_for(state, limits.cpu_limit_millis))
    };
    let is_wanted = |&(_, basis): &(CpuMax, Basis)| !pod.is_over() && (basis == Basis::Placement || !is_kubelets());
    if let Some((quota, basis)) = placement_quota(state, values, is_lifted).filter(is_wanted) {
        unmet.push(Unmet { setting: Setting::CpuMax(quota), basis, is_ours: may_write });
    }

    // Before a cgroup runs its limits are still being written, and a pod that ends has its weight cut by the kubelet.
    // During a call to systemd, its files are about to be put back.
    let runs = state.populated && container.is_none_or(|it| it.started && it.name.is_some());
    if !runs || pod.is_ending() || cgroup.unit.in_flight.is_some() {
        return;
    }
    let is_repaired = tree.entries[index].pod.is_some_and(|pod| desired.pods[pod].is_repaired);
    let oom_group = container.and_then(|it| tree.observed.conversion.oom_group(it));
    if let Some(is_on) = oom_group.filter(|&is_on| is_on != state.oom_group) {
        // A call of numapod's may have reset it, also on a pod that has lost its CPUs since.
        let was_placed = cgroup.record.is_some() || pod.facts().is_some_and(|facts| facts.has_lost_cpus());
        let is_ours = is_repaired || (may_write && was_placed);
        unmet.push(Unmet { setting: Setting::OomGroup(is_on), basis: Basis::Runtime, is_ours });
    }

    // A mirror pod is no evidence: the API server gives it a LimitRange's defaults, which the kubelet ignores.
    let spec = pod.spec.as_ref().filter(|spec| !spec.facts.is_static && container.is_none_or(|it| it.index.is_some()));
    let sizes = spec.into_iter().flat_map(|spec| spec.limits_of(container.and_then(|it| it.index)));
    let expected = Expected {
        observed: tree.observed,
        cgroup,
        is_container: container.is_some(),
        sizes: sizes.clone().take(usize::MAX),
        runtime: container.map(|it| &it.resources).filter(|it| it.cpu_shares.is_some() && pod.spec.is_some()),
    };
    let is_own = container.is_none() && settings.is_own_pod(entry.uid);
    if is_own && settings.mode == Mode::Enforce && state.cpu_weight < OWN_WEIGHT {
        unmet.push(Unmet { setting: Setting::CpuWeight(OWN_WEIGHT), basis: Basis::Placement, is_ours: true });
    }
    let judges_quota = values.quota != Quota::Lifted && unmet.iter().all(|it| it.setting.file() != File::CpuMax);
    let quota = Expected { sizes: sizes.take(quota_sizes), ..expected }.quota(values).filter(|_| judges_quota);
    let swap = expected.swap().filter(|_| pod.is_size_settled(clock));
    let others = expected.weight().filter(|_| !is_own).into_iter().chain(expected.memory()).chain(swap);
    // A quota that numapod put back can have crossed a resize, so it stays numapod's until it is right.
    unmet.extend(quota.map(|setting| Unmet {
        setting,
        basis: Basis::Size,
        is_ours: is_repaired || (may_write && is_lifted),
    }));
    unmet.extend(others.chain(expected.hugetlb()).map(|setting| Unmet {
        setting,
        basis: Basis::Size,
        is_ours: is_repaired,
    }));
}

/// The lifting of a quota, or its return.
fn placement_quota(state: &CgroupState, values: &Values, is_lifted: bool) -> Option<(CpuMax, Basis)> {
    match (values.quota, state.cpu_max.quota_us) {
        (Quota::Lifted, Some(_)) => {
            // A lower quota may be that of a shrink which the agent has not heard of.
            let gains_nothing = values.cpus.as_ref().is_some_and(|cpus| state.cpu_max.covers(cpus.count()));
            Some((
                CpuMax { quota_us: None, ..state.cpu_max },
                if gains_nothing { Basis::Placement } else { Basis::Size },
            ))
        }
        (Quota::Limit, None) if is_lifted => Some((values.limit.filter(|it| it.quota_us.is_some())?, Basis::Placement)),
        _ => None,
    }
}

impl<'a, Sizes: Iterator<Item = &'a Limits> + Clone> Expected<'a, Sizes> {
    /// The value to write, unless the file has one that will do. The runtime's comes first while it can be believed.
    fn unless_met<T>(
        &self,
        of_size: impl Fn(&Limits) -> T,
        of_runtime: impl Fn(&RuntimeResources) -> Option<T>,
        is_met: impl Fn(&T) -> bool,
    ) -> Option<T> {
        let by_runtime = self.runtime.and_then(of_runtime);
        if by_runtime.as_ref().is_some_and(&is_met) || self.sizes.clone().any(|limits| is_met(&of_size(limits))) {
            return None;
        }
        let by_size = self.sizes.clone().next().map(of_size);
        if self.observed.runtime == Some(true) { by_runtime.or(by_size) } else { by_size.or(by_runtime) }
    }

    fn quota(&self, values: &Values) -> Option<Setting> {
        let (state, sets_quota) = (&self.cgroup.state, self.observed.conversion.sets_quota());
        let may_be_none = values.quota == Quota::Either || !sets_quota;
        if (state.cpu_max.quota_us.is_none() && may_be_none)
            || self.sizes.clone().any(|limits| has_quota_for(state, limits.cpu_limit_millis))
        {
            return None;
        }
        let has_one = sets_quota && !(values.is_pinned && values.cpus_source == Source::Kubelet);
        let of_size = |limits: &Limits| quota_for(state, limits.cpu_limit_millis.filter(|_| has_one));
        self.unless_met(of_size, |it| Some(it.cpu_max), |&max| state.holds(&Setting::CpuMax(max))).map(Setting::CpuMax)
    }

    fn weight(&self) -> Option<Setting> {
        let is_met = |&shares: &u64| values::weight_matches(shares, self.cgroup.state.cpu_weight);
        let shares = self.unless_met(|it| values::shares(it.cpu_request_millis), |it| it.cpu_shares, is_met)?;
        Some(Setting::CpuWeight(self.observed.conversion.weight(shares, self.is_container)))
    }

    fn memory(&self) -> Option<Setting> {
        let is_met = |&limit: &Option<u64>| values::memory_matches(limit, self.cgroup.state.memory_max);
        self.unless_met(|it| it.memory_limit_bytes, |it| Some(it.memory_max), is_met).map(Setting::MemoryMax)
    }

    /// Only the runtime knows it, as it depends on the kubelet's swap behaviour.
    fn swap(&self) -> Option<Setting> {
        let limit = self.runtime.filter(|_| self.observed.runtime == Some(true))?.swap_max?;
        (!values::memory_matches(limit, self.cgroup.state.swap_max?)).then_some(Setting::SwapMax(limit))
    }

    fn hugetlb(&self) -> impl Iterator<Item = Setting> {
        let files = self.cgroup.state.hugetlb_max.iter().filter(|(it, _)| self.cgroup.limited_hugetlb.contains(it));
        files.filter_map(|&(hugetlb, found)| {
            let page = hugetlb.page_bytes;
            let limit = self.unless_met(
                |it| it.hugepages.get(&page).copied().unwrap_or(0),
                |it| it.hugepages.iter().find(|&&(size, _)| size == page).map(|&(_, limit)| limit),
                |&limit| values::limit_matches(Some(limit), found, page),
            )?;
            Some(Setting::HugetlbMax(hugetlb, Some(limit)))
        })
    }
}
