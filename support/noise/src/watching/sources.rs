//! Decides what disturbed one container's CPUs, and what would stop it. `docs/noise.md` lists the thresholds.

use std::collections::BTreeMap;
use std::time::Duration;

use numapod_topology::{CpuId, CpuSet};
use serde::Serialize;

use super::observe::Observation;
use super::threads::Owner;

/// A live host has a little of everything on every CPU. Below these, a source is that background.
const EVENTS_PER_SECOND: f64 = 10.0;
const SHARE_OF_A_CPU: f64 = 0.05;
const SHARE_OF_A_CPU_TOGETHER: f64 = 0.2;
const SHARE_OF_A_SIBLING: f64 = 0.3;
/// Less than this is not even listed.
const LISTED_SHARE: f64 = 0.005;

const PARTITION: &str = "set isolation: partition";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Kind {
    Interrupt,
    Softirq,
    KernelThread,
    HostProcess,
    PodProcess,
    Sibling,
}

impl From<Kind> for &'static str {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Interrupt => "interrupt",
            Kind::Softirq => "softirq",
            Kind::KernelThread => "kernel-thread",
            Kind::HostProcess => "host-process",
            Kind::PodProcess => "pod-process",
            Kind::Sibling => "sibling",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Events,
    Milliseconds,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Source {
    pub kind: Kind,
    pub name: String,
    pub count: u64,
    pub unit: Unit,
    /// It is more than background, and its fix needs no reboot.
    pub fixable: bool,
    pub fix: String,
}

/// For a container on `cpus`, whose cores also have the hardware threads `siblings`. What is fixable comes first.
pub fn sources(seen: &Observation, pod_uid: &str, cpus: &CpuSet, siblings: &CpuSet) -> Vec<Source> {
    let mut sources = Vec::from_iter(interrupts(seen, cpus).chain(softirqs(seen, cpus)));
    sources.extend(threads(seen, pod_uid, cpus));
    sources.extend(siblings.iter().filter_map(|cpu| sibling(seen, cpu)));
    sources.retain(|source| source.count > 0);
    sources.sort_by_key(|source| (!source.fixable, source.kind, std::cmp::Reverse(source.count)));
    sources
}

fn on<'a, T: Copy>(cpus: &'a CpuSet, by_cpu: &'a BTreeMap<CpuId, T>) -> impl Iterator<Item = T> {
    cpus.iter().filter_map(|cpu| by_cpu.get(&cpu).copied())
}

fn is_frequent(seen: &Observation, count: u64) -> bool {
    count as f64 >= EVENTS_PER_SECOND * seen.length.as_secs_f64()
}

fn timed(kind: Kind, name: String, time: Duration, fixable: bool, fix: String) -> Source {
    let count = time.as_millis().try_into().unwrap_or(u64::MAX);
    Source { kind, name, count, unit: Unit::Milliseconds, fixable, fix }
}

fn interrupts(seen: &Observation, cpus: &CpuSet) -> impl Iterator<Item = Source> {
    // A device spreads its load over many queues, so it is their sum that counts.
    let movable = seen.interrupts.values().filter(|interrupt| interrupt.can_move);
    let are_many = is_frequent(seen, movable.flat_map(|interrupt| on(cpus, &interrupt.by_cpu)).sum());
    seen.interrupts.iter().map(move |(number, interrupt)| {
        let fix = if interrupt.can_move {
            format!("add interrupts to steer, or write other CPUs to /proc/irq/{number}/smp_affinity_list")
        } else {
            format!("the kernel manages it: boot with isolcpus=managed_irq,{cpus}")
        };
        Source {
            kind: Kind::Interrupt,
            name: format!("{} (irq {number})", interrupt.devices).trim_start().into(),
            count: on(cpus, &interrupt.by_cpu).sum(),
            unit: Unit::Events,
            fixable: interrupt.can_move && are_many,
            fix,
        }
    })
}

