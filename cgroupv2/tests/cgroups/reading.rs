use std::{fs, thread};

use numapod_cgroupv2::{CgroupId, CgroupState, CpuMax, Driver, Error, Partition, QosClass, Tree};

use crate::host::{CONTAINER, Host, POD, ROOT, container, hugetlb, pod};

/// Also checks that the scan's shortcuts give what reading every file gives.
fn scanned(tree: &Tree) -> Vec<(CgroupId, CgroupState)> {
    let mut cgroups = tree.scan().unwrap();
    for (id, state) in &cgroups {
        assert_eq!(tree.read(id).unwrap().as_ref(), Some(state), "{id}");
    }
    cgroups.sort_by(|a, b| a.0.cmp(&b.0));
    cgroups
}

fn state_of(host: &Host, id: &CgroupId) -> CgroupState {
    scanned(&host.tree()).into_iter().find(|(found, _)| found == id).unwrap().1
}

#[test]
fn every_driver_runtime_and_prefix_gives_the_same_ids() {
    let systemd = |above: &str, root: &str| {
        let burstable = format!("{above}{root}.slice/{root}-burstable.slice/{root}-burstable-podb_2.slice");
        vec![
            format!("{above}{root}.slice/{root}-poda_1.slice/cri-containerd-c1.scope"),
            format!("{above}{root}.slice/{root}-besteffort.slice"),
            format!("{burstable}/crio-c2.scope"),
            format!("{burstable}/crio-conmon-c2.scope"),
            format!("{burstable}/crio-c3"),
        ]
    };
    let cgroupfs = |above: &str| {
        ["poda-1/c1", "besteffort", "burstable/podb-2/crio-c2", "burstable/podb-2/crio-conmon-c2"]
            .map(|path| format!("{above}kubepods/{path}"))
            .to_vec()
    };
    for (driver, paths) in [
        (Driver::Systemd, systemd("", "kubepods")),
        (Driver::Systemd, systemd("kubelet.slice/", "kubelet-kubepods")),
        (Driver::Cgroupfs, cgroupfs("")),
        (Driver::Cgroupfs, cgroupfs("my/root/")),
    ] {
        let host = Host::with(&["system.slice/node.scope/kubepods"]);
        paths.iter().for_each(|path| host.create(path));
        let tree = host.tree();
        let (b, c2) = (CgroupId::Pod("b-2".into()), CgroupId::Container("b-2".into(), "c2".into()));
        let burstable = Some(QosClass::Burstable);
        assert_eq!(tree.driver(), driver);
        assert_eq!(
            scanned(&tree).into_iter().map(|(id, state)| (id, state.class)).collect::<Vec<_>>(),
            [
                (CgroupId::Root, None),
                (CgroupId::Qos(QosClass::Burstable), None),
                (CgroupId::Qos(QosClass::BestEffort), None),
                (pod(), None),
                (b.clone(), burstable),
                (container(), None),
                (c2.clone(), burstable),
            ]
        );
        assert_eq!(Vec::from_iter(tree.read_pod("b-2").unwrap().into_iter().map(|(id, _)| id)), [b, c2]);
        assert_eq!(tree.read_pod("absent").unwrap(), []);
    }
}

#[test]
fn cgroup_v1_and_a_kubelet_yet_to_start_are_told_apart() {
    let host = Host::empty();
    assert!(matches!(Tree::open(host.mount(), host.mount()), Err(Error::NoKubepods(_))));
    assert!(matches!(Tree::open(host.path("absent"), host.mount()), Err(Error::Io { .. })));
    host.create("cpuset/kubepods");
    host.unlink("", "cgroup.controllers");
    assert!(Tree::open(host.mount(), host.mount()).unwrap_err().to_string().contains("needs cgroup v2"));
}

#[test]
fn the_empty_root_of_an_earlier_driver_is_passed_over() {
    for (stale, driver) in [("kubepods", Driver::Systemd), (ROOT, Driver::Cgroupfs)] {
        let host = Host::with(&["kubepods", ROOT]);
        host.set(stale, "cgroup.events", "populated 0");
        assert_eq!(host.tree().driver(), driver);
    }
}

