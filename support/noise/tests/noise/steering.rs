use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use numapod_noise::scripted::{Host, Irqbalance};
use numapod_noise::steering::Target::{self, DefaultAffinity, Interrupt, Workqueues};
use numapod_noise::steering::{Goal, Steer, Steerer};
use numapod_topology::NodeId;
use tempfile::TempDir;

use crate::set;

const ANYWHERE: Target = Interrupt(24);
const ON_NODE_0: Target = Interrupt(25);
const NARROW: Target = Interrupt(26);
const ON_CPU_2: Target = Interrupt(27);
const MANAGED: Target = Interrupt(28);
const ALL: [Target; 7] = [DefaultAffinity, Workqueues, ANYWHERE, ON_NODE_0, NARROW, ON_CPU_2, MANAGED];
const ORIGINAL: [&str; 7] = ["0-15", "0-11", "0-15", "0-15", "8-9", "2", "3"];
const OFF_2_AND_3: [&str; 7] = ["0-1,4-15", "0-1,4-11", "0-1,4-15", "0-1,4-7", "8-9", "0-1,4-7", "3"];

/// CPUs 0-7 and 8-15 on two NUMA nodes.
fn host() -> (TempDir, Host) {
    // A disk's file system flushes each file that is replaced, and these tests replace thousands.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("a folder");
    let host = Host::new(folder.path(), 16);
    host.set(Workqueues, "0-11");
    for (number, node, list) in [(24, -1, "0-15"), (25, 0, "0-15"), (26, 0, "8-9"), (27, 0, "2"), (28, 0, "3")] {
        host.add_interrupt(number, "eth0", node, list);
    }
    host.manage(28);
    (folder, host)
}

fn steerer(host: &Host) -> Steerer {
    Steerer::new(host.roots(), "boot".into())
}

fn off(exclusive: &str) -> Goal {
    Goal {
        steer: [Steer::Interrupts, Steer::Workqueues].into(),
        exclusive: set(exclusive),
        housekeeping: &set("0-15") - &set(exclusive),
        numa_nodes: [(NodeId(0), set("0-7")), (NodeId(1), set("8-15"))].into(),
    }
}

fn masks(host: &Host) -> [String; 7] {
    ALL.map(|target| host.get(target))
}

#[track_caller]
fn release(host: &Host, irqbalance: Option<&Irqbalance>) {
    let mut steerer = steerer(host);
    for _ in 0..2 {
        steerer.look(&Goal::default());
        irqbalance.map(Irqbalance::scan);
    }
    assert!(steerer.is_clear() && !host.roots().record.exists(), "{:?}", steerer.problems());
}

#[test]
fn masks_follow_each_resize_and_come_back() {
    let (_folder, host) = host();
    let mut steerer = steerer(&host);
    steerer.look(&off("2-3"));
    assert_eq!(masks(&host), OFF_2_AND_3);
    assert_eq!((steerer.staying(), steerer.problems()), (&[28].into(), vec![]));
    steerer.look(&off("0-8"));
    assert_eq!(masks(&host), ["9-15", "9-11", "9-15", "9-15", "9", "9-15", "3"]);
    steerer.look(&off("2-3"));
    assert_eq!(masks(&host), OFF_2_AND_3);
    steerer.look(&off(""));
    assert_eq!(masks(&host), ORIGINAL);
    assert!(steerer.is_clear() && !host.roots().record.exists());
}

#[test]
fn a_word_that_is_taken_out_is_put_back_alone() {
    let (_folder, host) = host();
    steerer(&host).look(&off("2-3"));
    steerer(&host).look(&Goal { steer: [Steer::Workqueues].into(), ..off("2-3") });
    assert_eq!(masks(&host), ["0-15", "0-1,4-11", "0-15", "0-15", "8-9", "2", "3"]);
}

#[test]
fn a_mask_that_is_written_meanwhile_is_the_new_original() {
    let (_folder, host) = host();
    let mut steerer = steerer(&host);
    steerer.look(&off("2-3"));
    for (target, list) in [(ANYWHERE, "12"), (ON_NODE_0, "2-5"), (Workqueues, "0-3"), (NARROW, "3")] {
        host.set(target, list);
    }
    steerer.look(&off("2-3"));
    assert_eq!(masks(&host), ["0-1,4-15", "0-1", "12", "4-5", "0-1,4-7", "0-1,4-7", "3"]);
    host.set(DefaultAffinity, "0");
    release(&host, None);
    assert_eq!(masks(&host), ["0", "0-3", "12", "2-5", "3", "2", "3"]);
}

