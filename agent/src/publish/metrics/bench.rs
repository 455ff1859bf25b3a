//! The CPU time of a scrape. It is beside the code because a scrape's parts are private to the agent.
//!
//!     cargo test --release -p numapod-agent --lib scrape_cost -- --ignored --nocapture

use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::time::ClockId;
use numapod_cgroupv2::{Options, Tree};

use super::*;
use crate::publish::fixtures::{shared_pod, snapshot};

const ROUNDS: usize = 21;

#[test]
#[ignore = "a benchmark"]
fn scrape_cost() {
    for count in [250, 2500] {
        let mount = tempfile::tempdir().unwrap();
        fs::write(mount.path().join("cgroup.controllers"), "").unwrap();
        let ids = ["a", "b", "c"].map(|digit| digit.repeat(64));
        let pods = (0..count).map(|index| {
            let uid = format!("{index:08x}-0000-4000-8000-000000000000");
            let class = if index % 2 == 0 { "kubepods" } else { "kubepods/burstable" };
            let folder = mount.path().join(class).join(format!("pod{uid}"));
            ids.iter().map(|id| folder.join(id)).chain([folder.clone()]).for_each(|folder| write_cgroup(&folder));
            shared_pod(&uid, &ids.each_ref().map(String::as_str))
        });
        let snapshot = Arc::new(Snapshot { pods: pods.collect(), ..snapshot() });
        let tree = Tree::open(mount.path(), Options::default()).unwrap();

        let (mut reading, mut encoding, mut bytes) = (Vec::new(), Vec::new(), 0);
        for _ in 0..ROUNDS {
            let usage = timed(&mut reading, || Usage::read(&tree, &snapshot.pods));
            assert_eq!(usage.containers.iter().flatten().count(), 3 * count);
            let scrape = Scrape { snapshot: snapshot.clone(), sources: Vec::new(), usage, now: Timestamp::now() };
            bytes = timed(&mut encoding, || scrape.into_text().unwrap()).len();
        }
        println!("{count} pods: reading {:.1?}, encoding {:.1?}, {bytes} bytes", median(reading), median(encoding));
    }
}

fn write_cgroup(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    // About as long as the kernel's, with the key that is read in the middle.
    let other_keys = "workingset_refault 1048576\n".repeat(25);
    for (name, text) in [
        ("cpu.stat", "usage_usec 123456789\nuser_usec 1\nsystem_usec 1\nnr_periods 4000\nnr_throttled 12\n"),
        ("memory.stat", &format!("{other_keys}inactive_file 1048576\n{other_keys}")),
        ("memory.current", "104857600\n"),
        ("memory.events", "low 0\nhigh 0\nmax 0\noom 0\noom_kill 0\n"),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
}

fn timed<T>(times: &mut Vec<Duration>, work: impl FnOnce() -> T) -> T {
    let cpu_time = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let start = cpu_time();
    let result = work();
    times.push(cpu_time() - start);
    result
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
