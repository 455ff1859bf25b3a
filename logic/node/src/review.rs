//! Compares the kernel with the promise, and decides which differences are to be written and which reported.
//!
//! Placing and repairing are one thing here. They differ only in what is said afterwards.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{CgroupState, CpuMax, File, Partition, Setting};
use numapod_planner::State;
use numapod_podspec::Qos;
use numapod_topology::{CpuSet, Machine, NodeSet};

use crate::cgroup::{Cgroup, is_open};
use crate::clock::Clock;
use crate::deviation::Deviation;
use crate::event::{Effect, PodRef};
use crate::kubelet::Kubelet;
use crate::limits::{Expected, Habits};
use crate::node::Node;
use crate::pod::Pod;
use crate::promise::{QuotaPromise, Source};
use crate::settings::Mode;

/// How often a pod's spec is asked for while an answer is missing.
const CONFIRM_AGAIN: SignedDuration = SignedDuration::from_secs(2);
/// After the last sign of a resize, the kubelet may still be writing.
const RESIZE_CALM: SignedDuration = SignedDuration::from_secs(3);
/// A new promise that is still not kept after this long is a finding.
pub(crate) const APPLY_GRACE: SignedDuration = SignedDuration::from_secs(5);
/// The static policy's reconcile period of 10 s, with room for a slow pass.
pub(crate) const KUBELET_GRACE: SignedDuration = SignedDuration::from_secs(30);

struct Review<'a> {
    clock: &'a mut Clock,
    machine: &'a Machine,
    all_mems: NodeSet,
    kubelet: &'a Kubelet,
    habits: Habits,
    mode: Mode,
    /// Reused for each cgroup: the settings that it lacks, and whether that is drift.
    unmet: Vec<(Setting, bool)>,
    wants_pod_resources: bool,
    /// For the pod under review: when its spec was last confirmed, and the latest deviation that needs a newer word.
    spec_confirmed: Option<Timestamp>,
    unconfirmed_since: Option<Timestamp>,
}

/// What can be said of a cgroup's limits.
#[derive(Clone, Copy)]
struct Limited<'a> {
    expected: Expected<'a>,
    /// No resize is under way.
    is_calm: bool,
}

impl Node {
    pub(crate) fn review(&mut self) {
        let habits = self.habits;
        for pod in self.pods.values_mut().filter(|pod| !pod.is_quiet) {
            learn_habits(pod, &mut self.habits);
        }
        if habits != self.habits {
            self.review_all();
        }
        let has_memory = |node: &&numapod_topology::NumaNode| node.memory_bytes > 0 || !node.hugepages.is_empty();
        let mut review = Review {
            clock: &mut self.clock,
            machine: &self.machine,
            all_mems: self.machine.nodes().iter().filter(has_memory).map(|node| node.id).collect(),
            kubelet: &self.kubelet,
            habits: self.habits,
            mode: if self.released { Mode::Audit } else { self.settings.mode },
            unmet: Vec::new(),
            wants_pod_resources: false,
            spec_confirmed: None,
            unconfirmed_since: None,
        };
        for cgroup in self.top.iter_mut() {
            review.cgroup(cgroup, None);
        }
        for (uid, pod) in self.pods.iter_mut().filter(|(_, pod)| !pod.is_quiet) {
            review.pod(pod, self.api_connected);
            self.outbox.extend(review.confirmation(uid, pod));
        }
        if review.wants_pod_resources {
            Self::refresh_pod_resources(&mut self.outbox);
        }
        self.watch_intruders();
        for (uid, pod) in self.pods.iter_mut().filter(|(_, pod)| !pod.is_quiet) {
            let claim = self.allocator.as_ref().and_then(|allocator| allocator.claim(uid));
            let is_settled = claim.is_none_or(|claim| claim.state == State::Placed && claim.draining.is_empty());
            let is_kept = pod.cgroups().all(|cgroup| cgroup.deviations.is_empty());
            pod.is_quiet =
                is_settled && is_kept && !pod.stale && pod.resized.is_none() && pod.intruding_since.is_none();
            pod.told.is_current = false;
        }
    }

    /// Whether `mode: release` has nothing left to undo.
    pub(crate) fn is_clean(&self) -> bool {
        let mut cgroups = self.top.iter().chain(self.pods.values().flat_map(Pod::cgroups));
        let has_condition = |pod: &Pod| !pod.deleted && pod.facts().is_some_and(|facts| facts.condition.is_some());
        self.api_connected
            && !self.pods.values().any(has_condition)
            && !cgroups.any(|cgroup| cgroup.deviations.iter().any(|deviation| deviation.is_ours))
    }
}