#[test]
fn a_later_interrupt_is_caught_and_does_not_keep_numapods_default() {
    let (_folder, host) = host();
    let mut steerer = steerer(&host);
    steerer.look(&off("2-3"));
    let later = [(40, -1, "0-1,4-15"), (41, 0, "0-1,4-7"), (42, 1, "2")];
    later.into_iter().for_each(|(number, node, list)| host.add_interrupt(number, "eth1", node, list));
    fs::remove_dir_all(host.roots().proc_irq.join("25")).unwrap();
    steerer.look(&off("2-3"));
    let masks = || later.map(|(number, ..)| host.get(Interrupt(number)));
    assert_eq!(masks(), ["0-1,4-15", "0-1,4-7", "8-15"]);
    release(&host, None);
    assert_eq!(masks(), ["0-15", "0-7", "2"]);
}

#[test]
fn a_large_machines_new_interrupt_is_caught_at_once_and_one_in_anothers_place_within_a_round() {
    let (_folder, host) = host();
    (100..500).for_each(|number| host.add_interrupt(number, "eth1", -1, "0-15"));
    let mut steerer = steerer(&host);
    steerer.look(&off("2-3"));
    host.add_interrupt(600, "eth2", -1, "0-15");
    steerer.look(&off("2-3"));
    assert_eq!(host.get(Interrupt(600)), "0-1,4-15");

    // The mask of one that cannot move is never read again, so its loss shows only in a listing.
    fs::remove_dir_all(host.roots().proc_irq.join("28")).unwrap();
    host.add_interrupt(601, "eth2", -1, "0-15");
    (0..5).for_each(|_| steerer.look(&off("2-3")));
    assert_eq!(host.get(Interrupt(601)), "0-1,4-15");
}

#[test]
fn every_mask_of_a_large_machine_is_looked_at_in_turn() {
    let (_folder, host) = host();
    (100..350).for_each(|number| host.add_interrupt(number, "eth1", -1, "0"));
    let mut steerer = steerer(&host);
    steerer.look(&off("2-3"));
    host.set(Interrupt(349), "1-2");
    (0..3).for_each(|_| steerer.look(&off("2-3")));
    assert_eq!(host.get(Interrupt(349)), "1");
}

#[test]
fn the_requested_workqueue_mask_is_the_one_that_comes_back() {
    let (_folder, host) = host();
    let requested = "sys/devices/virtual/workqueue/cpumask_requested";
    host.write(requested, "3fff");
    steerer(&host).look(&off("2-3"));
    assert_eq!(host.get(Workqueues), "0-1,4-13");
    host.write(requested, "3ff3");
    release(&host, None);
    assert_eq!(host.get(Workqueues), "0-13");
}

#[test]
fn irqbalance_is_told_once_and_again_after_a_restart() {
    let (_folder, host) = host();
    let (mut steerer, irqbalance) = (steerer(&host), Irqbalance::start(&host.roots().irqbalance, "7", &[]));
    (0..5).for_each(|_| steerer.look(&off("2-3")));
    assert_eq!(irqbalance.scan(), "2-3,7");
    (0..40).for_each(|_| steerer.look(&off("2-3")));
    assert_eq!(irqbalance.bans_received(), 1);
    assert_eq!(host.get(ON_CPU_2), "0-1,4-6", "a CPU that the administrator banned got an interrupt");

    drop(irqbalance);
    let irqbalance = Irqbalance::start(&host.roots().irqbalance, "6", &[]);
    steerer.look(&off("2-3"));
    assert_eq!(irqbalance.scan(), "2-3,6");
    release(&host, Some(&irqbalance));
    assert_eq!(irqbalance.scan(), "6");
}

#[test]
fn a_ban_that_is_made_meanwhile_survives() {
    // The second covers the exclusive CPUs too, and the third repeats the first one.
    for (made, original, with_ours) in [("9", "9", "2-3,9"), ("2-7,9", "2-7,9", "2-7,9"), ("7", "7", "2-3,7")] {
        let (_folder, host) = host();
        let (mut steerer, irqbalance) = (steerer(&host), Irqbalance::start(&host.roots().irqbalance, "7", &[]));
        for ban in [None, None, Some(made)] {
            ban.inspect(|ban| irqbalance.ban(ban));
            irqbalance.scan();
            steerer.look(&off("2-3"));
        }
        assert_eq!(irqbalance.scan(), with_ours);
        release(&host, Some(&irqbalance));
        assert_eq!(irqbalance.scan(), original);
    }
}

