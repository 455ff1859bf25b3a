//! The kernel's masks that `steer` may change.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::Lab;
use numapod_topology::{CpuId, CpuSet};

pub(crate) const DEFAULT_AFFINITY: &str = "/proc/irq/default_smp_affinity";
pub(crate) const WORKQUEUES: &str = "/sys/devices/virtual/workqueue/cpumask";

pub(crate) fn of_interrupt(number: u32) -> String {
    format!("/proc/irq/{number}/smp_affinity")
}

/// The lab has under 64 CPUs.
pub(crate) fn parse_mask(hex: &str) -> Result<CpuSet> {
    let bits = u64::from_str_radix(&hex.trim().replace(',', ""), 16).with_context(|| format!("{hex:?} is no mask"))?;
    Ok((0..u64::BITS).filter(|cpu| bits >> cpu & 1 == 1).map(CpuId).collect())
}

/// By path. Interrupts that cannot move are left out, by the mode of their files.
#[derive(Debug, PartialEq)]
pub(crate) struct Masks(pub BTreeMap<String, CpuSet>);

impl Masks {
    pub(crate) fn read(lab: &Lab) -> Result<Self> {
        let movable = "$(find /proc/irq -name smp_affinity -perm -u=w)";
        let printed = lab.ssh(&format!("grep -H . {DEFAULT_AFFINITY} {WORKQUEUES} {movable}"))?;
        let line = |line: &str| {
            let (path, mask) = line.split_once(':').with_context(|| format!("no path in {line:?}"))?;
            Ok((path.to_owned(), parse_mask(mask)?))
        };
        let masks = Self(printed.lines().map(line).collect::<Result<_>>()?);
        ensure!(masks.0.len() > 2, "no interrupt can move");
        Ok(masks)
    }

    pub(crate) fn get(&self, path: &str) -> Result<&CpuSet> {
        self.0.get(path).with_context(|| format!("{path} is no writable mask"))
    }

    pub(crate) fn ensure_off(&self, cpus: &CpuSet) -> Result<()> {
        let on = Vec::from_iter(self.0.iter().filter(|(_, mask)| !mask.is_disjoint(cpus)));
        ensure!(on.is_empty(), "CPUs {cpus} are in {on:?}");
        Ok(())
    }

    /// Writes those that have changed since they were read.
    pub(crate) fn restore(&self, lab: &Lab) -> Result<()> {
        let now = Self::read(lab)?;
        let changed = self.0.iter().filter(|(path, cpus)| now.0.get(*path).is_some_and(|now| now != *cpus));
        let writes = changed
            .map(|(path, cpus)| format!("echo {:x} >{path}\n", cpus.iter().fold(0u64, |bits, cpu| bits | 1 << cpu.0)));
        lab.ssh(&(String::from_iter(writes) + "true")).map(drop)
    }
}