fn learn_habits(pod: &mut Pod, habits: &mut Habits) {
    let Some(spec) = &pod.spec else { return };
    let may_have_been_eligible = spec.facts.qos == Qos::Guaranteed && spec.facts.generation > 1;
    pod.was_placed |= !pod.held.is_empty()
        || spec.facts.condition.is_some()
        || spec.intent.demand.is_some()
        || may_have_been_eligible;
    for container in pod.containers.iter().filter(|container| container.started && container.index.is_some()) {
        if let Some(expected) = spec.sizes.of_cgroup(container.index) {
            habits.learn(&container.cgroup, expected.in_force, !pod.was_placed || container.began_without_quota);
        }
    }
    if let Some(own) = &pod.cgroup {
        habits.learn(own, &spec.limits().pod, !pod.was_placed && own.state.populated);
    }
}

impl Review<'_> {
    /// Limits are judged only on what runs: before that they are still being written, and a pod that ends has its
    /// weight cut by the kubelet.
    fn pod(&mut self, pod: &mut Pod, api_connected: bool) {
        self.spec_confirmed = pod.spec_confirmed;
        let is_ending = pod.is_ending();
        let sizes = pod.spec.as_ref().map(|spec| &spec.sizes).filter(|_| api_connected && !is_ending);
        pod.resized.take_if(|resized| self.clock.passed(*resized, RESIZE_CALM));
        let is_calm = !pod.is_resizing() && pod.resized.is_none();
        let limited =
            |index, runs: bool| Some(Limited { expected: sizes.filter(|_| runs)?.of_cgroup(index)?, is_calm });
        if let Some(own) = &mut pod.cgroup {
            self.cgroup(own, limited(None, own.state.populated));
        }
        for container in &mut pod.containers {
            let runs = container.started && container.index.is_some() && container.cgroup.state.populated;
            self.cgroup(&mut container.cgroup, limited(container.index, runs));
        }
    }

    /// The kubelet may hear of a resize, and write its limits, before the agent's watch does. Taking that for drift
    /// would undo the resize, so a limit is held against a pod only once a fresh read shows no newer spec.
    fn confirmation(&mut self, uid: &Arc<str>, pod: &mut Pod) -> Option<Effect> {
        let since = self.unconfirmed_since.take()?;
        if pod.spec_asked.is_some_and(|asked| asked >= since && !self.clock.passed(asked, CONFIRM_AGAIN)) {
            return None;
        }
        let asked = self.clock.now;
        pod.spec_asked = Some(asked);
        Some(Effect::ConfirmSpec { pod: PodRef::of(pod.facts()?), key: uid.clone(), asked })
    }

    fn cgroup(&mut self, cgroup: &mut Cgroup, limited: Option<Limited>) {
        if limited.is_some_and(|limited| !limited.is_calm) {
            cgroup.deviations.end_fight(File::CpuMax);
        }
        self.compare_sets(cgroup);
        self.compare_limits(cgroup, limited);
        cgroup.deviations.update(&mut self.unmet, &cgroup.touched, self.clock);
        cgroup.touched.clear();
        self.compare_effective(cgroup);
        let (state, promise) = (&cgroup.state, &cgroup.promise);
        let (mode, kubelet, wants_pod_resources) = (self.mode, self.kubelet, &mut self.wants_pod_resources);
        let (spec_confirmed, unconfirmed_since) = (self.spec_confirmed, &mut self.unconfirmed_since);
        cgroup.deviations.judge(self.clock, |deviation, clock| {
            let is_kubelets = match deviation.expected.file() {
                File::Cpus => matches!(promise.source, Source::Kubelet | Source::KubeletPool),
                File::Mems => promise.source != Source::Numapod && kubelet.manages_memory,
                _ => false,
            };
            // A cpuset that changed may also mean that the kubelet came back with another policy.
            let is_fresh = kubelet.was_asked_since(deviation.since);
            *wants_pod_resources |= !is_fresh && (is_kubelets || (deviation.is_drift && is_set(&deviation.expected)));
            let is_certain = match &deviation.expected {
                Setting::Cpus(_) if promise.source == Source::KubeletPool => {
                    let is_quiet = clock.is_stale(kubelet.last_assigned, KUBELET_GRACE);
                    is_fresh && ((deviation.is_drift && is_quiet) || clock.passed(deviation.since, KUBELET_GRACE))
                }
                _ if is_kubelets => is_fresh,
                Setting::CpuMax(_) if promise.quota == QuotaPromise::Lifted && !deviation.is_drift => true,
                setting if is_set(setting) || spec_confirmed >= Some(deviation.since) => true,
                _ => {
                    *unconfirmed_since = (*unconfirmed_since).max(Some(deviation.since));
                    false
                }
            };
            deviation.is_ours = match mode {
                Mode::Enforce => true,
                Mode::Audit => false,
                Mode::Release => !is_kubelets && is_leftover(deviation, state),
            };
            deviation.is_due = is_certain && deviation.is_ours;
            deviation.is_shown = is_certain && (deviation.is_drift || clock.passed(deviation.since, APPLY_GRACE));
        });
    }

    fn compare_sets(&mut self, cgroup: &Cgroup) {
        let (state, promise) = (&cgroup.state, &cgroup.promise);
        let all = self.machine.online();
        let cpus = promise
            .cpus
            .as_ref()
            .filter(|&cpus| *cpus != state.cpus && !(cpus.is_empty() && is_open(&state.cpus, all)));
        let is_unbound = state.mems.is_empty() || self.all_mems.is_subset(&state.mems);
        let mems = promise.mems.as_ref().filter(|&mems| *mems != state.mems && !(mems.is_empty() && is_unbound));
        let exclusive_cpus = promise.exclusive_cpus.as_ref().filter(|&cpus| *cpus != state.cpus_exclusive);
        let partition = promise.partition.filter(|&is_root| !state.holds(&Setting::Partition(is_root)));
        let mut lacks = |setting: Setting| {
            let is_drift = cgroup.touched.contains(&setting.file());
            self.unmet.push((setting, is_drift));
        };
        cpus.cloned().map(Setting::Cpus).map(&mut lacks);
        mems.cloned().map(Setting::Mems).map(&mut lacks);
        exclusive_cpus.cloned().map(Setting::ExclusiveCpus).map(&mut lacks);
        partition.map(Setting::Partition).map(&mut lacks);
    }

    fn compare_limits(&mut self, cgroup: &Cgroup, limited: Option<Limited>) {
        let state = &cgroup.state;
        let is_touched = cgroup.touched.contains(&File::CpuMax);
        let has_quota = state.cpu_max.quota_us.is_some();
        if cgroup.promise.quota == QuotaPromise::Lifted {
            if has_quota {
                let is_drift =
                    limited.is_some_and(|limited| limited.is_calm && !limited.expected.is_kubelets_quota(state));
                self.unmet.push((Setting::CpuMax(CpuMax { quota_us: None, ..state.cpu_max }), is_drift));
            }
        // A release does not wait for a resize that may be stuck. No resize takes a quota away.
        } else if let Some(Limited { expected, .. }) =
            limited.filter(|limited| limited.is_calm || (self.mode == Mode::Release && !has_quota))
        {
            self.unmet.extend(expected.unmet_quota(cgroup, self.habits).map(|quota| (quota, has_quota || is_touched)));
        }
        if let Some(Limited { expected, is_calm: true }) = limited {
            expected.unmet(cgroup, self.habits, |setting| self.unmet.push((setting, true)));
        }
    }

    /// A parent's change raises no event on its children, so these are believed only once they have been read again.
    fn compare_effective(&self, cgroup: &mut Cgroup) {
        let (state, promise) = (&cgroup.state, &cgroup.promise);
        let lends_to_partitions = !state.cpus_exclusive.is_empty() && state.partition != Partition::Root;
        let is_off = |cpus: &&CpuSet| {
            !cpus.is_empty()
                && **cpus == state.cpus
                && **cpus != state.cpus_effective
                && cpus.is_subset(self.machine.online())
        };
        let cpus = promise.cpus.as_ref().filter(is_off).filter(|_| !lends_to_partitions && state.populated);
        let mems = promise
            .mems
            .as_ref()
            .filter(|&mems| !mems.is_empty() && *mems == state.mems && *mems != state.mems_effective);
        if cpus.is_none() && mems.is_none() {
            return cgroup.deviations.ineffective.clear();
        }
        let before = std::mem::take(&mut cgroup.deviations.ineffective);
        for expected in cpus.cloned().map(Setting::Cpus).into_iter().chain(mems.cloned().map(Setting::Mems)) {
            let since = before.iter().find(|(same, _)| *same == expected).map_or(self.clock.now, |&(_, since)| since);
            cgroup.deviations.ineffective.push((expected, since));
        }
    }
}

fn is_set(setting: &Setting) -> bool {
    matches!(setting.file(), File::Cpus | File::Mems | File::ExclusiveCpus | File::Partition)
}

/// Whether numapod could have left this behind.
fn is_leftover(deviation: &Deviation, state: &CgroupState) -> bool {
    is_set(&deviation.expected) || (deviation.expected.file() == File::CpuMax && state.cpu_max.quota_us.is_none())
}