#[test]
fn a_ban_that_irqbalance_still_shows_is_not_taken_for_the_administrators() {
    let (_folder, host) = host();
    let (mut steerer, irqbalance) = (steerer(&host), Irqbalance::start(&host.roots().irqbalance, "", &[]));
    steerer.look(&off("2-3"));
    irqbalance.scan();
    for exclusive in ["2-5", "", "8-9"] {
        steerer.look(&off(exclusive));
    }
    assert_eq!(irqbalance.scan(), "8-9");
    release(&host, Some(&irqbalance));
    assert_eq!(irqbalance.scan(), "");
}

#[test]
fn a_release_does_not_wait_for_ever_for_irqbalances_scan() {
    let (_folder, host) = host();
    let (mut steerer, irqbalance) = (steerer(&host), Irqbalance::start(&host.roots().irqbalance, "7", &[]));
    steerer.look(&off("2-3"));
    irqbalance.scan();
    (0..16).for_each(|_| steerer.look(&Goal::default()));
    assert!(steerer.is_clear());
    assert_eq!(irqbalance.scan(), "7");
}

#[test]
fn an_interrupt_that_is_banned_and_put_on_exclusive_cpus_stays() {
    let (_folder, host) = host();
    let (mut steerer, _irqbalance) = (steerer(&host), Irqbalance::start(&host.roots().irqbalance, "", &[24, 27]));
    steerer.look(&off("2-3"));
    assert_eq!([host.get(ANYWHERE), host.get(ON_CPU_2)], ["0-1,4-15", "2"]);
    assert_eq!(steerer.staying(), &[27, 28].into());
}

#[test]
fn irqbalance_is_never_left_without_a_cpu() {
    let (_folder, host) = host();
    let (mut steerer, irqbalance) = (steerer(&host), Irqbalance::start(&host.roots().irqbalance, "0-1,4-15", &[]));
    steerer.look(&off("2-3"));
    assert_eq!(irqbalance.bans_received(), 0);
    assert!(steerer.problems()[0].contains("covers the node pool"));
}

#[test]
fn a_socket_that_was_left_behind_is_no_irqbalance() {
    let (_folder, host) = host();
    let irqbalance = Irqbalance::start(&host.roots().irqbalance, "", &[]);
    drop(UnixListener::bind(host.roots().irqbalance.join("irqbalance9.sock")).unwrap());
    steerer(&host).look(&off("2-3"));
    assert_eq!(irqbalance.scan(), "2-3");
}

#[test]
fn a_kill_after_any_write_loses_no_original_value() {
    let life = [off("2-3"), off("2-9"), off("2-3"), Goal::default()];
    // irqbalance's scans fall after each goal, or only after the first.
    for (scans, goes_on) in [(1, false), (1, true), (life.len(), false), (life.len(), true)] {
        for writes in 0.. {
            let (_folder, host) = host();
            let irqbalance = Irqbalance::start(&host.roots().irqbalance, "15", &[]);
            let (mut killed, mut left) = (steerer(&host), writes);
            for (index, goal) in life.iter().enumerate() {
                for step in killed.plan(goal).into_iter().take(left) {
                    assert!(killed.carry_out(step));
                    left -= 1;
                }
                if index < scans {
                    irqbalance.scan();
                }
            }
            if goes_on {
                let mut next = steerer(&host);
                for _ in 0..2 {
                    next.look(&off("2-3"));
                    assert_eq!(irqbalance.scan(), "2-3,15", "after {writes} writes");
                }
                assert_eq!(host.get(ON_CPU_2), "0-1,4-7", "after {writes} writes");
            }
            release(&host, Some(&irqbalance));
            assert_eq!((masks(&host), irqbalance.scan()), (ORIGINAL.map(String::from), "15".into()), "after {writes}");
            if left > 0 {
                assert!(writes > 30, "a whole life had only {writes} writes");
                break;
            }
        }
    }
}

