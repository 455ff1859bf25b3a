use std::fs;
use std::time::Duration;

use numapod_noise::scripted::Host;
use numapod_noise::steering::boot_id;
use numapod_noise::watching::{Kind, Observation, Source, Watch, sources};
use numapod_noise::{InterruptCounts, InterruptTotals};
use tempfile::TempDir;

use crate::set;

const SERVICE: Option<&str> = Some("/system.slice/backup.service");
const POD: Option<&str> = Some("/kubepods.slice/kubepods-pod1_a.slice/app");

fn host() -> (TempDir, Host) {
    let folder = tempfile::tempdir().expect("a folder");
    let host = Host::new(folder.path(), 8);
    host.add_interrupt(24, "eth0-rx-0", -1, "0-7");
    host.add_interrupt(25, "nvme0q3", -1, "2");
    host.manage(25);
    host.set_activity("NET_RX", |_| 0, 0, |_| 0);
    host.set_process(2, "kthreadd", None, "0-7", 0, 1);
    (folder, host)
}

/// Ten seconds of CPUs 2 and 4, in which `happen` does.
fn watch(host: &Host, happen: impl FnOnce()) -> Observation {
    let watch = Watch::start(host.watching_roots(), set("2,4"));
    happen();
    watch.finish(Duration::from_secs(10))
}

fn found(seen: &Observation) -> Vec<Source> {
    assert_eq!(seen.unjudged, [""; 0]);
    sources(seen, "1-a", &set("2,4"), &set("3,5"))
}

#[test]
fn each_kind_of_source_is_named_with_its_fix() {
    let (_folder, host) = host();
    host.set_counts(24, &[(2, 50)]);
    host.set_process(70, "tar) R (", SERVICE, "0-7", 2, 500);
    host.write("sys/class/net/eth0/queues/rx-0/rps_cpus", "0f");
    let found = found(&watch(&host, || {
        host.set_counts(24, &[(0, 9000), (2, 450), (4, 100)]);
        host.set_activity("NET_RX", |_| 400, 1000, |cpu| if cpu.0 == 3 { 900 } else { 0 });
        host.set_process(70, "tar) R (", SERVICE, "0-7", 2, 2500);
        host.set_process(71, "kworker/u16:1-flush", None, "0-7", 4, 300);
        host.set_process(72, "kworker/u16:2-events", None, "0-7", 4, 300);
        host.set_process(73, "postgres", POD, "2,4", 4, 9000);
        host.set_process(74, "nginx", POD, "0-7", 4, 700);
        host.set_process(75, "elsewhere", SERVICE, "0-7", 6, 9000);
    }));
    let expected = [
        (Kind::Interrupt, "eth0-rx-0 (irq 24)", 500, "add interrupts to steer"),
        (Kind::Softirq, "NET_RX", 800, "eth0/queues/rx-*/rps_cpus"),
        (Kind::KernelThread, "kworker/u*", 600, "add workqueues to steer"),
        (Kind::HostProcess, "tar) R ( (pid 70)", 2000, "AllowedCPUs= on backup.service"),
        (Kind::PodProcess, "nginx (pid 74)", 700, "numapod audit"),
        (Kind::Sibling, "CPU 3", 9000, "whole-cores"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (source, (kind, name, count, fix)) in found.iter().zip(expected) {
        assert_eq!((source.kind, source.name.as_str(), source.count), (kind, name, count));
        assert!(source.fixable && source.fix.contains(fix), "{source:?}");
    }
}

#[test]
fn background_and_what_needs_a_reboot_are_listed_and_not_fixable() {
    let (_folder, host) = host();
    host.add_interrupt(26, "virtio1-req.2", -1, "2");
    host.add_interrupt(11, "arch_timer", -1, "0-7");
    let boot = boot_id(&host.watching_roots().proc);
    fs::write(host.roots().record, format!(r#"{{"boot":"{boot}","refused":[26]}}"#)).unwrap();
    let found = found(&watch(&host, || {
        host.set_counts(24, &[(2, 99)]);
        [11, 25, 26].into_iter().for_each(|number| host.set_counts(number, &[(2, 50_000)]));
        host.set_activity("NET_RX", |_| 50_000, 1000, |_| 290);
        host.set_process(70, "kubelet", SERVICE, "0-7", 2, 490);
        host.set_process(71, "kworker/2:1-events", None, "2", 2, 3000);
    }));
    assert_eq!(found.len(), 8, "{found:#?}");
    assert!(found.iter().all(|source| !source.fixable), "{found:#?}");
    assert_eq!(found.iter().filter(|source| source.fix.ends_with("isolcpus=managed_irq,2,4")).count(), 2);
}

#[test]
fn another_pods_thread_is_named_even_if_it_is_pinned_to_the_same_cpus() {
    let (_folder, host) = host();
    let found = found(&watch(&host, || host.set_process(70, "dpdk", Some("/kubepods/pod2-b/app"), "2", 2, 5000)));
    assert_eq!(Vec::from_iter(found.iter().map(|it| (it.kind, it.fixable))), [(Kind::PodProcess, true)]);
}

#[test]
fn many_small_processes_add_up() {
    let (_folder, host) = host();
    let crowd = || (70..76).for_each(|pid| host.set_process(pid, &format!("job{pid}"), SERVICE, "0-7", 2, 400));
    let fixable = Vec::from_iter(found(&watch(&host, crowd)).into_iter().filter(|source| source.fixable));
    assert_eq!(Vec::from_iter(fixable.iter().map(|source| source.count)), [2400]);
}

#[test]
fn what_cannot_be_seen_is_said() {
    let (folder, host) = host();
    fs::remove_dir_all(folder.path().join("proc/2")).unwrap();
    fs::remove_dir_all(folder.path().join("sys/kernel/irq")).unwrap();
    ["proc/softirqs", "proc/stat"].into_iter().for_each(|file| host.write(file, ""));
    host.set_process(1, "numapod", Some("/"), "0-7", 2, 1);
    let unjudged = watch(&host, || {}).unjudged;
    let subjects = Vec::from_iter(unjudged.iter().filter_map(|line| line.split(',').next()));
    assert_eq!(subjects, ["interrupts", "softirqs", "sibling threads", "host processes"]);
}

#[test]
fn a_total_has_only_what_fired_while_its_holder_had_the_cpu() {
    let (_folder, host) = host();
    let mut totals = InterruptTotals::default();
    let mut after = |counts: &[(u32, u32)], cpus: &str| {
        host.set_counts(24, counts);
        totals.advance(InterruptCounts::read(&host.roots().sys).unwrap(), [("db", set(cpus))].into());
        totals.get(&"db")
    };
    assert_eq!(after(&[(2, 1000), (3, 1000)], "2"), Some(0));
    assert_eq!(after(&[(2, 1010), (3, 5000)], "2-3"), Some(10), "growth brought a CPU's past along");
    assert_eq!(after(&[(2, 1011), (3, 5002)], "2"), Some(13), "a shrink took a CPU's share away");
    assert_eq!(after(&[(2, 4), (3, 9000)], "2"), Some(17), "a new device has the number");
}
