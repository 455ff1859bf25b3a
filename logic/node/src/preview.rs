//! What `mode: enforce` would do, from the very stages that would do it.
//!
//! A change of mode starts a new agent, which places every pod at once. So the preview starts from no claims too.

use std::borrow::Cow;

use jiff::Timestamp;
use numapod_cgroupv2::{File, Setting};
use numapod_podspec::PodView;
use numapod_topology::CpuSet;

use crate::claims::{Claims, allocate};
use crate::clock::Clock;
use crate::cpusets::Cpusets;
use crate::desired::desire;
use crate::diff::{Change, Diff, diff, shown};
use crate::history::History;
use crate::observed::{Activity, Observed, PodEntry, Tree};
use crate::settings::{Mode, Settings};
use crate::snapshot::{ContainerPreview, PodPreview, RepairPreview};

/// By namespace and name.
pub(crate) fn preview(observed: &Observed, settings: &Settings, now: Timestamp) -> Vec<PodPreview> {
    let (settings, clock) = (&Settings { mode: Mode::Enforce, ..settings.clone() }, &Clock::at(now));
    let is_static = observed.kubelet.is_static();
    let then = if is_static { Cow::Owned(observed.without_static_policy()) } else { Cow::Borrowed(observed) };
    let tree = Tree::new(&then);
    let claims = allocate(None, &tree, settings, clock);
    let desired = desire(&tree, &claims, settings);
    let (diff, _) = diff(&tree, &desired, claims.placer, &Activity::new(), History::default(), settings, clock);

    let mut after = Cpusets::new(&tree);
    diff.changes.iter().for_each(|change| drop(after.set(change.index, change.setting.clone())));
    // Both trees have the same cgroups, in the same order.
    let present = Tree::new(observed);
    let before = Cpusets::new(&present);
    let cpus = |index| (before.effective(index), after.effective(index));
    let pods = tree.pods.iter().filter(|entry| !entry.pod.is_over() && !entry.pod.deleted);
    let mut pods = Vec::from_iter(pods.filter_map(|entry| of_pod(&tree, entry, &claims, &diff, cpus)));
    pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    pods
}

/// `cpus` gives where a cgroup runs now, and where it would.
fn of_pod(
    tree: &Tree,
    entry: &PodEntry,
    claims: &Claims,
    diff: &Diff,
    cpus: impl Fn(usize) -> (CpuSet, CpuSet),
) -> Option<PodPreview> {
    let (spec, allocator) = (entry.pod.spec.as_ref()?, &claims.allocator);
    let (claim, is_running) = (claims.of(entry.uid), |index| entry.pod.is_running(index));
    let view = PodView::new(
        &spec.facts,
        spec.size(),
        &spec.intent,
        claim,
        allocator.machine(),
        &allocator.node_pool(),
        is_running,
    );
    let containers = view.containers.into_iter().map(|planned| {
        let mut running = entry.containers().filter(|(_, it)| it.cgroup.state.populated);
        let found = running.find(|(_, it)| it.name.as_ref() == Some(&planned.name));
        let (cpus_now, cpus) = found.map_or((CpuSet::new(), planned.cpus), |(index, _)| cpus(index));
        ContainerPreview { lost_cpus: &cpus_now - &cpus, name: planned.name, role: planned.role, cpus_now, cpus }
    });
    let is_repair = |change: &&Change| {
        change.is_ours && !change.is_placement && change.is_drift && change.setting.file() != File::Record
    };
    let repair = |Change { index, setting, .. }: &Change| {
        let found: Setting = tree.cgroup(*index).state.get(setting.file());
        let container = tree.entries[*index].container.and_then(|it| it.name.clone()).unwrap_or_default();
        RepairPreview { container, file: setting.file().to_string(), found: shown(&found), expected: shown(setting) }
    };
    let obstacle = claims.obstacles.get(entry.uid);
    Some(PodPreview {
        namespace: view.namespace,
        name: view.name,
        state: view.state,
        reason: obstacle.cloned().unwrap_or(view.reason),
        is_near_miss: obstacle.is_some() || spec.intent.near_miss.is_some(),
        cpus: view.cpus,
        containers: containers.collect(),
        repairs: diff.of(entry.cgroups.clone()).iter().filter(is_repair).map(repair).collect(),
    })
}
