//! Keeps one pinned worker on each exclusive CPU of its container, through any resize.
//!
//! Run it in a pod like that of `thread-per-core.yaml`. It reads `/run/numapod/assigned.cpuset` ten times a second, which
//! is ample for a grace period of a few seconds. To use inotify, watch the folder, since the file is replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{fs, thread};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

const ASSIGNED: &str = "/run/numapod/assigned.cpuset";

fn main() -> Result<(), Box<dyn Error>> {
    // A worker stops when its sender is dropped. That of `None` is not pinned, for a time with no exclusive CPUs.
    let mut workers: BTreeMap<Option<usize>, Sender<()>> = BTreeMap::new();
    loop {
        // The file is missing only if no agent ran as the container was created. To exit gets it a new container.
        let cpus = parse(&fs::read_to_string(ASSIGNED)?)?;
        let wanted = if cpus.is_empty() { vec![None] } else { cpus.into_iter().map(Some).collect() };
        workers.retain(|cpu, _| wanted.contains(cpu));
        for cpu in wanted {
            workers.entry(cpu).or_insert_with(|| {
                let (sender, stop) = mpsc::channel();
                thread::spawn(move || work(cpu, &stop).inspect_err(|error| eprintln!("CPU {cpu:?}: {error}")));
                sender
            });
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// A list such as `2-3,7`.
fn parse(list: &str) -> Result<BTreeSet<usize>, Box<dyn Error>> {
    let mut cpus = BTreeSet::new();
    for range in list.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<usize>()?..=last.parse()?);
    }
    Ok(cpus)
}

fn work(cpu: Option<usize>, stop: &Receiver<()>) -> nix::Result<()> {
    let mut only = CpuSet::new();
    cpu.iter().try_for_each(|&cpu| only.set(cpu))?;
    println!("working on CPU {cpu:?}");
    loop {
        // Again and again, since before Linux 6.2 any resize wipes a thread's affinity.
        if cpu.is_some() {
            sched_setaffinity(Pid::from_raw(0), &only)?;
        }
        // A real worker would poll its queues here, and hand them to the others before it returns.
        if stop.recv_timeout(Duration::from_millis(100)) != Err(RecvTimeoutError::Timeout) {
            break;
        }
    }
    println!("leaving CPU {cpu:?}");
    Ok(())
}
