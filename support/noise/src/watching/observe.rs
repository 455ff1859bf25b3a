//! Reads the kernel's counters at the start and at the end of a watch.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use numapod_topology::{CpuId, CpuSet};

use super::threads::{Ran, Runner, Threads};
use crate::affinity::Folder;
use crate::counts::{InterruptCounts, increase};
use crate::mask;
use crate::record::{Record, boot_id};

#[derive(Clone, Debug)]
pub struct Roots {
    pub proc: PathBuf,
    pub sys: PathBuf,
    /// The agent's record of steering, which lists the interrupts that the kernel refused to move.
    pub record: PathBuf,
}

#[derive(Debug)]
pub(super) struct Interrupt {
    pub devices: String,
    pub can_move: bool,
    pub by_cpu: BTreeMap<CpuId, u64>,
}

/// What happened during a watch.
#[derive(Debug, Default)]
pub struct Observation {
    pub(super) length: Duration,
    pub(super) interrupts: BTreeMap<u32, Interrupt>,
    pub(super) softirqs: BTreeMap<String, BTreeMap<CpuId, u64>>,
    pub(super) threads: BTreeMap<Runner, Ran>,
    /// The share of the time in which each CPU was not idle.
    pub(super) busy: BTreeMap<CpuId, f64>,
    /// The CPUs to which each network device hands its received packets.
    pub(super) rps: BTreeMap<String, CpuSet>,
    /// What could not be seen, each with the cause. While there is any, no source is no all-clear.
    pub unjudged: Vec<String>,
}

type Softirqs = BTreeMap<(String, CpuId), u32>;
/// Busy ticks, and all ticks.
type CpuTimes = BTreeMap<CpuId, (u64, u64)>;

pub struct Watch {
    roots: Roots,
    cpus: CpuSet,
    own_pid: Option<i32>,
    interrupts: io::Result<InterruptCounts>,
    softirqs: io::Result<Softirqs>,
    times: io::Result<CpuTimes>,
    threads: Result<Threads, String>,
}

impl Watch {
    pub fn start(roots: Roots, cpus: CpuSet) -> Self {
        // By this procfs's numbering, which may be another namespace's.
        let own_pid = fs::read_link(roots.proc.join("self")).ok().and_then(|pid| pid.to_str()?.parse().ok());
        let mut watch = Self {
            interrupts: InterruptCounts::read(&roots.sys),
            softirqs: read_softirqs(&roots.proc),
            times: read_times(&roots.proc),
            threads: Ok(Threads::default()),
            roots,
            cpus,
            own_pid,
        };
        watch.sample();
        watch
    }

    /// Notes where each thread is. Call it a few times a second.
    pub fn sample(&mut self) {
        if let Ok(threads) = &mut self.threads
            && let Err(error) = threads.sample(&self.roots.proc, &self.cpus, self.own_pid)
        {
            self.threads = Err(error.to_string());
        }
    }

    /// `length` is the time since the start.
    pub fn finish(mut self, length: Duration) -> Observation {
        self.sample();
        let Self { roots, cpus, interrupts, softirqs, times, threads, .. } = self;
        let mut seen = Observation { length, rps: read_rps(&roots.sys), ..Observation::default() };
        let unreadable = |what, path: PathBuf, error| format!("{what}, as {} cannot be read: {error}", path.display());

        match interrupts.and_then(|before| Ok((before, InterruptCounts::read(&roots.sys)?))) {
            Ok((before, after)) => seen.interrupts = fired(&roots, &cpus, &before, &after),
            Err(error) => seen.unjudged.push(unreadable("interrupts", roots.sys.join("kernel/irq"), error)),
        }
        match softirqs.and_then(|before| Ok((before, read_softirqs(&roots.proc)?))) {
            Ok((before, after)) => after.into_iter().for_each(|(key, count)| {
                let count = before.get(&key).map_or(0, |before| increase(*before, count));
                seen.softirqs.entry(key.0).or_default().insert(key.1, count);
            }),
            Err(error) => seen.unjudged.push(unreadable("softirqs", roots.proc.join("softirqs"), error)),
        }
        match times.and_then(|before| Ok((before, read_times(&roots.proc)?))) {
            Ok((before, after)) => seen.busy.extend(after.into_iter().filter_map(|(cpu, (busy, all))| {
                let (busy_before, all_before) = before.get(&cpu)?;
                Some((cpu, busy.saturating_sub(*busy_before) as f64 / all.saturating_sub(*all_before).max(1) as f64))
            })),
            Err(error) => seen.unjudged.push(unreadable("sibling threads", roots.proc.join("stat"), error)),
        }
        match threads {
            Ok(threads) if threads.sees_host => seen.threads = threads.ran,
            Ok(_) => seen.unjudged.push(
                "host processes, kernel threads and packet steering, as they are hidden here: run this on the node as root"
                    .into(),
            ),
            Err(error) => seen.unjudged.push(format!("host processes and kernel threads: {error}")),
        }
        seen
    }
}

