//! What containers write down about their own lives, read through `/proc/PID/root`.

use anyhow::{Result, ensure};
use numapod_tests::lab::{Lab, View, eventually};
use numapod_topology::CpuSet;

/// Uses only the shell's own commands, so that it is the first thing that the container does.
pub(crate) const NOTE_FIRST_CPUS: &str =
    "while read -r key cpus; do [ $key = Cpus_allowed_list: ] && echo $cpus >/first-cpus; done </proc/self/status";

pub(crate) const COUNT: &str = "n=0; while :; do echo $n >>/count; n=$((n + 1)); sleep 1; done &";

pub(crate) fn read_file(lab: &Lab, view: &View, pod: &str, container: &str, path: &str) -> Result<String> {
    lab.ssh(&format!("cat /proc/{}/root{path}", view.container(pod, container)?.first_pid()?))
}

/// The CPUs that `app` of this pod had as it began.
pub(crate) fn first_cpus(lab: &Lab, pod: &str) -> Result<CpuSet> {
    lab.until("the container has noted its CPUs", |view| {
        let cpus: CpuSet = read_file(lab, view, pod, "app", "/first-cpus")?.trim().parse()?;
        ensure!(!cpus.is_empty(), "it is still writing");
        Ok(cpus)
    })
}

/// The process that counts in `db/app`.
pub(crate) struct Witness {
    pid: u32,
}

impl Witness {
    pub(crate) fn find(lab: &Lab) -> Result<Self> {
        lab.until("db/app runs", |view| Ok(Self { pid: view.container("db", "app")?.first_pid()? }))
    }

    /// Fails unless the same process is still counting, and has missed no number.
    pub(crate) fn ensure_unbroken(&self, lab: &Lab) -> Result<()> {
        let read = || lab.ssh(&format!("cat /proc/{}/root/count", self.pid));
        let before = read()?;
        let after = eventually("db/app counts on", || {
            let now = read()?;
            ensure!(now.len() > before.len(), "it has stopped");
            Ok(now)
        })?;
        let gap = after.lines().enumerate().find(|(expected, line)| expected.to_string() != *line);
        ensure!(gap.is_none(), "the count has a gap: {gap:?}");
        Ok(())
    }
}
