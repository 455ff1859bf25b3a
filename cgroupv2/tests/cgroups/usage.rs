use std::collections::BTreeMap;

use numapod_cgroupv2::{CgroupId, MemoryUse, Stats, WriteError};
use numapod_topology::NodeId;

use crate::host::{CONTAINER, Host, POD, ROOT, container, pod};

const MEMORY_STAT: &str =
    "anon 100\nfile 750\nshmem 50\nfile_dirty 20\nfile_writeback 10\ninactive_file 400\nactive_file 300";

#[test]
fn stats_count_throttling_in_cruns_sub_cgroup() {
    let inner = format!("{CONTAINER}/container");
    let host = Host::with(&[&inner]);
    host.set(CONTAINER, "cpu.stat", "usage_usec 900\nnr_periods 0\nnr_throttled 0");
    host.set(&inner, "cpu.stat", "usage_usec 890\nnr_periods 7\nnr_throttled 3");
    host.set(CONTAINER, "memory.current", "1000");
    host.set(CONTAINER, "memory.stat", MEMORY_STAT);
    host.set(CONTAINER, "memory.events", "oom 5\noom_kill 2\noom_group_kill 1");
    let stats = Stats { cpu_usage_us: 900, periods: 7, throttled_periods: 3, working_set_bytes: 600, oom_kills: 2 };
    assert_eq!(host.tree().meter().stats(&container()).unwrap(), Some(stats));
    let memory = MemoryUse { current: 1000, clean_cache: 670, anon: 150, can_reclaim: false };
    assert_eq!(host.tree().memory(&container()).unwrap(), Some(memory));
}

#[test]
fn a_meter_finds_each_container_in_its_own_pod_while_it_exists() {
    let host = Host::with(&["kubepods/poda/c", "kubepods/burstable/podb/c"]);
    host.set("kubepods/poda/c", "memory.current", "1");
    host.set("kubepods/burstable/podb/c", "memory.current", "2");
    let tree = host.tree();
    let mut meter = tree.meter();
    let mut bytes = |id| meter.stats(&id).unwrap().map(|stats| stats.working_set_bytes);
    let container_of = |uid: &str| CgroupId::Container(uid.into(), "c".into());
    assert_eq!(bytes(CgroupId::Pod("a".into())), Some(1 << 20));
    assert_eq!([bytes(container_of("a")), bytes(container_of("b"))], [Some(1), Some(2)]);
    host.remove("kubepods/poda");
    assert_eq!([bytes(container_of("a")), bytes(CgroupId::Pod("a".into()))], [None; 2]);
}

#[test]
fn memory_is_summed_per_node() {
    let host = Host::with(&[POD]);
    host.set(POD, "memory.numa_stat", "anon N0=10 N8=20\nfile N0=1 N8=2\nactive_anon N0=10 N8=20");
    assert_eq!(host.tree().memory_by_node(&pod()).unwrap(), Some(BTreeMap::from([(NodeId(0), 11), (NodeId(8), 22)])));
}

#[test]
fn pressure_is_a_ratio_and_absent_is_not_zero() {
    let host = Host::with(&[POD]);
    host.set(ROOT, "cpu.pressure", "some avg10=25.00 avg60=1.00 avg300=0.00 total=9\nfull avg10=3.00 total=1");
    assert_eq!(host.tree().cpu_pressure(&CgroupId::Root).unwrap(), Some(0.25));
    assert_eq!(host.tree().cpu_pressure(&pod()).unwrap(), None);
}

#[test]
fn reclaim_spares_anonymous_memory() {
    let host = Host::with(&[POD]);
    assert!(matches!(host.tree().reclaim(&pod(), 4096), Err(WriteError::Unsupported(_))));
    host.set(POD, "memory.reclaim", "");
    assert!(host.tree().reclaim(&pod(), 4096).unwrap());
    assert_eq!(host.get(POD, "memory.reclaim"), "4096 swappiness=0");
}

#[test]
fn a_cgroup_that_is_gone_has_no_figures() {
    let host = Host::with(&[POD]);
    let tree = host.tree();
    assert_eq!((tree.meter().stats(&container()).unwrap(), tree.memory(&container()).unwrap()), (None, None));
    assert!(matches!(tree.reclaim(&container(), 1), Err(WriteError::Gone)));
}
