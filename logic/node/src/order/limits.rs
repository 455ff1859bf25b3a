//! The order of one pod's other writes. Its own limit is raised before its containers' and lowered after.

use numapod_cgroupv2::{File, Setting};

use super::list::{List, is_cpuset};
use crate::cpusets::Counting;
use crate::diff::Change;
use crate::observed::is_offline;

/// `changes` are all those of one pod, or of one cgroup above the pods.
pub(super) fn write_limits(list: &mut List, changes: &[Change]) {
    let is_laid_out = changes.iter().filter(|change| is_cpuset(change)).all(|change| list.is_done(change));
    let is_limit = |change: &&Change| change.is_due && !is_cpuset(change) && change.setting.file() != File::Record;
    let (last, first): (Vec<_>, Vec<_>) = changes.iter().filter(is_limit).partition(|change| lowers_pod(list, change));
    for change in first.into_iter().chain(last) {
        let is_lifting = change.is_placement && change.setting.lifts_quota();
        let is_early = is_lifting && !(is_laid_out && is_bounded(list, change.index));
        if list.is_done(change) || is_early || awaits_call(list, change) || awaits_container(list, change, changes) {
            continue;
        }
        if change.is_placement {
            list.write(change.index, change.setting.clone());
        } else {
            list.repair(change.index, change.setting.clone());
        }
    }
}

/// A call on its way would undo a write of the quota, or bring a wider cpuset after it.
fn awaits_call(list: &List, change: &Change) -> bool {
    let (unit, cpus) = (&list.tree.cgroup(change.index).unit, list.cpusets.cpus(change.index));
    // One that restores the same quota would not, and a reload may have lifted it meanwhile.
    let is_repeated = unit.in_flight.as_ref().is_some_and(|settings| settings.contains(&change.setting));
    // With all its CPUs offline, now or after the call, only a quota can bound it.
    let is_loose = std::iter::once(cpus).chain(unit.cpus_in_flight()).any(|it| is_offline(it, list.tree.online()));
    let may_go_first = !change.setting.lifts_quota() && (is_repeated || is_loose);
    change.setting.file() == File::CpuMax && list.is_called(change.index) && !may_go_first
}

/// Until a container has its quota back, only its pod's may bound it, so that one is not raised.
fn awaits_container(list: &List, change: &Change, changes: &[Change]) -> bool {
    let is_container = |it: &Change| list.tree.entries[it.index].container.is_some();
    let is_quota = |it: &Change| it.setting.file() == File::CpuMax;
    let is_returning = |it: &Change| it.is_ours && it.is_placement && is_quota(it) && !it.setting.lifts_quota();
    is_quota(change)
        && !is_container(change)
        && !lowers_pod(list, change)
        && changes.iter().any(|it| is_container(it) && is_returning(it) && !list.is_done(it))
}

/// Whether its cpuset keeps it within its limit, whatever call lands.
fn is_bounded(list: &List, index: usize) -> bool {
    let reach = list.cpusets.reach(index, Counting::CallsInFlight);
    reach.is_subset(&list.target.allowed(index))
        && list.desired.of(index).limit.is_some_and(|limit| limit.covers(reach.count()))
}

fn lowers_pod(list: &List, change: &Change) -> bool {
    let amount = |setting: &Setting| match setting {
        Setting::CpuMax(max) => max.quota_us.unwrap_or(u64::MAX),
        Setting::MemoryMax(bytes) | Setting::HugetlbMax(_, bytes) => bytes.unwrap_or(u64::MAX),
        _ => u64::MAX,
    };
    let entry = &list.tree.entries[change.index];
    entry.container.is_none() && amount(&change.setting) < amount(&entry.cgroup.state.get(change.setting.file()))
}
