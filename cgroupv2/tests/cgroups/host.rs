//! A cgroup mount made of ordinary files in a temporary directory.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use numapod_cgroupv2::{CgroupId, Hugetlb, Setting, Tree};
use tempfile::TempDir;

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
pub(crate) const ROOT: &str = "kubepods.slice";
pub(crate) const POD: &str = "kubepods.slice/kubepods-poda_1.slice";
pub(crate) const CONTAINER: &str = "kubepods.slice/kubepods-poda_1.slice/cri-containerd-c1.scope";

const FRESH: [(&str, &str); 16] = [
    ("cgroup.events", "populated 1\nfrozen 0"),
    ("cpuset.cpus", ""),
    ("cpuset.cpus.effective", "0-31"),
    ("cpuset.cpus.exclusive", ""),
    ("cpuset.cpus.partition", "member"),
    ("cpuset.mems", ""),
    ("cpuset.mems.effective", "0-1"),
    ("cpu.max", "max 100000"),
    ("cpu.weight", "100"),
    ("memory.max", "max"),
    ("memory.current", "1048576"),
    ("memory.oom.group", "0"),
    ("memory.swap.max", "max"),
    ("hugetlb.2MB.max", "max"),
    ("hugetlb.2MB.rsvd.max", "max"),
    ("hugetlb.1GB.max", "max"),
];

pub(crate) struct Host(TempDir);

impl Host {
    pub(crate) fn empty() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        host.set("", "cgroup.controllers", "cpuset cpu memory hugetlb");
        host
    }

    /// With these cgroups and all above them.
    pub(crate) fn with(cgroups: &[&str]) -> Self {
        let host = Self::empty();
        cgroups.iter().for_each(|cgroup| host.create(cgroup));
        host
    }

    pub(crate) fn create(&self, cgroup: &str) {
        if cgroup.is_empty() || self.path(cgroup).exists() {
            return;
        }
        self.create(cgroup.rsplit_once('/').map_or("", |(parent, _)| parent));
        fs::create_dir(self.path(cgroup)).unwrap();
        FRESH.iter().for_each(|(file, text)| self.set(cgroup, file, text));
    }

    /// At one stroke, as the kernel does it.
    pub(crate) fn remove(&self, cgroup: &str) {
        fs::rename(self.path(cgroup), self.path("removed")).unwrap();
        fs::remove_dir_all(self.path("removed")).unwrap();
    }

    pub(crate) fn mount(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn path(&self, cgroup: &str) -> PathBuf {
        self.mount().join(cgroup)
    }

    pub(crate) fn set(&self, cgroup: &str, file: &str, text: &str) {
        fs::write(self.path(cgroup).join(file), format!("{text}\n")).unwrap();
    }

    pub(crate) fn get(&self, cgroup: &str, file: &str) -> String {
        fs::read_to_string(self.path(cgroup).join(file)).unwrap().trim_end().to_owned()
    }

    pub(crate) fn unlink(&self, cgroup: &str, file: &str) {
        fs::remove_file(self.path(cgroup).join(file)).unwrap();
    }

    pub(crate) fn tree(&self) -> Tree {
        Tree::open(self.mount(), self.path("sys")).unwrap()
    }
}

pub(crate) fn pod() -> CgroupId {
    CgroupId::Pod("a-1".into())
}

pub(crate) fn container() -> CgroupId {
    CgroupId::Container("a-1".into(), "c1".into())
}

pub(crate) fn cpus(list: &str) -> Setting {
    Setting::Cpus(list.parse().unwrap())
}

pub(crate) fn hugetlb(page_bytes: u64, is_reserved: bool) -> Hugetlb {
    Hugetlb { page_bytes, is_reserved }
}
