//! Words what the review found.

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::{File, Partition, Setting};
use numapod_planner::Violation;

use crate::cgroup::Cgroup;
use crate::node::Node;
use crate::pod::{Origin, Pod};
use crate::settings::{Isolation, Mode};
use crate::snapshot::{Finding, FindingKind};

/// An effective set counts as wrong only if a reading this much later still shows it.
const CONFIRMATION: SignedDuration = SignedDuration::from_secs(5);

/// A setting as its file shows it, with a word for an empty set.
pub(crate) fn shown(setting: &Setting) -> String {
    Some(setting.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "unset".into())
}

/// A cgroup, and the pod that it belongs to.
#[derive(Clone, Copy)]
struct Place<'a>(&'a Cgroup, Option<&'a Pod>);

impl Place<'_> {
    fn finding(self, kind: FindingKind, file: String, [expected, found]: [String; 2], since: Timestamp) -> Finding {
        let Self(cgroup, pod) = self;
        let (namespace, name) = match pod.and_then(Pod::facts) {
            Some(facts) => (facts.namespace.clone(), facts.name.clone()),
            None => (String::new(), cgroup.id.to_string()),
        };
        let container = match (&cgroup.id, pod.and_then(|pod| pod.container_name(&cgroup.id))) {
            (_, Some(name)) => name.to_owned(),
            (numapod_cgroupv2::CgroupId::Container(_, id), None) => id.chars().take(12).collect(),
            _ => String::new(),
        };
        Finding { kind, namespace, pod: name, container, file, expected, found, detail: String::new(), since }
    }

    fn deviations(self, findings: &mut Vec<Finding>) {
        let Self(Cgroup { state, deviations, last_read, first_seen, .. }, _) = self;
        if let Partition::Invalid(reason) = &state.partition {
            let since = deviations.get(File::Partition).map_or(*first_seen, |deviation| deviation.since);
            let values = ["root".into(), "root invalid".into()];
            let finding = self.finding(FindingKind::InvalidPartition, File::Partition.to_string(), values, since);
            findings.push(Finding { detail: reason.clone(), ..finding });
        }
        for deviation in deviations.iter().filter(|deviation| deviation.is_shown || deviation.failure.is_some()) {
            let file = deviation.expected.file();
            let (kind, detail) = match (&deviation.failure, deviations.hold(file)) {
                _ if file == File::Partition && matches!(state.partition, Partition::Invalid(_)) => continue,
                (Some(failure), _) => (FindingKind::WriteFailed, failure.error.clone()),
                (None, Some(hold)) => (
                    FindingKind::Contested,
                    format!("another writer keeps changing it; repairs wait {} s", hold.as_secs()),
                ),
                (None, None) => (FindingKind::Drift, String::new()),
            };
            let values = [shown(&deviation.expected), shown(&state.get(file))];
            findings.push(Finding { detail, ..self.finding(kind, file.to_string(), values, deviation.since) });
        }
        for (expected, since) in
            deviations.ineffective.iter().filter(|(_, since)| last_read.duration_since(*since) >= CONFIRMATION)
        {
            let found = if expected.file() == File::Cpus {
                state.cpus_effective.to_string()
            } else {
                state.mems_effective.to_string()
            };
            let finding = self.finding(
                FindingKind::Drift,
                format!("{}.effective", expected.file()),
                [shown(expected), found],
                *since,
            );
            findings.push(Finding { detail: "a cgroup above it, or a partition, overrides its set".into(), ..finding });
        }
    }
}

