//! What a cgroup uses, and reclaiming its page cache. Each reading is `None` when the cgroup is gone.

use std::{collections::BTreeMap, sync::Arc};

use nix::errno::Errno;
use numapod_topology::NodeId;

use crate::{
    CgroupId, Error, Tree, WriteError,
    folder::{Buffer, Folder},
    parse,
    tree::Located,
};

const RECLAIM: &str = "memory.reclaim";

/// The figures behind the per-pod and per-container metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub cpu_usage_us: u64,
    pub periods: u64,
    pub throttled_periods: u64,
    /// As the kubelet counts it: usage less inactive page cache.
    pub working_set_bytes: u64,
    pub oom_kills: u64,
}

/// What stands in the way of a lower memory limit, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse {
    pub current: u64,
    /// What can be dropped with no I/O: clean page cache, and the kernel's caches of names and inodes.
    pub clean_cache: u64,
    /// Anonymous and shared memory, tmpfs included: only swap could free it.
    pub anon: u64,
    /// Whether there is a `memory.reclaim`, which came with Linux 5.19.
    pub can_reclaim: bool,
}

/// Keeps the last pod's folder open, so a pod is looked for only once if its containers are read next.
pub struct Meter<'a> {
    tree: &'a Tree,
    pod: Option<(Arc<str>, Located)>,
    counters: Counters,
}

impl Meter<'_> {
    pub fn stats(&mut self, id: &CgroupId) -> Result<Option<Stats>, Error> {
        let cgroup = match (id, &self.pod) {
            (CgroupId::Container(uid, container), Some((last, pod))) if uid == last => {
                self.tree.locate_container(&pod.outer, pod.class, container)?
            }
            _ => self.tree.locate(id)?,
        };
        let Some(cgroup) = cgroup else { return Ok(None) };
        let stats = self.counters.stats(&cgroup);
        if let CgroupId::Pod(uid) = id {
            self.pod = Some((uid.clone(), cgroup));
        }
        stats
    }
}

impl Tree {
    /// For reading the [`Stats`] of many cgroups in one go.
    pub fn meter(&self) -> Meter<'_> {
        Meter { tree: self, pod: None, counters: Counters::default() }
    }

    pub fn memory(&self, id: &CgroupId) -> Result<Option<MemoryUse>, Error> {
        let Some(cgroup) = self.locate(id)? else { return Ok(None) };
        let (folder, mut counters) = (&cgroup.outer, Counters::default());
        // The `file` key would count shared memory as cache; the two file lists do not.
        let keys =
            ["active_file", "inactive_file", "file_dirty", "file_writeback", "slab_reclaimable", "anon", "shmem"];
        let [active, inactive, dirty, writeback, slab, anon, shared] = counters.keyed(folder, "memory.stat", keys)?;
        let clean_pages = active.saturating_add(inactive).saturating_sub(dirty).saturating_sub(writeback);
        let memory = MemoryUse {
            current: counters.memory_current(folder)?,
            clean_cache: clean_pages.saturating_add(slab),
            anon: anon.saturating_add(shared),
            can_reclaim: folder.path().join(RECLAIM).exists(),
        };
        Ok(counters.unless_gone(folder, memory))
    }

    /// The bytes of anonymous memory and page cache on each NUMA node. `None` also on a kernel without NUMA.
    pub fn memory_by_node(&self, id: &CgroupId) -> Result<Option<BTreeMap<NodeId, u64>>, Error> {
        self.read_file(id, "memory.numa_stat", |text| parse::by_node(text, &["anon", "file"]))
    }

    /// The share of the last ten seconds in which some task waited for a CPU, from 0 to 1. `None` also on a kernel
    /// without pressure accounting.
    pub fn cpu_pressure(&self, id: &CgroupId) -> Result<Option<f64>, Error> {
        self.read_file(id, "cpu.pressure", parse::pressure)
    }

    /// All the time in which some task has waited for a CPU. `None` also on a kernel without pressure accounting.
    pub fn cpu_waited_us(&self, id: &CgroupId) -> Result<Option<u64>, Error> {
        self.read_file(id, "cpu.pressure", parse::pressure_total)
    }

    /// Asks the kernel to free this much cache, and says whether it freed all of it. This can take seconds.
    pub fn reclaim(&self, id: &CgroupId, bytes: u64) -> Result<bool, WriteError> {
        let cgroup = self.locate(id)?.ok_or(WriteError::Gone)?;
        let request = |text: String| cgroup.outer.write(RECLAIM, &text);
        // The option keeps anonymous memory out of swap. Kernels before 6.11 do not know it.
        let result = match request(format!("{bytes} swappiness=0")) {
            Err(error) if error.is_refusal(Errno::EINVAL) => request(bytes.to_string()),
            result => result,
        };
        match result {
            Err(error) if error.is_refusal(Errno::EAGAIN) => Ok(false),
            result => result.map(|()| true),
        }
    }

    fn read_file<T>(&self, id: &CgroupId, name: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>, Error> {
        self.locate(id)?.map_or(Ok(None), |cgroup| cgroup.outer.read(name, &mut Buffer::default(), parse))
    }
}

/// Reads counters, which are 0 where a controller is off, and keeps the zeros of a removed cgroup from being reported.
#[derive(Default)]
struct Counters {
    buffer: Buffer,
    missed_a_file: bool,
}

impl Counters {
    fn stats(&mut self, cgroup: &Located) -> Result<Option<Stats>, Error> {
        self.missed_a_file = false;
        let mut stats = Stats::default();
        // Throttling is counted only where the quota bites, which under crun may be either folder.
        for folder in cgroup.folders() {
            let [usage, periods, throttled] =
                self.keyed(folder, "cpu.stat", ["usage_usec", "nr_periods", "nr_throttled"])?;
            stats.cpu_usage_us = stats.cpu_usage_us.max(usage);
            stats.periods = stats.periods.max(periods);
            stats.throttled_periods = stats.throttled_periods.max(throttled);
        }
        let folder = &cgroup.outer;
        let [inactive_cache] = self.keyed(folder, "memory.stat", ["inactive_file"])?;
        stats.working_set_bytes = self.memory_current(folder)?.saturating_sub(inactive_cache);
        [stats.oom_kills] = self.keyed(folder, "memory.events", ["oom_kill"])?;
        Ok(self.unless_gone(folder, stats))
    }

    fn keyed<const N: usize>(&mut self, folder: &Folder, name: &str, keys: [&str; N]) -> Result<[u64; N], Error> {
        let values = folder.read(name, &mut self.buffer, |text| parse::keyed(text, keys))?;
        self.missed_a_file |= values.is_none();
        Ok(values.unwrap_or([0; N]))
    }

    fn memory_current(&mut self, folder: &Folder) -> Result<u64, Error> {
        let bytes = folder.read("memory.current", &mut self.buffer, parse::value)?;
        self.missed_a_file |= bytes.is_none();
        Ok(bytes.unwrap_or(0))
    }

    fn unless_gone<T>(&self, folder: &Folder, reading: T) -> Option<T> {
        (!(self.missed_a_file && folder.is_gone())).then_some(reading)
    }
}
