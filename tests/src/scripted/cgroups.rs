//! A cgroup tree of ordinary files, and what it takes to make them behave like the kernel's.
//!
//! - A write to an ordinary file empties it first. So this side replaces files whole, and reads again when it finds
//!   one without its final newline.
//! - Effective sets follow only at [`Cgroup::propagate`]. [`Cgroup::effective_cpus`] does not depend on it.
//! - A folder and its files cannot come or go in one step, so the agent is paused while they do.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use numapod_topology::{CpuSet, NodeSet};

use super::setup::{Driver, PATIENCE, PAUSE, Setup};

const FRESH: [(&str, &str); 20] = [
    ("cgroup.events", "populated 0\nfrozen 0"),
    ("cpu.max", "max 100000"),
    ("cpu.pressure", "some avg10=0.00 avg60=0.00 avg300=0.00 total=0\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0"),
    ("cpu.stat", "usage_usec 2500000\nuser_usec 2000000\nsystem_usec 500000\nnr_periods 40\nnr_throttled 0"),
    ("cpu.weight", "100"),
    ("cpuset.cpus", ""),
    ("cpuset.cpus.exclusive", ""),
    ("cpuset.cpus.partition", "member"),
    ("cpuset.mems", ""),
    ("hugetlb.1GB.max", "max"),
    ("hugetlb.1GB.rsvd.max", "max"),
    ("hugetlb.2MB.max", "max"),
    ("hugetlb.2MB.rsvd.max", "max"),
    ("memory.current", "1048576"),
    ("memory.events", "low 0\nhigh 0\nmax 0\noom 0\noom_kill 0\noom_group_kill 0"),
    ("memory.max", "max"),
    ("memory.numa_stat", "anon N0=0\nfile N0=0"),
    ("memory.oom.group", "0"),
    ("memory.reclaim", ""),
    ("memory.swap.max", "max"),
];
/// The kernel's `memory.stat` has about this many lines that nothing here reads, and a scrape parses them all.
const OTHER_MEMORY_KEYS: usize = 55;

#[derive(Clone, Debug)]
pub struct Cgroup {
    path: PathBuf,
    driver: Driver,
    /// `None` for `kubepods`.
    parent: Option<Box<Cgroup>>,
}

impl Cgroup {
    /// Makes a cgroup v2 mount as a kubelet leaves it when it starts, and gives `kubepods`.
    pub(super) fn mount(mount: &Path, setup: &Setup) -> Self {
        fs::create_dir(mount).expect("the mount");
        fs::write(mount.join("cgroup.controllers"), "cpuset cpu memory hugetlb\n").expect("the controllers");
        let name = if setup.driver == Driver::Systemd { "kubepods.slice" } else { "kubepods" };
        let root = Self { path: mount.join(name), driver: setup.driver, parent: None };
        let cpus = format!("0-{}", setup.cpus() - 1);
        root.create(&cpus, &format!("0-{}", setup.numa_nodes - 1));
        root.set("cpuset.cpus", &cpus);
        root.set_populated(true);
        ["burstable", "besteffort"].into_iter().for_each(|class| root.slice(class).make());
        root
    }

    fn child(&self, name: impl AsRef<Path>) -> Self {
        Self { path: self.path.join(name), driver: self.driver, parent: Some(Box::new(self.clone())) }
    }

    /// A QoS or pod cgroup under this one, by its name under the cgroupfs driver.
    pub fn slice(&self, name: &str) -> Self {
        let stem = self.path.file_stem().unwrap_or_default().display();
        match self.driver {
            Driver::Cgroupfs => self.child(name),
            Driver::Systemd => self.child(format!("{stem}-{}.slice", name.replace('-', "_"))),
        }
    }

    pub(super) fn scope(&self, container_id: &str) -> Self {
        match self.driver {
            Driver::Cgroupfs => self.child(container_id),
            Driver::Systemd => self.child(format!("cri-containerd-{container_id}.scope")),
        }
    }

    pub(super) fn docker_scope(&self, container_id: &str) -> Self {
        self.child(format!("docker-{container_id}.scope"))
    }

