use std::{
    fs, thread,
    time::{Duration, Instant},
};

use numapod_cgroupv2::{CgroupId, CpuMax, Options, Setting, Tree, Writer};

use crate::{
    host::{CONTAINER, Host, PATIENCE, POD, ROOT, container, cpus, pod},
    scripted_systemd::{
        Answer, Call, Systemd,
        Value::{self, Bytes, Number},
    },
};

const POD_UNIT: &str = "kubepods-poda_1.slice";
const QUOTA: Setting = Setting::CpuMax(CpuMax { quota_us: Some(25_500), period_us: 100_000 });

fn call(unit: &str, properties: impl IntoIterator<Item = (&'static str, Value)>) -> Call {
    (unit.into(), properties.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

fn catch_up(writer: &mut Writer, tree: &Tree) {
    let deadline = Instant::now() + PATIENCE;
    while writer.catch_up(tree) > 0 || !writer.bus_connected() {
        assert!(Instant::now() < deadline, "{:?}", writer.bus_error());
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn settings_become_unit_properties_with_the_lowest_cpus_in_the_first_byte() {
    let host = Host::with(&[CONTAINER]);
    let systemd = Systemd::start(&host, || Answer::Done);
    let tree = host.tree();
    let mut writer = Writer::new(&tree);
    for (setting, properties) in [
        (cpus("10-23"), vec![("AllowedCPUs", Bytes(vec![0x00, 0xfc, 0xff]))]),
        (cpus(""), vec![("AllowedCPUs", Bytes(vec![]))]),
        (Setting::Mems("1".parse().unwrap()), vec![("AllowedMemoryNodes", Bytes(vec![0x02]))]),
        (QUOTA, vec![("CPUQuotaPeriodUSec", Number(100_000)), ("CPUQuotaPerSecUSec", Number(260_000))]),
        (Setting::CpuMax(CpuMax::default()), vec![("CPUQuotaPerSecUSec", Number(u64::MAX))]),
        (Setting::CpuWeight(59), vec![("CPUWeight", Number(59))]),
        (Setting::MemoryMax(Some(1 << 30)), vec![("MemoryMax", Number(1 << 30))]),
        (Setting::MemoryMax(None), vec![("MemoryMax", Number(u64::MAX))]),
    ] {
        // This systemd writes no file, so the writer has to.
        assert!(writer.write(&tree, &container(), &setting, false).unwrap().holds(&setting));
        assert_eq!(systemd.calls(), [call("cri-containerd-c1.scope", properties)]);
    }
    assert!(writer.bus_connected());
}

#[test]
fn what_systemd_wrote_is_left_as_it_rounded_it() {
    let host = Host::with(&[POD]);
    let folder = host.path(POD);
    let _systemd = Systemd::start(&host, move || {
        fs::write(folder.join("cpu.max"), "26000 100000\n").unwrap();
        fs::write(folder.join("memory.max"), "99999744\n").unwrap();
        Answer::Done
    });
    let tree = host.tree();
    let mut writer = Writer::new(&tree);
    assert_eq!(writer.write(&tree, &pod(), &QUOTA, false).unwrap().cpu_max.quota_us, Some(26_000));
    let state = writer.write(&tree, &pod(), &Setting::MemoryMax(Some(100_000_000)), false).unwrap();
    assert_eq!(state.memory_max, Some(99_999_744));
}

#[test]
fn systemd_hears_nothing_of_direct_writes_other_files_or_unsafe_limits() {
    let host = Host::with(&[POD]);
    let systemd = Systemd::start(&host, || Answer::Done);
    let tree = host.tree();
    let mut writer = Writer::new(&tree);
    writer.write(&tree, &pod(), &cpus("1"), true).unwrap();
    writer.write(&tree, &pod(), &Setting::HugetlbMax(2 << 20, Some(0)), false).unwrap();
    writer.write(&tree, &pod(), &Setting::MemoryMax(Some(4096)), false).unwrap_err();
    catch_up(&mut writer, &tree);
    assert_eq!(systemd.calls(), []);
}

#[test]
fn a_refused_property_is_written_directly_and_not_owed() {
    for error in ["org.freedesktop.systemd1.NoSuchUnit", "org.freedesktop.DBus.Error.PropertyReadOnly"] {
        let host = Host::with(&[POD]);
        let systemd = Systemd::start(&host, move || Answer::Error(error));
        let tree = host.tree();
        let mut writer = Writer::new(&tree);
        writer.write(&tree, &pod(), &cpus("1"), false).unwrap();
        assert_eq!(host.get(POD, "cpuset.cpus"), "1");
        assert!(writer.bus_connected());
        assert_eq!((writer.catch_up(&tree), systemd.calls().len()), (0, 1));
    }
}

#[test]
fn a_silent_systemd_does_not_hold_up_the_write() {
    let host = Host::with(&[POD]);
    let _systemd = Systemd::start(&host, || Answer::Silence);
    let tree = Tree::open(host.mount(), Options { bus_timeout: Duration::from_millis(100), ..host.options() }).unwrap();
    let mut writer = Writer::new(&tree);
    writer.write(&tree, &pod(), &cpus("1"), false).unwrap();
    assert_eq!(host.get(POD, "cpuset.cpus"), "1");
    assert!(!writer.bus_connected());
    assert!(writer.bus_error().unwrap().ends_with("no answer in 100ms"), "{:?}", writer.bus_error());
    assert_eq!(writer.catch_up(&tree), 1);
}

#[test]
fn after_an_outage_systemd_gets_only_the_latest_values_still_in_force() {
    let host = Host::with(&[CONTAINER]);
    let systemd = Systemd::start(&host, || Answer::Done);
    let tree = host.tree();
    let mut writer = Writer::new(&tree);
    catch_up(&mut writer, &tree);
    drop(systemd);

    for (id, setting) in [(pod(), cpus("0")), (pod(), cpus("1")), (container(), cpus("1")), (CgroupId::Root, QUOTA)] {
        writer.write(&tree, &id, &setting, false).unwrap();
    }
    host.remove(CONTAINER);
    host.set(ROOT, "cpu.max", "400000 100000");
    assert_eq!((writer.catch_up(&tree), writer.bus_connected()), (2, false));

    let systemd = Systemd::start(&host, || Answer::Done);
    catch_up(&mut writer, &tree);
    assert_eq!(systemd.calls(), [call(POD_UNIT, [("AllowedCPUs", Bytes(vec![0x02]))])]);
    assert_eq!(writer.bus_error(), None);
}
