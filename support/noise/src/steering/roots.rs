//! Where the host's files are.

use std::path::PathBuf;

use crate::affinity;
use crate::record::Target;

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

impl Roots {
    pub(crate) fn to_write(&self, target: Target) -> PathBuf {
        match target {
            Target::DefaultAffinity => self.proc_irq.join("default_smp_affinity"),
            Target::Workqueues => self.sys.join("devices/virtual/workqueue/cpumask"),
            Target::Interrupt(number) => affinity::interrupt_file(&self.proc_irq, number),
        }
    }

    /// From Linux 6.8 the workqueues' `cpumask` reads without the CPUs of isolated partitions.
    pub(super) fn to_read(&self, target: Target) -> PathBuf {
        let path = self.to_write(target);
        let requested = (target == Target::Workqueues).then(|| path.with_file_name("cpumask_requested"));
        requested.filter(|requested| requested.exists()).unwrap_or(path)
    }
}
