use std::{fs, time::Duration};

use numapod_cgroupv2::{Change, Watcher};

use crate::host::{CONTAINER, Host, PATIENCE, POD, ROOT};

/// Events are queued by the call that causes them, so all that a test did before this is in one batch.
fn changes(watcher: &mut Watcher) -> Vec<Change> {
    watcher.next(Duration::ZERO).unwrap()
}

fn pod_a() -> [Change; 1] {
    [Change::Pod("a-1".into())]
}

#[test]
fn a_write_at_any_level_is_reported_once() {
    let (inner, class) = (format!("{CONTAINER}/container"), format!("{ROOT}/kubepods-burstable.slice"));
    let host = Host::with(&[&inner, &class]);
    let mut watcher = Watcher::new(&host.tree()).unwrap();
    for (cgroup, expected) in
        [(ROOT, [Change::Parent]), (&class, [Change::Parent]), (POD, pod_a()), (CONTAINER, pod_a()), (&inner, pod_a())]
    {
        for file in ["cpuset.cpus", "hugetlb.2MB.max", "cgroup.events"] {
            host.set(cgroup, file, "1");
            host.set(cgroup, file, "2");
            assert_eq!(watcher.next(PATIENCE).unwrap(), expected, "{cgroup}/{file}");
        }
    }
}

#[test]
fn other_files_and_cgroups_are_not_reported() {
    let host = Host::with(&[CONTAINER]);
    let mut watcher = Watcher::new(&host.tree()).unwrap();
    host.set(CONTAINER, "memory.events", "max 1");
    host.create("system.slice");
    host.create(&format!("{POD}/crio-conmon-c1.scope"));
    assert_eq!(watcher.next(Duration::from_millis(20)).unwrap(), []);
}

#[test]
fn folders_made_before_their_parent_was_watched_are_watched() {
    let host = Host::with(&[ROOT]);
    let mut watcher = Watcher::new(&host.tree()).unwrap();
    for _ in 0..2 {
        host.create(CONTAINER);
        assert_eq!(changes(&mut watcher), pod_a());
        host.set(CONTAINER, "cpu.max", "1000 100000");
        assert_eq!(changes(&mut watcher), pod_a());
        fs::remove_dir_all(host.path(POD)).unwrap();
        assert_eq!(changes(&mut watcher), pod_a());
    }
}

#[test]
fn a_root_made_anew_is_watched() {
    let host = Host::with(&[ROOT]);
    let mut watcher = Watcher::new(&host.tree()).unwrap();
    fs::remove_dir_all(host.path(ROOT)).unwrap();
    host.create(POD);
    assert!(changes(&mut watcher).contains(&Change::Overflow));
    host.set(POD, "cpu.weight", "1");
    assert_eq!(changes(&mut watcher), pod_a());
}

#[test]
fn overflow_is_reported_and_folders_lost_in_it_are_found() {
    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    let host = Host::with(&[ROOT]);
    let mut watcher = Watcher::new(&host.tree()).unwrap();
    // The kernel merges an event with the one before it if they are the same, so two files take turns.
    let files = ["a", "b"].map(|name| fs::File::create(host.path(ROOT).join(name)).unwrap());
    files.iter().cycle().take(queue + 1).for_each(|file| file.set_len(1).unwrap());
    host.create(POD);
    assert_eq!(watcher.next(PATIENCE).unwrap(), [Change::Overflow]);
    host.set(POD, "cpu.weight", "1");
    assert_eq!(changes(&mut watcher), pod_a());
}
