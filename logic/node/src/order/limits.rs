//! The order of one pod's other writes. Its own limit is raised before its containers' and lowered after.

use numapod_cgroupv2::{File, Setting};

use super::list::{List, is_cpuset};
use crate::cpusets::Counting;
use crate::diff::Change;

/// `changes` are all those of one pod, or of one cgroup above the pods.
pub(super) fn write_limits(list: &mut List, changes: &[Change]) {
    let is_laid_out = changes.iter().filter(|change| is_cpuset(change)).all(|change| list.is_done(change));
    let is_limit = |change: &&Change| change.is_due && !is_cpuset(change) && change.setting.file() != File::Record;
    let (last, first): (Vec<_>, Vec<_>) = changes.iter().filter(is_limit).partition(|change| lowers_pod(list, change));
    for change in first.into_iter().chain(last) {
        let is_lifting = change.is_placement && change.setting.lifts_quota();
        // A call on its way would undo the write, or bring a wider cpuset after it.
        // One that restores the same quota would not, and a reload may have lifted it meanwhile.
        let in_flight = list.tree.cgroup(change.index).unit.in_flight.as_deref().unwrap_or_default();
        let is_repeated = !change.setting.lifts_quota() && in_flight.contains(&change.setting);
        let is_crossed = change.setting.file() == File::CpuMax && list.is_called(change.index) && !is_repeated;
        if list.is_done(change) || is_crossed || (is_lifting && !(is_laid_out && is_bounded(list, change.index))) {
            continue;
        }
        if change.is_placement {
            list.write(change.index, change.setting.clone());
        } else {
            list.repair(change.index, change.setting.clone());
        }
    }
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
