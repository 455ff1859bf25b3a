//! How often each device's interrupt has fired on each CPU.
//!
//! They come from `/sys/kernel/irq`, since `/proc/interrupts` reads as empty in a container.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use numapod_topology::{CpuId, CpuSet};

use crate::affinity;

/// Arm and RISC-V number their timers and the interrupts between CPUs as they do devices.
const NO_DEVICES: [&str; 3] = ["arch_timer", "riscv-timer", "IPI"];

/// What a 32-bit counter of the kernel's has grown by. One that falls from a low value has started anew.
pub(crate) fn increase(before: u32, after: u32) -> u64 {
    u64::from(if after < before && before <= u32::MAX / 2 { after } else { after.wrapping_sub(before) })
}

#[derive(Clone, Debug, Default)]
struct Row {
    devices: String,
    /// Without zeros, as most interrupts have only ever fired on a few CPUs. Sorted.
    counts: Vec<(CpuId, u32)>,
}

#[derive(Clone, Debug, Default)]
pub struct InterruptCounts(BTreeMap<u32, Row>);

/// One interrupt's firings on one CPU between two readings.
pub(crate) struct Firings<'a> {
    pub number: u32,
    pub devices: &'a str,
    pub cpu: CpuId,
    pub count: u64,
}

impl InterruptCounts {
    /// From the sysfs mounted at `sys`.
    pub fn read(sys: &Path) -> io::Result<Self> {
        let malformed =
            |what| io::Error::new(io::ErrorKind::InvalidData, format!("{what} is not in the kernel's format"));
        let possible = fs::read_to_string(sys.join("devices/system/cpu/possible"))?;
        let possible: CpuSet = possible.parse().map_err(|_| malformed("the list of possible CPUs"))?;
        let (root, mut rows, mut text) = (sys.join("kernel/irq"), BTreeMap::new(), String::with_capacity(4096));
        for number in affinity::numbers(&root)? {
            text.clear();
            let path = |file| root.join(format!("{number}/{file}"));
            match File::open(path("per_cpu_count")).and_then(|mut file| file.read_to_string(&mut text)) {
                Ok(_) => {}
                Err(_) if !path("").exists() => continue,
                Err(error) => return Err(error),
            }
            let fired = possible.iter().zip(text.trim().split(',')).filter(|(_, count)| *count != "0");
            let counts: Option<Vec<_>> = fired.map(|(cpu, count)| Some((cpu, count.parse().ok()?))).collect();
            let counts = counts.ok_or_else(|| malformed("a per_cpu_count"))?;
            if !counts.is_empty() {
                let devices = String::from_utf8_lossy(&fs::read(path("actions")).unwrap_or_default()).trim().to_owned();
                if !NO_DEVICES.contains(&devices.as_str()) {
                    rows.insert(number, Row { devices, counts });
                }
            }
        }
        Ok(Self(rows))
    }

    pub(crate) fn since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = Firings<'a>> {
        let rows = self.0.iter().flat_map(|(&number, row)| {
            let earlier = before.0.get(&number).map_or(&[][..], |row| &row.counts);
            row.counts.iter().map(move |&(cpu, count)| {
                let before = earlier.binary_search_by_key(&cpu, |(cpu, _)| *cpu).map_or(0, |index| earlier[index].1);
                Firings { number, devices: &row.devices, cpu, count: increase(before, count) }
            })
        });
        rows.filter(|firings| firings.count > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_may_wrap_or_start_anew() {
        assert_eq!([increase(5, 12), increase(u32::MAX - 1, 3), increase(900, 4)], [7, 5, 4]);
    }
}