impl Node {
    pub(crate) fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for cgroup in self.top.iter() {
            Place(cgroup, None).deviations(&mut findings);
        }
        for pod in self.pods.values() {
            for cgroup in pod.cgroups() {
                Place(cgroup, Some(pod)).deviations(&mut findings);
            }
            self.pod_findings(pod, &mut findings);
        }
        findings.sort_by(|a, b| {
            (&a.namespace, &a.pod, &a.container, a.kind).cmp(&(&b.namespace, &b.pod, &b.container, b.kind))
        });
        findings
    }

    fn pod_findings(&self, pod: &Pod, findings: &mut Vec<Finding>) {
        if let Some(since) = pod.intruding_since.filter(|_| pod.is_intruder) {
            for (container, cpus) in self.intrusions(pod) {
                let values = [format!("none of {cpus}"), container.cgroup.state.cpus_effective.to_string()];
                let place = Place(&container.cgroup, Some(pod));
                let finding = place.finding(FindingKind::Intruder, "cpuset.cpus.effective".into(), values, since);
                findings.push(Finding {
                    detail: format!("it can run on the CPUs of {}", self.holders_of(&cpus, pod)),
                    ..finding
                });
            }
        }
        for shrink in &pod.shrinks {
            let cgroup = pod.cgroups().find(|cgroup| cgroup.id == shrink.cgroup);
            let (Some(cgroup), Some((usage, detail))) = (cgroup, &shrink.blocked) else { continue };
            let values = [format!("below {}", shrink.limit_bytes), usage.to_string()];
            let finding = Place(cgroup, Some(pod)).finding(
                FindingKind::ResizeBlocked,
                "memory.current".into(),
                values,
                shrink.since,
            );
            findings.push(Finding { detail: detail.clone(), ..finding });
        }
        let is_left = self.settings.mode == Mode::Audit && pod.origin != Origin::Planned && !pod.held.is_empty();
        if let Some(own) = pod.cgroup.as_ref().filter(|_| is_left) {
            let values = ["unset".into(), shown(&own.state.get(File::Cpus))];
            let finding =
                Place(own, Some(pod)).finding(FindingKind::LeftBehind, File::Cpus.to_string(), values, own.first_seen);
            findings.push(Finding {
                detail: "an earlier mode: enforce placed it; mode: release undoes that".into(),
                ..finding
            });
        }
    }

    fn holders_of(&self, cpus: &numapod_topology::CpuSet, intruder: &Pod) -> String {
        let holds = |pod: &&Pod| !std::ptr::eq(*pod, intruder) && !pod.held.is_disjoint(cpus);
        let mut holders = self.pods.values().filter(holds).filter_map(Pod::facts);
        match (holders.next(), holders.next()) {
            (Some(first), None) => format!("{}/{}", first.namespace, first.name),
            (Some(first), Some(_)) => format!("{}/{} and others", first.namespace, first.name),
            (None, _) => "a pod whose spec is unknown".into(),
        }
    }

    /// `requested_millis` is what the containers on the node pool ask for.
    pub(crate) fn warnings(&self, requested_millis: u64) -> Vec<String> {
        let mut warnings = Vec::new();
        let Some(allocator) = &self.allocator else { return warnings };
        let pool = allocator.node_pool().count();
        if requested_millis > u64::from(pool) * 1000 {
            let requested = numapod_podspec::quantity::format_millis(requested_millis);
            warnings.push(format!("the node pool has {pool} CPUs, but its containers request {requested}"));
        }
        for Violation { key, fault } in &self.adoption_faults {
            let holds = |key: &&String| allocator.claim(key).is_some();
            if let Some(facts) = key.as_ref().filter(holds).and_then(|key| self.pods.get(key.as_str())?.facts()) {
                warnings.push(format!("{}/{} was adopted against a rule: {fault}", facts.namespace, facts.name));
            }
        }
        let wants_partitions = self.places() && self.settings.isolation == Isolation::Partition;
        if let Some(obstacle) = self.partition_obstacle().filter(|_| wants_partitions) {
            warnings.push(format!("isolation: partition is off, and cpusets alone are used, because {obstacle}"));
        }
        let missing = self.settings.reserved_cpus.as_ref().map(|reserved| reserved - self.machine.online());
        if let Some(missing) = missing.filter(|missing| !missing.is_empty()) {
            warnings.push(format!("reservedCpus names CPUs {missing}, which are offline or do not exist"));
        }
        let unusable = self.detected.online() - self.machine.online();
        if !unusable.is_empty() {
            warnings
                .push(format!("the kubelet's root cgroup keeps pods off CPUs {unusable}; a kubelet restart adds them"));
        }
        warnings
    }
}