fn fired(roots: &Roots, cpus: &CpuSet, before: &InterruptCounts, after: &InterruptCounts) -> BTreeMap<u32, Interrupt> {
    let record = Record::load(&roots.record, &boot_id(&roots.proc));
    let refused: BTreeSet<u32> = record.map(|record| record.refused).unwrap_or_default();
    let (proc_irq, mut interrupts) = (Folder::open(&roots.proc.join("irq")), BTreeMap::new());
    for firings in after.since(before).filter(|firings| cpus.contains(firings.cpu)) {
        let interrupt = interrupts.entry(firings.number).or_insert_with(|| {
            let is_read_only = proc_irq.as_ref().is_ok_and(|folder| folder.is_read_only(firings.number));
            let can_move = !is_read_only && !refused.contains(&firings.number);
            Interrupt { devices: firings.devices.into(), can_move, by_cpu: BTreeMap::new() }
        });
        interrupt.by_cpu.insert(firings.cpu, firings.count);
    }
    interrupts
}

/// A file that a runtime has masked reads as empty, which must not pass for quiet.
fn read_table<K, V>(path: &Path, parse: impl FnOnce(&str) -> Option<BTreeMap<K, V>>) -> io::Result<BTreeMap<K, V>> {
    let table = parse(&fs::read_to_string(path)?).filter(|table| !table.is_empty());
    table.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not in the kernel's format"))
}

fn read_softirqs(proc: &Path) -> io::Result<Softirqs> {
    read_table(&proc.join("softirqs"), |text| {
        let (mut lines, mut counts) = (text.lines(), Softirqs::new());
        let columns = lines.next()?.split_whitespace().map(|name| name.strip_prefix("CPU")?.parse().ok().map(CpuId));
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        for (kind, row) in lines.filter_map(|line| line.split_once(':')) {
            for (cpu, count) in columns.iter().zip(row.split_whitespace()) {
                counts.insert((kind.trim().into(), *cpu), count.parse().ok()?);
            }
        }
        Some(counts)
    })
}

/// `procfs` drops the CPUs' numbers, and an offline CPU has no line.
fn read_times(proc: &Path) -> io::Result<CpuTimes> {
    read_table(&proc.join("stat"), |text| {
        let line = |line: &str| {
            let (cpu, ticks) = line.strip_prefix("cpu")?.split_once(' ')?;
            let ticks: Vec<u64> = ticks.split_whitespace().map(|it| it.parse().ok()).collect::<Option<_>>()?;
            let [user, nice, system, idle, iowait, irq, softirq, steal, ..] = ticks[..] else { return None };
            let sum = |ticks: &[u64]| ticks.iter().copied().fold(0, u64::saturating_add);
            let busy = sum(&[user, nice, system, irq, softirq]);
            Some((CpuId(cpu.parse().ok()?), (busy, sum(&[busy, idle, iowait, steal]))))
        };
        Some(text.lines().filter_map(line).collect())
    })
}

fn read_rps(sys: &Path) -> BTreeMap<String, CpuSet> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let of_device = |device: fs::DirEntry| {
        let masks = entries(device.path().join("queues"))
            .filter_map(|queue| mask::parse(&fs::read_to_string(queue.path().join("rps_cpus")).ok()?));
        (device.file_name().to_string_lossy().into_owned(), masks.fold(CpuSet::new(), |all, cpus| &all | &cpus))
    };
    entries(sys.join("class/net")).map(of_device).collect()
}
