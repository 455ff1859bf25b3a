//! What the kernel knows and hwloc does not: online and isolated CPUs, and each node's free memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::{CpuSet, Error, NodeId};

/// What one NUMA node could hand out now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FreeMemory {
    /// Free ordinary pages, and the caches that the kernel would drop to make room.
    pub bytes: u64,
    /// Free bytes by page size in bytes. A size that is absent has none.
    pub hugepages: BTreeMap<u64, u64>,
}

/// The online CPUs, from the sysfs mounted at `sys_root`. Cheap enough to poll for hotplug.
pub fn read_online(sys_root: &Path) -> Result<CpuSet, Error> {
    read_parsed(&sys_root.join("devices/system/cpu/online"), |text| text.parse().ok())
}

/// The CPUs isolated on the kernel command line.
pub fn read_isolated(sys_root: &Path) -> Result<CpuSet, Error> {
    match read_parsed(&sys_root.join("devices/system/cpu/isolated"), |text| text.parse().ok()) {
        // Sandboxed kernels leave the file out.
        Err(Error::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(CpuSet::new()),
        isolated => isolated,
    }
}

/// Each node's available memory, from the sysfs mounted at `sys_root`. Empty on a kernel built without NUMA.
pub fn read_free_memory(sys_root: &Path) -> Result<BTreeMap<NodeId, FreeMemory>, Error> {
    let mut nodes = BTreeMap::new();
    for (id, folder) in numbered_entries(&sys_root.join("devices/system/node"), "node", "")? {
        let bytes = read_parsed(&folder.join("meminfo"), available_bytes)?;
        let hugepages = hugepage_bytes(&folder, "free_hugepages")?;
        nodes.insert(NodeId(id), FreeMemory { bytes, hugepages });
    }
    Ok(nodes)
}

/// The bytes that each node has set aside as hugepages, by page size in bytes. Cheap enough to poll.
pub fn read_hugepages(sys_root: &Path) -> Result<BTreeMap<NodeId, BTreeMap<u64, u64>>, Error> {
    let nodes = numbered_entries(&sys_root.join("devices/system/node"), "node", "")?;
    nodes.into_iter().map(|(id, folder)| Ok((NodeId(id), hugepage_bytes(&folder, "nr_hugepages")?))).collect()
}

/// One of a node's counts of hugepages, as bytes by page size in bytes.
fn hugepage_bytes(node_folder: &Path, count_file: &str) -> Result<BTreeMap<u64, u64>, Error> {
    let mut bytes = BTreeMap::new();
    for (page_kib, folder) in numbered_entries(&node_folder.join("hugepages"), "hugepages-", "kB")? {
        let page_bytes = u64::from(page_kib) * 1024;
        let pages: u64 = read_parsed(&folder.join(count_file), |text| text.trim().parse().ok())?;
        bytes.insert(page_bytes, pages.saturating_mul(page_bytes));
    }
    Ok(bytes)
}

/// A node's `meminfo` has no `MemAvailable`. Its lines read `Node 0 MemFree:  1024 kB`.
fn available_bytes(meminfo: &str) -> Option<u64> {
    let kib = |field: &str| -> Option<u64> {
        meminfo.split_whitespace().skip_while(|word| word.strip_suffix(':') != Some(field)).nth(1)?.parse().ok()
    };
    // The file lists leave out shared memory, which `FilePages` counts though it cannot be dropped.
    let reclaimable = ["Active(file)", "Inactive(file)", "SReclaimable"].into_iter().filter_map(kib);
    Some(reclaimable.fold(kib("MemFree")?, u64::saturating_add).saturating_mul(1024))
}

fn read_parsed<T>(path: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Error> {
    let text = fs::read_to_string(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })?;
    parse(&text).ok_or_else(|| Error::Unexpected { path: path.to_owned() })
}

/// The entries named `{prefix}{number}{suffix}`. A missing folder has none: nodes without memory lack `hugepages`.
fn numbered_entries(folder: &Path, prefix: &str, suffix: &str) -> Result<Vec<(u32, PathBuf)>, Error> {
    let entries = match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(cause) => return Err(Error::Read { path: folder.to_owned(), cause }),
    };
    let numbered = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()?;
        Some((number, entry.path()))
    };
    Ok(entries.into_iter().filter_map(numbered).collect())
}