fn softirqs(seen: &Observation, cpus: &CpuSet) -> impl Iterator<Item = Source> {
    let rps = seen.rps.iter().find(|(_, steered_to)| !steered_to.is_disjoint(cpus));
    seen.softirqs.iter().map(move |(name, by_cpu)| {
        let count = on(cpus, by_cpu).sum();
        let rps = rps.filter(|_| name == "NET_RX");
        let fix = match (name.as_str(), rps) {
            (_, Some((device, _))) => format!("take CPUs {cpus} out of /sys/class/net/{device}/queues/rx-*/rps_cpus"),
            ("TIMER" | "HRTIMER" | "SCHED", _) => format!("boot with nohz_full={cpus}"),
            ("RCU", _) => format!("boot with rcu_nocbs={cpus}"),
            _ => "it follows the interrupts here, and the container's own I/O".into(),
        };
        let fixable = rps.is_some() && is_frequent(seen, count);
        Source { kind: Kind::Softirq, name: name.clone(), count, unit: Unit::Events, fixable, fix }
    })
}

fn threads(seen: &Observation, pod_uid: &str, cpus: &CpuSet) -> Vec<Source> {
    // In the name of a systemd slice, a UID has underscores.
    let is_of_pod = |cgroup: &str| cgroup.replace('_', "-").contains(&format!("pod{pod_uid}"));
    let (mut sources, mut small) = (Vec::new(), Duration::ZERO);
    for (runner, ran) in &seen.threads {
        let (name, pid) = (&runner.name, ran.pid);
        let time = on(cpus, &ran.by_cpu).fold(Duration::ZERO, Duration::saturating_add);
        let (kind, can_move, fix) = match &runner.owner {
            Owner::Pod { cgroup, allowed } if is_of_pod(cgroup) && allowed.is_subset(cpus) => continue,
            Owner::Pod { .. } => (Kind::PodProcess, true, "`numapod audit` names the cgroup that lets it in".into()),
            Owner::Host { cgroup } => match cgroup.rsplit('/').find(|unit| unit.ends_with(".service")) {
                Some(unit) => (Kind::HostProcess, true, format!("{PARTITION}, or AllowedCPUs= on {unit}")),
                None => (Kind::HostProcess, true, format!("{PARTITION}, or move it with taskset")),
            },
            Owner::Kernel { .. } if name == "kworker/u*" => {
                (Kind::KernelThread, true, "add workqueues to steer".into())
            }
            Owner::Kernel { .. } if name.starts_with("irq/") => {
                (Kind::KernelThread, false, "it follows its interrupt".into())
            }
            Owner::Kernel { can_move: true } => {
                (Kind::KernelThread, true, format!("move it with taskset -pc CPUS {pid}"))
            }
            Owner::Kernel { can_move: false } => (
                Kind::KernelThread,
                false,
                format!("it is bound to its CPU: boot with nohz_full={cpus} for less of it"),
            ),
        };
        let is_busy = time >= seen.length.mul_f64(SHARE_OF_A_CPU);
        if kind == Kind::HostProcess && !is_busy {
            small = small.saturating_add(time);
        }
        if time >= seen.length.mul_f64(LISTED_SHARE) {
            let name = if kind == Kind::KernelThread { name.clone() } else { format!("{name} (pid {pid})") };
            sources.push(timed(kind, name, time, can_move && is_busy, fix));
        }
    }
    if small >= seen.length.mul_f64(SHARE_OF_A_CPU_TOGETHER) {
        sources.push(timed(Kind::HostProcess, "all small ones together".into(), small, true, PARTITION.into()));
    }
    sources
}

fn sibling(seen: &Observation, cpu: CpuId) -> Option<Source> {
    let share = seen.busy.get(&cpu).copied().filter(|share| *share >= LISTED_SHARE)?.min(1.0);
    let fix = "annotate the pod numapod.io/whole-cores: \"true\", and ask for whole cores".into();
    Some(timed(Kind::Sibling, format!("CPU {cpu}"), seen.length.mul_f64(share), share >= SHARE_OF_A_SIBLING, fix))
}
