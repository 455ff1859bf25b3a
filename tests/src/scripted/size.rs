//! What the kubelet writes to cgroups for a pod's spec. It shares no code with numapod, which it is to check.

use numapod_nri::Resources;
use serde_json::Value;

use super::Cgroup;

const PERIOD_US: u64 = 100_000;
const LEAST_QUOTA_US: u64 = 1000;

/// CPU in millicores, and memory in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Size {
    pub cpu_request: Option<u64>,
    pub cpu_limit: Option<u64>,
    pub memory_limit: Option<u64>,
}

/// Reads whole numbers, `m`, `Mi` and `Gi`. Anything else counts as not set.
fn thousandths(quantity: &Value) -> Option<u64> {
    let units = [("m", 1), ("Mi", 1000 << 20), ("Gi", 1000 << 30), ("", 1000)];
    let text = quantity.as_str()?;
    units.into_iter().find_map(|(unit, factor)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(factor))
}

/// The containers in one list of a spec.
pub(super) fn containers<'a>(spec: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    spec[list].as_array().into_iter().flatten()
}

pub(super) fn is_sidecar(init_container: &Value) -> bool {
    init_container["restartPolicy"] == "Always"
}

/// Sidecars, then app containers.
pub(super) fn long_running(spec: &Value) -> impl Iterator<Item = &Value> {
    containers(spec, "initContainers").filter(|it| is_sidecar(it)).chain(containers(spec, "containers"))
}

pub(super) fn qos_class(spec: &Value) -> &'static str {
    let blocks: Vec<&Value> = match spec.get("resources") {
        Some(pod) => vec![pod],
        None => containers(spec, "initContainers")
            .chain(containers(spec, "containers"))
            .map(|it| &it["resources"])
            .collect(),
    };
    let guarantees =
        |block: &Value, name| block["limits"][name].is_string() && block["limits"][name] == block["requests"][name];
    if blocks.iter().all(|block| guarantees(block, "cpu") && guarantees(block, "memory")) {
        "Guaranteed"
    } else if blocks.iter().all(|block| block["requests"].is_null() && block["limits"].is_null()) {
        "BestEffort"
    } else {
        "Burstable"
    }
}

impl Size {
    fn read(resources: &Value) -> Self {
        Self {
            cpu_request: thousandths(&resources["requests"]["cpu"]),
            cpu_limit: thousandths(&resources["limits"]["cpu"]),
            memory_limit: thousandths(&resources["limits"]["memory"]).map(|amount| amount / 1000),
        }
    }

    /// With what it inherits from `spec.resources`.
    pub(super) fn of_container(spec: &Value, container: &Value) -> Self {
        let (own, pod) = (Self::read(&container["resources"]), Self::read(&spec["resources"]));
        let cpu_limit = own.cpu_limit.or(pod.cpu_limit);
        Self {
            cpu_request: own.cpu_request.or(cpu_limit),
            cpu_limit,
            memory_limit: own.memory_limit.or(pod.memory_limit),
        }
    }

    /// Plain init containers are taken to come before every sidecar.
    pub(super) fn of_pod(spec: &Value) -> Self {
        let total = |amount: fn(Self) -> Option<u64>| {
            let of = |container: &Value| amount(Self::read(&container["resources"]));
            let sum = long_running(spec).map(of).sum::<Option<u64>>()?;
            containers(spec, "initContainers").try_fold(sum, |most, init| Some(most.max(of(init)?)))
        };
        let pod = Self::read(&spec["resources"]);
        Self {
            cpu_request: pod.cpu_request.or(total(|size| size.cpu_request.or(Some(0)))),
            cpu_limit: pod.cpu_limit.or(total(|size| size.cpu_limit)),
            memory_limit: pod.memory_limit.or(total(|size| size.memory_limit)),
        }
    }

    fn shares(self) -> u64 {
        (self.cpu_request.unwrap_or(0) * 1024 / 1000).clamp(2, 262_144)
    }

    fn quota_us(self, cpu_quota: bool) -> Option<u64> {
        self.cpu_limit.filter(|_| cpu_quota).map(|millis| (millis * PERIOD_US / 1000).max(LEAST_QUOTA_US))
    }

    /// `resources` with this size in place of their own.
    pub(super) fn over(self, resources: Resources, cpu_quota: bool) -> Resources {
        Resources {
            cpu_shares: Some(self.shares()),
            cpu_quota_us: self.quota_us(cpu_quota),
            cpu_period_us: Some(PERIOD_US),
            memory_limit_bytes: self.memory_limit,
            ..resources
        }
    }

    pub(super) fn write(self, cgroup: &Cgroup, cpu_quota: bool) {
        write_limits(&self.over(Resources::default(), cpu_quota), cgroup);
    }
}

/// All but the cpuset: memory first, then CPU.
pub(super) fn write_limits(resources: &Resources, cgroup: &Cgroup) {
    let or_max = |limit: Option<u64>| limit.map_or_else(|| "max".into(), |limit| limit.to_string());
    cgroup.set("memory.max", &or_max(resources.memory_limit_bytes));
    if let Some(shares) = resources.cpu_shares {
        cgroup.set("cpu.weight", &(1 + (shares - 2) * 9999 / 262_142).to_string());
    }
    let period_us = resources.cpu_period_us.unwrap_or(PERIOD_US);
    cgroup.set("cpu.max", &format!("{} {period_us}", or_max(resources.cpu_quota_us)));
    for &(page_bytes, bytes) in &resources.hugepage_limits {
        let size = if page_bytes == 1 << 30 { "1GB".into() } else { format!("{}MB", page_bytes >> 20) };
        for file in ["max", "rsvd.max"] {
            cgroup.set(&format!("hugetlb.{size}.{file}"), &bytes.to_string());
        }
    }
    if let Some(is_on) = resources.oom_group {
        cgroup.set("memory.oom.group", &u8::from(is_on).to_string());
    }
    if let Some(limit) = resources.swap_max_bytes {
        cgroup.set("memory.swap.max", &or_max(limit));
    }
}
