use std::fs;
use std::path::Path;

use numapod_topology::{FreeMemory, NodeId, read_free_memory, read_isolated};
use tempfile::tempdir;

use crate::cpus;

const MEMINFO: &str = "\
Node 0 MemTotal:       16000 kB
Node 0 MemFree:         1000 kB
Node 0 Active(anon):    7000 kB
Node 0 Active(file):     200 kB
Node 0 Inactive(file):    30 kB
Node 0 FilePages:       5230 kB
Node 0 Shmem:           5000 kB
Node 0 SReclaimable:       4 kB
Node 0 HugePages_Free:     3
";

fn write(sys: &Path, file: &str, text: &str) {
    let path = sys.join("devices/system").join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn available_memory_is_free_pages_and_droppable_cache() {
    let sys = tempdir().unwrap();
    write(sys.path(), "node/online", "33\n");
    write(sys.path(), "node/node33/meminfo", MEMINFO);
    write(sys.path(), "node/node33/hugepages/hugepages-2048kB/free_hugepages", "3\n");
    let expected = FreeMemory { bytes: 1234 << 10, hugepages: [(2 << 20, 6 << 20)].into() };
    assert_eq!(read_free_memory(sys.path()).unwrap(), [(NodeId(33), expected)].into());
}

#[test]
fn a_missing_or_empty_hugepages_folder_means_no_hugepages() {
    let sys = tempdir().unwrap();
    write(sys.path(), "node/node0/meminfo", MEMINFO);
    write(sys.path(), "node/node1/meminfo", MEMINFO);
    fs::create_dir(sys.path().join("devices/system/node/node1/hugepages")).unwrap();
    let nodes = read_free_memory(sys.path()).unwrap();
    assert_eq!(nodes.values().map(|node| node.hugepages.len()).collect::<Vec<_>>(), [0, 0]);
}

#[test]
fn a_garbled_file_is_named() {
    let sys = tempdir().unwrap();
    write(sys.path(), "node/node0/meminfo", "Node 0 MemFree: plenty\n");
    assert!(read_free_memory(sys.path()).unwrap_err().to_string().contains("node0/meminfo"));
}

#[test]
fn isolated_cpus_are_none_unless_the_kernel_lists_some() {
    let sys = tempdir().unwrap();
    assert!(read_isolated(sys.path()).unwrap().is_empty());
    write(sys.path(), "cpu/isolated", "2-3\n");
    assert_eq!(read_isolated(sys.path()).unwrap(), cpus("2-3"));
}
