//! The only ways in which a node with numapod may differ from one without. `docs/audit.md` shows the same list.

use std::fs;

use anyhow::{Result, ensure};
use numapod_tests::lab::{DEVICE_PROGRAMS, RECORD, quota_cpus, repository};
use numapod_topology::CpuSet;

/// A setting of one cgroup that has another value than on the node without numapod.
pub(super) struct Difference<'a> {
    pub name: &'a str,
    pub stock: &'a str,
    pub found: &'a str,
    /// Its value without numapod when the pod had just started, which is what the runtime was asked for.
    pub stock_at_start: &'a str,
    /// How many CPUs the cgroup can run on.
    pub cpus: u32,
    /// Whether this is an exclusive container, or its pod.
    pub is_exclusive: bool,
    pub is_in_placed_pod: bool,
    pub has_device: bool,
    pub agent: Agent,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Agent {
    Defaults,
    /// And steering.
    Partitions,
    /// It has been uninstalled, and nothing has reset what it repaired.
    Removed,
    /// A resize and a reload have come since.
    LongGone,
}

struct Allowed {
    /// As the documentation names them, with `*` for any text.
    names: &'static [&'static str],
    when: fn(&Difference) -> bool,
}

const ALLOWED: [Allowed; 5] = [
    Allowed { names: &["cpuset.cpus", "cpuset.mems", RECORD], when: is_installed },
    Allowed { names: &["cpuset.cpus.exclusive", "cpuset.cpus.partition"], when: |it| it.agent == Agent::Partitions },
    // A quota is lifted only where the cpuset is as tight.
    Allowed {
        names: &["cpu.max"],
        when: |it| {
            let is_bounded = quota_cpus(it.stock).is_ok_and(|limit| f64::from(it.cpus) <= limit);
            is_installed(it) && it.is_exclusive && it.found.starts_with("max ") && is_bounded
        },
    },
    // A stock node loses these to a reload or a resize. A placed pod has them put back.
    Allowed {
        names: &["memory.oom.group", "hugetlb.*.max"],
        when: |it| it.agent != Agent::LongGone && it.is_in_placed_pod && it.found == it.stock_at_start,
    },
    // systemd adds its copy of the runtime's device rules when it is asked for anything, or reloads.
    Allowed {
        names: &["sd_devices"],
        when: |it| {
            let others =
                if it.found == "sd_devices" { Some("(absent)") } else { it.found.strip_suffix("; sd_devices") };
            is_installed(it) && !it.has_device && others == Some(it.stock)
        },
    },
];

fn is_installed(difference: &Difference) -> bool {
    matches!(difference.agent, Agent::Defaults | Agent::Partitions)
}

/// A mask is as without numapod, unless steering has to take the pod sets out of it. It is then off them, and has
/// gained no CPU unless it would have none.
pub(super) fn is_mask_allowed(stock: &CpuSet, found: &CpuSet, pod_sets: &CpuSet, agent: Agent) -> bool {
    if agent != Agent::Partitions || stock.is_disjoint(pod_sets) {
        return found == stock;
    }
    found.is_disjoint(pod_sets) && (found.is_subset(stock) || stock.is_subset(pod_sets))
}

impl Difference<'_> {
    pub(super) fn is_allowed(&self) -> bool {
        let name = if self.name == DEVICE_PROGRAMS { "sd_devices" } else { self.name };
        let matches = |pattern: &&str| match pattern.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == *pattern,
        };
        ALLOWED.iter().any(|allowed| allowed.names.iter().any(matches) && (allowed.when)(self))
    }
}

#[test]
fn the_documentation_names_each() -> Result<()> {
    let page = fs::read_to_string(repository().join("docs/audit.md"))?;
    let names = ALLOWED.iter().flat_map(|allowed| allowed.names);
    let missing = Vec::from_iter(names.filter(|name| !page.contains(&format!("`{name}`"))));
    ensure!(missing.is_empty(), "docs/audit.md does not name {missing:?}");
    Ok(())
}
