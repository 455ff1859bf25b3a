//! Reads and writes the kernel's files that hold a mask. No file is ever created.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use numapod_topology::{CpuSet, NodeId};

use crate::mask;

/// A mask of 8,192 CPUs has 2,304 bytes.
const MAX_MASK_BYTES: usize = 4096;

pub(crate) struct Affinity {
    pub cpus: CpuSet,
    /// From Linux 6.12 the mode tells which interrupts cannot move. Before that, only a write does.
    pub is_read_only: bool,
}

pub(crate) fn interrupt_file(proc_irq: &Path, number: u32) -> PathBuf {
    proc_irq.join(format!("{number}/smp_affinity"))
}

/// The entries of a folder whose names are numbers.
pub(crate) fn numbers(folder: &Path) -> io::Result<BTreeSet<u32>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder)? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok()));
    }
    Ok(numbers.into_iter().collect())
}

pub(crate) fn read(path: &Path) -> io::Result<Affinity> {
    let file = File::open(path)?;
    let cpus = parse_line(&file, mask::parse)?;
    Ok(Affinity { cpus, is_read_only: file.metadata()?.permissions().readonly() })
}

/// The NUMA node of an interrupt's device, if it has one.
pub(crate) fn device_node(proc_irq: &Path, number: u32) -> Option<NodeId> {
    let file = File::open(proc_irq.join(format!("{number}/node"))).ok()?;
    parse_line(&file, |text| text.trim().parse().ok().map(NodeId)).ok()
}

/// The kernel renders these files whole, so one read is enough.
fn parse_line<T>(mut file: &File, parse: impl FnOnce(&str) -> Option<T>) -> io::Result<T> {
    let mut buffer = [0; MAX_MASK_BYTES];
    let len = file.read(&mut buffer)?;
    let value = str::from_utf8(&buffer[..len]).ok().and_then(parse);
    value.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not in the kernel's format"))
}

pub(crate) fn write(path: &Path, cpus: &CpuSet) -> io::Result<()> {
    File::options().write(true).truncate(true).open(path)?.write_all((mask::format(cpus) + "\n").as_bytes())
}
