//! Reads and writes the kernel's files that hold a mask. No file is ever created.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use numapod_topology::{CpuSet, NodeId};

use crate::mask;

/// A mask of 8,192 CPUs has 2,304 bytes.
const MAX_MASK_BYTES: usize = 4096;

pub(crate) fn interrupt_file(number: u32) -> String {
    format!("{number}/smp_affinity")
}

/// The entries of a folder whose names are numbers.
pub(crate) fn numbers(folder: &Path) -> io::Result<BTreeSet<u32>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder)? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok()));
    }
    Ok(numbers.into_iter().collect())
}

/// How many folders it holds, by its link count, which procfs keeps.
pub(crate) fn folder_count(folder: &Path) -> Option<usize> {
    usize::try_from(fs::metadata(folder).ok()?.nlink()).ok()?.checked_sub(2)
}

/// An open folder. With thousands of files, walking the whole path to each would be much of the cost.
pub(crate) struct Folder(File);

impl Folder {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    pub(crate) fn file(&self, name: &str, flags: OFlag) -> io::Result<File> {
        Ok(openat(&self.0, name, flags | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    pub(crate) fn read(&self, name: &str) -> io::Result<CpuSet> {
        self.parse_line(name, mask::parse)
    }

    pub(crate) fn write(&self, name: &str, cpus: &CpuSet) -> io::Result<()> {
        self.file(name, OFlag::O_WRONLY | OFlag::O_TRUNC)?.write_all((mask::format(cpus) + "\n").as_bytes())
    }

    /// In `/proc/irq`. From Linux 6.12 the mode tells which interrupts cannot move. Before that, only a write does.
    pub(crate) fn is_read_only(&self, number: u32) -> bool {
        let found = nix::sys::stat::fstatat(&self.0, interrupt_file(number).as_str(), nix::fcntl::AtFlags::empty());
        found.is_ok_and(|found| found.st_mode & Mode::S_IWUSR.bits() == 0)
    }

    /// In `/proc/irq`: the NUMA node of an interrupt's device, if it has one.
    pub(crate) fn device_node(&self, number: u32) -> Option<NodeId> {
        self.parse_line(&format!("{number}/node"), |text| text.trim().parse().ok().map(NodeId)).ok()
    }

    /// The kernel renders these files whole, so one read is enough.
    fn parse_line<T>(&self, name: &str, parse: impl FnOnce(&str) -> Option<T>) -> io::Result<T> {
        let mut buffer = [0; MAX_MASK_BYTES];
        let len = self.file(name, OFlag::O_RDONLY)?.read(&mut buffer)?;
        let value = str::from_utf8(&buffer[..len]).ok().and_then(parse);
        value.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not in the kernel's format"))
    }
}