/// Carries out a plan while interrupt 25's mask is a link to a file that fails writes.
fn steer_with_a_failing_write(steerer: &mut Steerer, host: &Host, file: &str) {
    let (steps, mask) = (steerer.plan(&off("2-3")), host.roots().proc_irq.join("25/smp_affinity"));
    fs::remove_file(&mask).and_then(|()| symlink(file, &mask)).expect("a link");
    assert!(steps.into_iter().all(|step| steerer.carry_out(step)));
    host.set(ON_NODE_0, "0-15");
}

#[test]
fn an_interrupt_that_the_kernel_refuses_to_move_is_not_tried_again() {
    let (_folder, host) = host();
    // Writes to it give EPERM.
    let sealed = memfd_create("mask", MFdFlags::MFD_ALLOW_SEALING).unwrap();
    fcntl(&sealed, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE)).unwrap();
    let mut first = steerer(&host);
    steer_with_a_failing_write(&mut first, &host, &format!("/proc/self/fd/{}", sealed.as_raw_fd()));
    for mut steerer in [first, steerer(&host)] {
        steerer.look(&off("2-4"));
        assert_eq!((steerer.staying(), steerer.problems()), (&[25, 28].into(), vec![]));
        assert_eq!([host.get(ON_NODE_0), host.get(ANYWHERE)], ["0-15", "0-1,5-15"]);
    }
    release(&host, None);
}

#[test]
fn an_interrupt_with_no_free_vector_on_its_node_gets_the_whole_node_pool() {
    let (_folder, host) = host();
    let mut steerer = steerer(&host);
    steer_with_a_failing_write(&mut steerer, &host, "/dev/full");
    steerer.look(&off("2-3"));
    assert_eq!(host.get(ON_NODE_0), "0-1,4-15");
    release(&host, None);
    assert_eq!(masks(&host), ORIGINAL);
}

#[test]
fn nothing_is_written_that_could_not_be_recorded() {
    let (folder, host) = host();
    let mut roots = host.roots();
    roots.record = folder.path().join("absent/steering.json");
    let mut steerer = Steerer::new(roots, "boot".into());
    steerer.look(&off("2-3"));
    assert_eq!(masks(&host), ORIGINAL);
    assert!(steerer.problems()[0].contains("no mask is changed"));
    fs::create_dir(folder.path().join("absent")).unwrap();
    steerer.look(&off("2-3"));
    assert_eq!((masks(&host), steerer.problems()), (OFF_2_AND_3.map(String::from), vec![]));
}

#[test]
fn a_missing_mount_is_one_problem_and_loses_no_record() {
    let (folder, host) = host();
    let irqbalance = Irqbalance::start(&host.roots().irqbalance, "", &[]);
    steerer(&host).look(&off("2-3"));
    irqbalance.scan();
    let mut roots = host.roots();
    (roots.proc_irq, roots.irqbalance) = (folder.path().join("run"), folder.path().join("absent/irqbalance"));
    let mut unmounted = Steerer::new(roots, "boot".into());
    (0..40).for_each(|_| unmounted.look(&Goal::default()));
    assert_eq!((unmounted.is_clear(), host.get(Workqueues).as_str()), (false, "0-11"));
    assert_eq!(unmounted.problems().iter().filter(|line| line.contains("host.keepMounts")).count(), 2);
    release(&host, Some(&irqbalance));
    assert_eq!((masks(&host), irqbalance.scan()), (ORIGINAL.map(String::from), String::new()));
}

#[test]
fn a_record_of_another_boot_is_not_applied() {
    let (_folder, host) = host();
    steerer(&host).look(&off("2-3"));
    Steerer::new(host.roots(), "next".into()).look(&Goal::default());
    assert_eq!(masks(&host), OFF_2_AND_3);
    assert!(!host.roots().record.exists());
}

#[test]
fn a_bad_record_is_reported_and_is_no_all_clear() {
    let empty_original = r#"{"boot":"boot","masks":[[{"original":"","ours":["0-15"]},[24]]]}"#;
    let path_as_target = r#"{"boot":"boot","masks":[[{"original":"1","ours":["0-15"]},["../24"]]]}"#;
    for json in ["", "7", &"[".repeat(60_000), empty_original, path_as_target] {
        let (_folder, host) = host();
        fs::write(host.roots().record, json).unwrap();
        let mut steerer = steerer(&host);
        steerer.look(&Goal::default());
        assert_eq!(masks(&host), ORIGINAL);
        assert!(!steerer.is_clear() && steerer.problems()[0].contains("not well formed"), "{json:.40}");
        assert!(!Steerer::new(host.roots(), "boot".into()).is_clear());
    }
}
