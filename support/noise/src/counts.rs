//! How often each device's interrupt has fired on each CPU.
//!
//! They come from `/sys/kernel/irq`, since `/proc/interrupts` reads as empty in a container.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::Path;

use nix::fcntl::OFlag;
use numapod_topology::{CpuId, CpuSet};

use crate::affinity::{self, Folder};

const MAX_FILE_BYTES: u64 = 1 << 17;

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
        let (root, possible) = (sys.join("kernel/irq"), Vec::from_iter(&possible));
        let (folder, mut rows, mut text) = (Folder::open(&root)?, BTreeMap::new(), Vec::with_capacity(4096));
        for number in affinity::numbers(&root)? {
            let read = |name: &str, text: &mut Vec<u8>| {
                text.clear();
                folder.file(&format!("{number}/{name}"), OFlag::O_RDONLY)?.take(MAX_FILE_BYTES).read_to_end(text)
            };
            match read("per_cpu_count", &mut text) {
                Ok(_) => {}
                Err(_) if !root.join(number.to_string()).exists() => continue,
                Err(error) => return Err(error),
            }
            let cells = possible.iter().zip(text.trim_ascii().split(|byte| *byte == b','));
            let fired = cells.filter(|(_, count)| !matches!(count, [b'0']));
            let counts = fired.map(|(cpu, count)| Some((*cpu, str::from_utf8(count).ok()?.parse().ok()?)));
            let counts: Vec<_> = counts.collect::<Option<_>>().ok_or_else(|| malformed("a per_cpu_count"))?;
            if !counts.is_empty() {
                let _unnamed = read("actions", &mut text);
                let devices = String::from_utf8_lossy(text.trim_ascii()).into_owned();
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
