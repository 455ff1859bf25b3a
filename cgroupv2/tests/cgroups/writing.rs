use std::os::unix::fs::symlink;

use numapod_cgroupv2::{CgroupState, CpuMax, PartitionType, Record, Setting, WriteError};

use crate::host::{CONTAINER, Host, POD, ROOT, container, cpus, hugetlb};

fn write(host: &Host, setting: &Setting) -> Result<CgroupState, WriteError> {
    host.tree().write(&container(), setting)
}

#[test]
fn each_setting_reaches_its_file_and_reads_back() {
    for path in ["kubepods/poda-1/c1", CONTAINER] {
        let host = Host::with(&[path]);
        for (setting, file, text) in [
            (cpus("2-4,9"), "cpuset.cpus", "2-4,9"),
            (cpus(""), "cpuset.cpus", ""),
            (Setting::Mems("1".parse().unwrap()), "cpuset.mems", "1"),
            (Setting::CpuMax(CpuMax { quota_us: Some(25_500), period_us: 100_000 }), "cpu.max", "25500 100000"),
            (Setting::CpuMax(CpuMax::default()), "cpu.max", "max 100000"),
            (Setting::CpuWeight(59), "cpu.weight", "59"),
            (Setting::MemoryMax(Some(1 << 30)), "memory.max", "1073741824"),
            (Setting::MemoryMax(None), "memory.max", "max"),
            (Setting::HugetlbMax(hugetlb(2 << 20, false), Some(0)), "hugetlb.2MB.max", "0"),
            (Setting::HugetlbMax(hugetlb(1 << 30, false), Some(1 << 30)), "hugetlb.1GB.max", "1073741824"),
            (Setting::HugetlbMax(hugetlb(2 << 20, true), Some(0)), "hugetlb.2MB.rsvd.max", "0"),
            (Setting::OomGroup(true), "memory.oom.group", "1"),
            (Setting::SwapMax(Some(0)), "memory.swap.max", "0"),
            (Setting::ExclusiveCpus("2".parse().unwrap()), "cpuset.cpus.exclusive", "2"),
            (Setting::Partition(PartitionType::Root), "cpuset.cpus.partition", "root"),
            (Setting::Partition(PartitionType::Member), "cpuset.cpus.partition", "member"),
        ] {
            let state = write(&host, &setting).unwrap();
            assert_eq!(host.get(path, file), text);
            assert_eq!(state.get(setting.file()), setting);
            assert_eq!(Some(state), host.tree().read(&container()).unwrap());
        }
    }
}

#[test]
fn cruns_sub_cgroup_is_written_too_but_is_no_partition() {
    let inner = format!("{CONTAINER}/container");
    let host = Host::with(&[&inner]);
    host.set(&inner, "cpu.max", "200000 100000");
    host.set(&inner, "cpuset.cpus", "2-3");
    host.unlink(&inner, "hugetlb.2MB.max");
    for setting in
        [Setting::CpuMax(CpuMax::default()), cpus("2-5"), Setting::HugetlbMax(hugetlb(2 << 20, false), Some(0))]
    {
        assert!(write(&host, &setting).unwrap().holds(&setting));
    }
    assert_eq!([host.get(CONTAINER, "cpuset.cpus"), host.get(&inner, "cpuset.cpus")], ["2-5", "2-5"]);
    assert_eq!(host.get(&inner, "cpu.max"), "max 100000");
    write(&host, &Setting::Partition(PartitionType::Root)).unwrap();
    assert_eq!(host.get(&inner, "cpuset.cpus.partition"), "member");
    assert!(write(&host, &Setting::OomGroup(true)).unwrap().oom_group);
    assert_eq!([CONTAINER, &inner].map(|cgroup| host.get(cgroup, "memory.oom.group")), ["0", "1"]);
}

#[test]
fn a_record_is_kept_on_the_cgroup_until_it_is_removed() {
    let host = Host::with(&[CONTAINER]);
    let (tree, record) = (host.tree(), Record { quota: true, ..Record::default() });
    tree.write_record(&container(), &record).unwrap();
    assert_eq!(tree.read(&container()).unwrap().unwrap().record.as_deref(), Some(&record));
    write(&host, &Setting::Record(None)).unwrap();
    assert_eq!(tree.read(&container()).unwrap().unwrap().record, None);
}

#[test]
fn a_memory_limit_below_usage_is_never_written() {
    let host = Host::with(&[CONTAINER]);
    let error = write(&host, &Setting::MemoryMax(Some((1 << 20) - 1))).unwrap_err();
    assert!(matches!(error, WriteError::BelowUsage { limit: 1_048_575, usage: 1_048_576 }), "{error}");
    assert_eq!(host.get(CONTAINER, "memory.max"), "max");
}

#[test]
fn a_write_that_does_not_read_back_is_an_error() {
    let host = Host::with(&[CONTAINER]);
    host.unlink(CONTAINER, "cpuset.cpus");
    symlink("/dev/null", host.path(CONTAINER).join("cpuset.cpus")).unwrap();
    let error = write(&host, &cpus("2-3")).unwrap_err().to_string();
    assert!(error.ends_with(r#"cpuset.cpus holds "" after a write of "2-3""#), "{error}");
}

#[test]
fn neither_files_nor_cgroups_are_created() {
    assert!(matches!(write(&Host::with(&[POD]), &cpus("1")), Err(WriteError::Gone)));
    let host = Host::with(&[CONTAINER]);
    host.unlink(CONTAINER, "cpuset.cpus");
    assert!(matches!(write(&host, &cpus("1")), Err(WriteError::Unsupported(_))));
    assert!(!host.path(CONTAINER).join("cpuset.cpus").exists());
}

#[test]
fn a_kernel_without_remote_partitions_gets_none_and_needs_no_clean_up() {
    let host = Host::with(&[CONTAINER]);
    host.unlink(CONTAINER, "cpuset.cpus.exclusive");
    assert!(matches!(write(&host, &Setting::Partition(PartitionType::Root)), Err(WriteError::Unsupported(_))));
    assert_eq!(host.get(CONTAINER, "cpuset.cpus.partition"), "member");
    write(&host, &Setting::Partition(PartitionType::Member)).unwrap();
    write(&host, &Setting::ExclusiveCpus(Default::default())).unwrap();
}

#[test]
fn an_invalid_partition_can_be_dissolved() {
    let host = Host::with(&[CONTAINER]);
    host.set(CONTAINER, "cpuset.cpus.partition", "root invalid (Cpu list in cpuset.cpus not exclusive)");
    write(&host, &Setting::Partition(PartitionType::Member)).unwrap();
    assert_eq!(host.get(CONTAINER, "cpuset.cpus.partition"), "member");
}

#[test]
fn above_a_partition_every_cpu_is_listed_only_where_the_kernel_hands_down_none_without() {
    for (handed_down, listed) in [("", "0-63"), ("2", "")] {
        let host = Host::with(&[CONTAINER]);
        std::fs::create_dir_all(host.path("sys/devices/system/cpu")).unwrap();
        host.set("sys/devices/system/cpu", "possible", "0-63");
        host.set(ROOT, "cpuset.cpus", "0-31");
        for above in [ROOT, POD] {
            host.set(above, "cpuset.cpus.exclusive", "2");
            host.set(above, "cpuset.cpus.exclusive.effective", handed_down);
        }
        write(&host, &Setting::Partition(PartitionType::Root)).unwrap();
        assert_eq!([ROOT, POD].map(|above| host.get(above, "cpuset.cpus")), ["0-31", listed]);
    }
}
