//! Where the host's masks are.

use std::io;
use std::path::PathBuf;

use numapod_topology::CpuSet;

use crate::affinity::{self, Folder};
use crate::record::Target;

const WORKQUEUES: &str = "devices/virtual/workqueue";

#[derive(Clone, Debug)]
pub struct Roots {
    /// The host's `/proc/irq`.
    pub proc_irq: PathBuf,
    pub sys: PathBuf,
    /// The folder of irqbalance's socket.
    pub irqbalance: PathBuf,
    /// The record's file.
    pub record: PathBuf,
}

fn file_name(target: Target) -> String {
    match target {
        Target::DefaultAffinity => "default_smp_affinity".into(),
        Target::Workqueues => "cpumask".into(),
        Target::Interrupt(number) => affinity::interrupt_file(number),
    }
}

impl Roots {
    pub(crate) fn path(&self, target: Target) -> PathBuf {
        let folder = if target == Target::Workqueues { &self.sys.join(WORKQUEUES) } else { &self.proc_irq };
        folder.join(file_name(target))
    }

    pub(super) fn open(&self) -> Folders {
        let open = |path: &PathBuf| Folder::open(path).map_err(|error| error.kind());
        Folders { proc_irq: open(&self.proc_irq), workqueues: open(&self.sys.join(WORKQUEUES)) }
    }
}

pub(super) struct Folders {
    pub proc_irq: Result<Folder, io::ErrorKind>,
    workqueues: Result<Folder, io::ErrorKind>,
}

impl Folders {
    fn of(&self, target: Target) -> io::Result<&Folder> {
        let folder = if target == Target::Workqueues { &self.workqueues } else { &self.proc_irq };
        folder.as_ref().map_err(|kind| (*kind).into())
    }

    pub(super) fn read(&self, target: Target) -> io::Result<CpuSet> {
        let folder = self.of(target)?;
        // From Linux 6.8 the workqueues' `cpumask` reads without the CPUs of isolated partitions.
        match (target == Target::Workqueues).then(|| folder.read("cpumask_requested")) {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            Some(Ok(requested)) => Ok(requested),
            _ => folder.read(&file_name(target)),
        }
    }

    pub(super) fn write(&self, target: Target, cpus: &CpuSet) -> io::Result<()> {
        self.of(target)?.write(&file_name(target), cpus)
    }
}
