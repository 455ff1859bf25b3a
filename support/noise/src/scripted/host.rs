//! `proc`, `sys` and `run` as ordinary files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use numapod_topology::{CpuId, CpuSet};

use crate::record::FILE_NAME;
use crate::steering::{Roots, Target};
use crate::{mask, watching};

pub struct Host {
    folder: PathBuf,
    cpus: u32,
}

impl Host {
    /// With no interrupts, and every CPU in the two shared masks.
    pub fn new(folder: &Path, cpus: u32) -> Self {
        let host = Self { folder: folder.into(), cpus };
        let all = format!("0-{}", cpus - 1);
        [Target::DefaultAffinity, Target::Workqueues].into_iter().for_each(|target| host.set(target, &all));
        host.write("sys/devices/system/cpu/possible", &all);
        for name in ["run", "sys/kernel/irq"] {
            fs::create_dir_all(folder.join(name)).expect("a folder");
        }
        host
    }

    pub fn roots(&self) -> Roots {
        let path = |name| self.folder.join(name);
        Roots {
            proc_irq: path("proc/irq"),
            sys: path("sys"),
            irqbalance: path("run/irqbalance"),
            record: path(FILE_NAME),
        }
    }

    pub fn watching_roots(&self) -> watching::Roots {
        let Roots { sys, record, .. } = self.roots();
        watching::Roots { proc: self.folder.join("proc"), sys, record }
    }

    /// Replaces a file in one step, as a running agent may be reading it.
    pub fn write(&self, name: impl AsRef<Path>, line: &str) {
        let (path, draft) = (self.folder.join(name), self.folder.join("draft"));
        let made = path.parent().map_or(Ok(()), fs::create_dir_all);
        made.and_then(|()| fs::write(&draft, format!("{line}\n")))
            .and_then(|()| fs::rename(draft, path))
            .expect("a file");
    }

    /// `node` is -1 for a device that has none.
    pub fn add_interrupt(&self, number: u32, device: &str, node: i32, list: &str) {
        // The kernel's folder has its files from the start.
        self.write("new/node", &node.to_string());
        self.write("new/smp_affinity", &mask::format(&list.parse().expect("a CPU list")));
        fs::rename(self.folder.join("new"), self.folder.join(format!("proc/irq/{number}"))).expect("a new interrupt");
        self.write(format!("sys/kernel/irq/{number}/actions"), device);
        self.set_counts(number, &[]);
    }

    /// Gives an interrupt the mode of one that the kernel manages.
    pub fn manage(&self, number: u32) {
        let path = self.roots().path(Target::Interrupt(number));
        fs::set_permissions(path, fs::Permissions::from_mode(0o444)).expect("the interrupt exists");
    }

    /// As pairs of CPU and count.
    pub fn set_counts(&self, number: u32, counts: &[(u32, u32)]) {
        let count = |cpu| counts.iter().find(|it| it.0 == cpu).map_or(0, |it| it.1).to_string();
        self.write(
            format!("sys/kernel/irq/{number}/per_cpu_count"),
            &Vec::from_iter((0..self.cpus).map(count)).join(","),
        );
    }

    pub fn set(&self, target: Target, list: &str) {
        self.write(self.roots().path(target), &mask::format(&list.parse().expect("a CPU list")));
    }

    /// As a list. Empty in the middle of a write.
    pub fn get(&self, target: Target) -> String {
        let text = fs::read_to_string(self.roots().path(target)).expect("the mask exists");
        mask::parse(&text).unwrap_or_default().to_string()
    }

    /// Fills `softirqs` with one kind, and `stat` with the busy ticks of each CPU out of `ticks`.
    pub fn set_activity(
        &self,
        softirq: &str,
        softirqs: impl Fn(CpuId) -> u32,
        ticks: u32,
        busy: impl Fn(CpuId) -> u32,
    ) {
        let cpus: CpuSet = (0..self.cpus).map(CpuId).collect();
        let each = |text: &dyn Fn(CpuId) -> String| cpus.iter().map(text).collect::<String>();
        let (header, row) = (each(&|cpu| format!("  CPU{cpu}")), each(&|cpu| format!("  {}", softirqs(cpu))));
        self.write("proc/softirqs", &format!("{header}\n  {softirq}:{row}"));
        let lines = each(&|cpu| format!("cpu{cpu} {} 0 0 {} 0 0 0 0 0 0\n", busy(cpu), ticks - busy(cpu)));
        self.write("proc/stat", &format!("cpu  1 0 0 1 0 0 0 0 0 0\n{lines}ctxt 1"));
    }

    /// A process of one thread that last ran on `cpu`. `cgroup` is `None` for a kernel thread.
    pub fn set_process(&self, pid: u32, name: &str, cgroup: Option<&str>, allowed: &str, cpu: u32, millis: u64) {
        // PF_KTHREAD, with PF_NO_SETAFFINITY for a worker.
        let flags = cgroup.map_or(if name.starts_with("kworker") { 0x0420_0000 } else { 0x0020_0000 }, |_| 0);
        let stat = format!("{pid} ({name}) R 1 1 1 0 -1 {flags} {}{cpu}{}", "0 ".repeat(29), " 0".repeat(13));
        let ids = format!(
            "State:\tR\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t1\nTracerPid:\t0\nUid:\t0\t0\t0\t0\nGid:\t0\t0\t0\t0"
        );
        let zeros = ["SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt", "CapInh", "CapPrm", "CapEff", "FDSize"];
        let zeros = zeros.map(|field| format!("{field}:\t0\n")).concat();
        let status =
            format!("Name:\t{name}\n{ids}\nGroups:\t\nThreads:\t1\nSigQ:\t0/1\n{zeros}Cpus_allowed_list:\t{allowed}");
        let task = format!("proc/{pid}/task/{pid}");
        self.write(format!("proc/{pid}/stat"), &stat);
        self.write(format!("proc/{pid}/cgroup"), &format!("0::{}", cgroup.unwrap_or("/")));
        self.write(format!("{task}/status"), &status);
        self.write(format!("{task}/schedstat"), &format!("{} 0 1", millis * 1_000_000));
        self.write(format!("{task}/stat"), &stat);
    }
}