    pub(super) fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir(&self.path).expect("the cgroup exists").flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.map(|entry| self.child(entry.file_name())).collect()
    }

    pub(super) fn make(&self) {
        let parent = self.parent.as_ref().expect("only the mount makes kubepods");
        self.create(&parent.get("cpuset.cpus.effective"), &parent.get("cpuset.mems.effective"));
    }

    fn create(&self, cpus: &str, mems: &str) {
        fs::create_dir(&self.path).expect("a new cgroup");
        let others: String = (0..OTHER_MEMORY_KEYS).map(|key| format!("other_counter_{key} 4096\n")).collect();
        let memory = others + "anon 1048576\nactive_file 0\ninactive_file 0";
        let own = [("cpuset.cpus.effective", cpus), ("cpuset.mems.effective", mems), ("memory.stat", &memory)];
        for (file, text) in FRESH.into_iter().chain(own) {
            fs::write(self.path.join(file), format!("{text}\n")).expect("a cgroup file");
        }
    }

    pub(super) fn remove(&self) {
        fs::remove_dir_all(&self.path).expect("the cgroup is removed");
    }

    pub(super) fn set_populated(&self, populated: bool) {
        self.set("cgroup.events", &format!("populated {}\nfrozen 0", u8::from(populated)));
    }

    /// A file's text. It is empty for one that [`Self::refuse_writes`] or [`Self::lose_writes`] has broken.
    pub fn get(&self, file: &str) -> String {
        let (path, deadline) = (self.path.join(file), Instant::now() + PATIENCE);
        while fs::symlink_metadata(&path).is_ok_and(|found| found.is_file()) {
            let text = fs::read_to_string(&path).expect("a cgroup file");
            if text.ends_with('\n') || Instant::now() > deadline {
                return text.trim().to_owned();
            }
            std::thread::yield_now();
        }
        String::new()
    }

    /// Writes a file, and mends it if it was broken.
    pub fn set(&self, file: &str, text: &str) {
        self.replace(file, |staged| fs::write(staged, format!("{text}\n")));
        // A rename does not raise the inotify event that a write does.
        let appended = File::options().append(true).open(self.path.join(file)).and_then(|mut it| it.write_all(b"\n"));
        appended.expect("a cgroup file");
    }

    fn replace(&self, file: &str, make: impl FnOnce(&Path) -> std::io::Result<()>) {
        let staged = self.path.join("staged");
        make(&staged).and_then(|()| fs::rename(&staged, self.path.join(file))).expect("a cgroup file is replaced");
    }

    /// Until the next [`Self::set`], writes to this file fail.
    pub fn refuse_writes(&self, file: &str) {
        fs::remove_file(self.path.join(file)).expect("a cgroup file");
    }

    /// Until the next [`Self::set`], writes to this file succeed and it reads as empty.
    pub fn lose_writes(&self, file: &str) {
        self.replace(file, |staged| std::os::unix::fs::symlink("/dev/null", staged));
    }

    /// Has the agent read this cgroup, and holds it in that read, as a kernel does whose cgroup lock is contended.
    pub fn stall_reader(&self) -> Stall {
        let (weight, path, deadline) =
            (self.get("cpu.weight"), self.path.join("cpu.weight"), Instant::now() + PATIENCE);
        self.replace("cpu.weight", |staged| Ok(nix::unistd::mkfifo(staged, Mode::S_IRWXU)?));
        self.set("cpu.max", &self.get("cpu.max"));
        // Opening a pipe without blocking succeeds only once it has a reader.
        let pipe = loop {
            match File::options().write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&path) {
                Ok(pipe) => break pipe,
                Err(error) => assert!(Instant::now() < deadline, "nothing reads {}: {error}", path.display()),
            }
            std::thread::sleep(PAUSE);
        };
        self.set("cpu.weight", &weight);
        Stall { pipe, text: weight }
    }

    /// Where its processes can run: a set that misses the parent's gets the parent's.
    pub fn effective_cpus(&self) -> CpuSet {
        let own = self.get("cpuset.cpus").parse().expect("a list of CPUs");
        let Some(parent) = self.parent.as_ref().map(|parent| parent.effective_cpus()) else { return own };
        Some(&own & &parent).filter(|within| !within.is_empty()).unwrap_or(parent)
    }

    /// Brings the effective sets of everything under this cgroup up to date.
    pub(super) fn propagate(&self) {
        let mems: NodeSet = self.get("cpuset.mems.effective").parse().expect("a list of NUMA nodes");
        for child in self.children() {
            let within = &child.get("cpuset.mems").parse::<NodeSet>().expect("a list of NUMA nodes") & &mems;
            let mems = if within.is_empty() { &mems } else { &within }.to_string();
            let cpus = child.effective_cpus().to_string();
            for (file, text) in [("cpuset.cpus.effective", cpus), ("cpuset.mems.effective", mems)] {
                if child.get(file) != text {
                    child.set(file, &text);
                }
            }
            child.propagate();
        }
    }
}

/// Dropping it lets the reader go on.
pub struct Stall {
    pipe: File,
    text: String,
}

impl Drop for Stall {
    fn drop(&mut self) {
        let _reader_has_gone = self.pipe.write_all(self.text.as_bytes());
    }
}