#[test]
fn every_audited_file_is_read() {
    let host = Host::with(&[POD]);
    for (file, text) in [
        ("cpuset.cpus", "2-5"),
        ("cpuset.cpus.effective", "2-4"),
        ("cpuset.cpus.exclusive", "2-3"),
        ("cpuset.cpus.partition", "root invalid (Parent is not a partition root)"),
        ("cpuset.mems", "1"),
        ("cpuset.mems.effective", "1"),
        ("cpu.max", "400000 50000"),
        ("cpu.weight", "157"),
        ("memory.max", "4096"),
        ("memory.oom.group", "1"),
        ("memory.swap.max", "0"),
        ("hugetlb.2MB.rsvd.max", "0"),
        ("hugetlb.2MB.max", "4194304"),
        ("hugetlb.1GB.max", "9223372036854771712"),
        ("cgroup.events", "populated 0\nfrozen 0"),
    ] {
        host.set(POD, file, text);
    }
    let expected = CgroupState {
        class: None,
        populated: false,
        cpus: "2-5".parse().unwrap(),
        cpus_effective: "2-4".parse().unwrap(),
        mems: "1".parse().unwrap(),
        mems_effective: "1".parse().unwrap(),
        cpu_max: CpuMax { quota_us: Some(400_000), period_us: 50_000 },
        cpu_weight: 157,
        memory_max: Some(4096),
        oom_group: true,
        swap_max: Some(Some(0)),
        hugetlb_max: vec![
            (hugetlb(2 << 20, false), Some(4 << 20)),
            (hugetlb(2 << 20, true), Some(0)),
            (hugetlb(1 << 30, false), None),
        ],
        record: None,
        cpus_exclusive: "2-3".parse().unwrap(),
        partition: Partition::Invalid("Parent is not a partition root".into()),
    };
    assert_eq!(state_of(&host, &pod()), expected);
}

#[test]
fn a_partition_on_a_container_is_seen() {
    let host = Host::with(&[CONTAINER]);
    [ROOT, POD, CONTAINER].iter().for_each(|cgroup| host.set(cgroup, "cpuset.cpus.exclusive", "2-3"));
    host.set(CONTAINER, "cpuset.cpus.partition", "root");
    host.set(CONTAINER, "cpuset.cpus.effective", "2-3");
    assert_eq!(state_of(&host, &container()).partition, Partition::Root);
}

#[test]
fn a_list_longer_than_the_buffer_is_read_whole() {
    let host = Host::with(&[POD]);
    host.set(POD, "cpuset.cpus", &(0..4096).step_by(2).map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(","));
    assert_eq!(state_of(&host, &pod()).cpus.len(), 2048);
}

#[test]
fn missing_controller_files_read_as_unset() {
    let host = Host::with(&[ROOT]);
    fs::create_dir(host.path(POD)).unwrap();
    assert_eq!(state_of(&host, &pod()), CgroupState { partition: Partition::Unsupported, ..CgroupState::default() });
}

#[test]
fn a_malformed_file_is_named() {
    let host = Host::with(&[POD]);
    host.set(POD, "cpu.max", "lots\x1b");
    let error = host.tree().scan().unwrap_err().to_string();
    assert!(error.ends_with(r#"kubepods-poda_1.slice/cpu.max: it holds "lots\u{1b}""#), "{error}");
}

#[test]
fn cruns_sub_cgroup_is_merged_into_its_container() {
    let inner = format!("{CONTAINER}/container");
    let host = Host::with(&[&inner]);
    for (file, outer_text, inner_text) in [
        ("cpuset.cpus", "2-5", "4-7"),
        ("cpuset.cpus.effective", "2-5", "4-5"),
        ("cpu.max", "100000 100000", "60000 50000"),
        ("cpu.weight", "100", "174"),
        ("memory.max", "max", "8192"),
        ("hugetlb.2MB.max", "0", "max"),
    ] {
        host.set(CONTAINER, file, outer_text);
        host.set(&inner, file, inner_text);
    }
    let state = state_of(&host, &container());
    assert_eq!((state.cpus.to_string(), state.cpus_effective.to_string()), ("4-5".into(), "4-5".into()));
    assert_eq!(state.cpu_max, CpuMax { quota_us: Some(100_000), period_us: 100_000 });
    assert_eq!((state.cpu_weight, state.memory_max, state.hugetlb_max[0].1), (174, Some(8192), Some(0)));
    assert_eq!(host.tree().scan().unwrap().len(), 3);
}

#[test]
fn ids_cannot_lead_out_of_the_tree() {
    let host = Host::with(&["kubepods/poda-1", "other"]);
    let tree = host.tree();
    for id in ["../../other", "..", ".", "", "a\0", &"a".repeat(5000)] {
        assert_eq!(tree.read(&CgroupId::Container("a-1".into(), id.into())).unwrap(), None);
        assert_eq!(tree.read(&CgroupId::Pod(format!("a-1/{id}").into())).unwrap(), None);
    }
}

#[test]
fn a_cgroup_removed_during_a_scan_is_whole_or_gone() {
    let pods: Vec<_> = (0..100).map(|pod| format!("kubepods/pod{pod}")).collect();
    let host = Host::empty();
    for pod in &pods {
        host.create(pod);
        host.set(pod, "memory.max", "4096");
    }
    let tree = host.tree();
    thread::scope(|scope| {
        let remover = scope.spawn(|| pods.iter().for_each(|pod| host.remove(pod)));
        while !remover.is_finished() {
            for (id, state) in tree.scan().unwrap().into_iter().skip(1) {
                assert!(state.populated && state.memory_max == Some(4096), "{id} was read in part: {state:?}");
            }
        }
    });
    assert_eq!(tree.scan().unwrap().len(), 1);
}
