//! The record that a cgroup should have now. A file leaves it only once the kernel and systemd both have the value that
//! was there before. `order` adds a file as it changes it.

use numapod_cgroupv2::{File, Record, Setting};

use super::change::{Basis, Inputs, Unmet};
use crate::claims::Placer;
use crate::desired::Quota;
use crate::observed::Container;
use crate::settings::Mode;

/// `unmet` is what the cgroup's other files lack.
pub(super) fn compare_record(inputs: Inputs, index: usize, unmet: &mut Vec<Unmet>) {
    let cgroup = inputs.tree.cgroup(index);
    let is_over = inputs.tree.pod_of(index).is_some_and(|entry| entry.pod.is_over());
    let started_unpinned = started_unpinned(inputs, index);
    let is_needed = cgroup.record.is_some() || !inputs.desired.of(index).given.is_empty() || started_unpinned;
    if inputs.settings.mode == Mode::Audit || is_over || !is_needed {
        return;
    }
    let record = desired_record(inputs, index, unmet, started_unpinned);
    if record != cgroup.record || !cgroup.is_record_stored {
        unmet.push(Unmet { setting: Setting::Record(record), basis: Basis::Placement, is_ours: true });
    }
}

/// A container of a `required` pod runs, and numapod has never written to it.
fn started_unpinned(Inputs { tree, placer, .. }: Inputs, index: usize) -> bool {
    let Some((container, entry)) = tree.entries[index].container.zip(tree.pod_of(index)) else { return false };
    let is_required = entry.pod.spec.as_ref().is_some_and(|spec| spec.intent.required && spec.intent.demand.is_some());
    // An init container may rightly be left on every CPU.
    let is_long_running = entry.pod.is_long_running(container);
    let is_new =
        is_long_running && container.started && !container.cgroup.had_record && container.cgroup.state.populated;
    placer == Placer::Numapod && is_required && (is_new || container.cgroup.records(|record| record.started_unpinned))
}

fn desired_record(inputs: Inputs, index: usize, unmet: &[Unmet], started_unpinned: bool) -> Option<Box<Record>> {
    let Inputs { tree, desired, clock, .. } = inputs;
    let (cgroup, values) = (tree.cgroup(index), desired.of(index));
    let (state, online) = (&cgroup.state, tree.online());
    let mut record = cgroup.record.clone().unwrap_or_else(|| Box::new(cgroup.blank_record()));
    (record.given, record.started_unpinned) = (values.given.clone(), started_unpinned);
    let name = tree.entries[index].container.and_then(|it| it.name.clone());
    record.container = name.or(record.container).filter(|_| !values.given.is_empty());
    record.shrink.clone_from(&values.shrink);
    let pod = tree.pod_of(index).filter(|entry| entry.own() == index).map(|entry| entry.pod);
    record.found_container |= pod.is_some_and(|pod| pod.containers.iter().any(Container::is_found));

    let is_met = |file| unmet.iter().all(|it| it.setting.file() != file);
    // The group kill is put right while the record still says that numapod may have reset it.
    let is_acknowledged = !tree.is_unit_behind(index) && is_met(File::OomGroup);
    if !record.cpus.is_empty() && is_met(File::Cpus) {
        let present = cgroup.cpus_as_written(online);
        if is_acknowledged {
            let is_undone = record.given.is_empty() && values.cpus.is_some() && present == record.cpus_before;
            record.cpus = if is_undone { Vec::new() } else { vec![present] };
        } else {
            record.add_cpus(present);
        }
    }
    record.mems &= !(is_acknowledged && is_met(File::Mems) && values.mems.as_ref() == Some(&record.mems_before));
    // A Deferred resize may be admitted already, and the quota that was put back be of the old size.
    let is_settled = tree.pod_of(index).is_some_and(|it| it.pod.is_size_settled(clock) && !it.pod.is_deferred());
    let is_quota_back = values.quota == Quota::Limit && values.limit.is_some() && is_met(File::CpuMax);
    // A record that was inferred has no quota to fall back on yet.
    record.quota_before_us =
        record.quota_before_us.or(values.limit.and_then(|it| it.quota_us).filter(|_| record.quota));
    // Once the kubelet has replaced it, the same quota can come again only from the kubelet.
    let is_held = values.limit.is_some_and(|limit| state.holds(&Setting::CpuMax(limit)));
    if record.quota && is_held && cgroup.unit.in_flight.is_none() {
        record.quota_before_us = state.cpu_max.quota_us.or(record.quota_before_us);
    }
    // A late call may have put it over that of a size which only the runtime has told of yet.
    let is_latest = is_settled && is_held;
    // A release does not wait for a resize, which may be stuck.
    if is_acknowledged && is_quota_back && (is_latest || inputs.settings.mode == Mode::Release) {
        (record.quota, record.quota_before_us) = (false, None);
    }
    record.exclusive &= &(&state.cpus_exclusive | &values.exclusive);
    if !record.exclusive.is_empty() {
        // The record comes before the write, so another component may have listed the same CPU in between.
        tree.subtree(index).skip(1).for_each(|below| record.exclusive -= &tree.cgroup(below).foreign_exclusive_cpus());
    }
    record.partition &= values.partition.is_root() || state.partition.is_asked_for();

    let has_unit_files = !record.cpus.is_empty() || record.mems || record.quota;
    record.unit = has_unit_files && (record.unit || tree.can_call(index));
    let has_partition = record.partition || !record.exclusive.is_empty();
    (has_unit_files || has_partition || !record.given.is_empty() || started_unpinned).then_some(record)
}
