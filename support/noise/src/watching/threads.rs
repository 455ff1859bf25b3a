//! Where each thread of the host spends its time, by sampling.
//!
//! The kernel keeps only a thread's total time and its last CPU. What it ran between two samples is put on that CPU.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use numapod_topology::{CpuId, CpuSet};
use procfs::process::{Process, Stat, StatFlags, Task, all_processes_with_root};
use procfs::{ProcError, ProcResult};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Kernel {
        can_move: bool,
    },
    Host {
        cgroup: String,
    },
    /// With the CPUs that the thread may use.
    Pod {
        cgroup: String,
        allowed: CpuSet,
    },
}

/// Processes of one name and owner count as one, so that a crowd of small ones adds up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Runner {
    pub name: String,
    pub owner: Owner,
}

#[derive(Debug, Default)]
pub(super) struct Ran {
    /// One of its processes.
    pub pid: i32,
    pub by_cpu: BTreeMap<CpuId, Duration>,
}

#[derive(Default)]
pub(super) struct Threads {
    /// By thread id and start time. `None` before the first sample.
    totals: Option<HashMap<(i32, u64), Duration>>,
    pub ran: BTreeMap<Runner, Ran>,
    /// Only the host's PID namespace has kernel threads, and `hidepid` hides them along with others' processes.
    pub sees_host: bool,
}

impl Threads {
    /// `own_pid` is left out.
    pub(super) fn sample(&mut self, proc: &Path, watched: &CpuSet, own_pid: Option<i32>) -> ProcResult<()> {
        let mut totals = HashMap::new();
        for process in all_processes_with_root(proc)? {
            let process = match process {
                Err(ProcError::NotFound(_)) => continue,
                process => process?,
            };
            // Processes end at any moment, so one that cannot be read is passed over.
            for task in process.tasks().into_iter().flatten().flatten().filter(|task| Some(task.pid) != own_pid) {
                let Ok(stat) = task.stat() else { continue };
                self.sees_host |= has_flag(&stat, StatFlags::PF_KTHREAD);
                let (key, total) = ((task.tid, stat.starttime), time_run(&task, &stat));
                totals.insert(key, total);
                let Some(before) = &self.totals else { continue };
                let time = total.saturating_sub(before.get(&key).copied().unwrap_or_default());
                let cpu = stat.processor.and_then(|cpu| cpu.try_into().ok()).map(CpuId);
                if let Some(cpu) = cpu.filter(|cpu| watched.contains(*cpu) && !time.is_zero())
                    && let Some(runner) = identify(&process, &task, stat)
                {
                    let ran = self.ran.entry(runner).or_default();
                    ran.pid = process.pid;
                    let sum = ran.by_cpu.entry(cpu).or_default();
                    *sum = sum.saturating_add(time);
                }
            }
        }
        self.totals = Some(totals);
        Ok(())
    }
}

fn has_flag(stat: &Stat, flag: StatFlags) -> bool {
    stat.flags & flag.bits() != 0
}

/// Some kernels lack `schedstat` or fill it with zeros. `stat` has only hundredths of a second.
fn time_run(task: &Task, stat: &Stat) -> Duration {
    match task.schedstat() {
        Ok(exact) if exact.sum_exec_runtime > 0 => Duration::from_nanos(exact.sum_exec_runtime),
        _ => Duration::from_millis(
            stat.utime.saturating_add(stat.stime).saturating_mul(1000) / procfs::ticks_per_second(),
        ),
    }
}

fn identify(process: &Process, task: &Task, stat: Stat) -> Option<Runner> {
    if has_flag(&stat, StatFlags::PF_KTHREAD) {
        let owner = Owner::Kernel { can_move: !has_flag(&stat, StatFlags::PF_NO_SETAFFINITY) };
        // A worker's name changes with each piece of work, and all unbound ones have the same fix.
        let name = match stat.comm.strip_prefix("kworker/") {
            Some(rest) if rest.starts_with('u') => "kworker/u*".into(),
            Some(rest) => format!("kworker/{}", rest.split(':').next().unwrap_or(rest)),
            None => stat.comm,
        };
        return Some(Runner { name, owner });
    }
    let cgroups = process.cgroups().map(|cgroups| cgroups.0).unwrap_or_default();
    let cgroup = cgroups.into_iter().find(|cgroup| cgroup.hierarchy == 0).map(|it| it.pathname).unwrap_or_default();
    let owner = if cgroup.contains("kubepods") {
        let ranges = task.status().ok()?.cpus_allowed_list?;
        Owner::Pod { cgroup, allowed: ranges.into_iter().flat_map(|(first, last)| first..=last).map(CpuId).collect() }
    } else {
        Owner::Host { cgroup }
    };
    Some(Runner { name: process.stat().map_or(stat.comm, |leader| leader.comm), owner })
}
