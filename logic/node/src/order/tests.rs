use numapod_cgroupv2::{CpuMax, Setting};
use serde_json::json;

use super::order_awaited;
use crate::event::{Event, Phase};
use crate::fixture::*;
use crate::observed::Tree;
use crate::settings::Isolation;

fn position(done: &[String], start: &str) -> usize {
    done.iter().position(|line| line.starts_with(start)).unwrap_or_else(|| panic!("no {start} in {done:#?}"))
}

fn under_systemd(pods: impl IntoIterator<Item = numapod_podspec::PodFacts>) -> Fixture {
    let mut node = Fixture::with(pods);
    node.observe(Event::SystemdConnected(true));
    node.settle();
    node
}

#[test]
fn neighbours_leave_before_a_container_is_pinned_and_its_quota_goes_last() {
    let done = Fixture::with([single("db", "2"), single("web", "500m")]).write();
    let steps = ["podweb cpuset.cpus", "poddb/app cpuset.cpus", "poddb/app cpu.max"].map(|it| position(&done, it));
    assert!(steps.is_sorted(), "{done:#?}");
}

#[test]
fn a_quota_is_back_before_its_container_moves_to_the_node_pool() {
    let two = |app| facts("db", json!({"containers": [sized("app", app), sized("side", "1")]}));
    let mut node = Fixture::with([two("2")]);
    node.settle();
    node.observe(Event::Pod(Box::new(two("1500m"))));
    let done = node.write();
    // The pod's cpuset bounds the container until it widens.
    for quota in ["poddb cpu.max = 250000", "poddb/app cpu.max = 150000"] {
        assert!(position(&done, quota) < position(&done, "poddb cpuset.cpus"), "{done:#?}");
    }
}

#[test]
fn a_start_in_another_pod_lets_no_cpuset_widen_under_the_quota_of_an_older_size() {
    let mut node = Fixture::with([single("db", "4"), single("web", "500m")]);
    node.settle();
    node.observe(Event::Pod(Box::new(single("db", "1500m"))));
    for id in [pod("db"), container("db", "app")] {
        node.set(&id, Setting::CpuMax(CpuMax { quota_us: Some(400_000), ..CpuMax::default() }));
    }
    node.files.insert(container("web", "debug"), node.files[&container("web", "app")].clone());
    node.set(&container("web", "debug"), Setting::OomGroup(true));
    node.hook("web", "debug", Phase::Starting);
    let done = node.write();
    position(&done, "podweb cpuset.cpus");
    assert_eq!(node.files[&pod("db")].cpus.len(), 4, "{done:#?}");
}

#[test]
fn a_cpuset_narrows_through_its_file_and_widens_through_systemd() {
    let mut node = under_systemd([single("db", "2"), single("web", "500m")]);
    node.observe(Event::Pod(Box::new(single("db", "3"))));
    let done = node.write();
    assert!(position(&done, "podweb cpuset.cpus") < position(&done, "podweb call"));
    assert!(
        done.iter().all(|line| !line.starts_with("poddb cpuset") && !line.starts_with("poddb/app cpuset")),
        "{done:#?}"
    );
    node.settle();
    assert_eq!(node.files[&container("db", "app")].cpus.len(), 3);
}

#[test]
fn a_cpu_is_not_given_away_while_a_call_lists_it() {
    let mut node = under_systemd([single("old", "7"), single("web", "500m")]);
    node.observe(Event::PodCgroups("old".into(), Vec::new()));
    node.files.retain(|id, _| id.pod_uid().is_none_or(|uid| &**uid != "old"));
    assert!(node.write().contains(&"podweb call ".to_owned()));
    node.run(single("new", "2"));
    node.write();
    assert_eq!(node.files[&container("new", "app")].cpus, set(""));
    node.settle();
    assert_eq!(node.files[&container("new", "app")].cpus.len(), 2);
}

#[test]
fn a_cpu_is_not_given_away_while_a_call_for_a_container_lists_it_though_its_pod_has_left() {
    let with_sidecar = facts("db", json!({"containers": [sized("app", "1"), sized("side", "500m")]}));
    let (mut node, side) = (under_systemd([single("old", "5"), with_sidecar]), container("db", "side"));
    node.observe(Event::PodCgroups("old".into(), Vec::new()));
    node.files.retain(|id, _| id.pod_uid().is_none_or(|uid| &**uid != "old"));
    node.write();
    for id in [BURSTABLE, BEST_EFFORT, pod("db")] {
        assert!(node.answer(&id), "{id}");
    }
    position(&node.write(), "poddb/side call");
    node.run(single("new", "2"));
    position(&node.write(), "poddb cpuset.cpus");
    assert_eq!(node.files[&container("new", "app")].cpus, set(""));
    assert!(node.answer(&side));
    node.settle();
    assert_eq!(node.files[&container("new", "app")].cpus.len(), 2);
}

#[test]
fn a_partitions_call_holds_up_no_pod_on_other_cpus() {
    let mut node = Fixture::stopped();
    (node.settings.isolation, node.settings.reserved_cpus) = (Isolation::Partition, Some(set("0-1")));
    node.start();
    node.observe(Event::SystemdConnected(true));
    node.settle();
    node.run(single("db", "2"));
    position(&node.write(), "poddb call");
    assert!(node.answer(&BURSTABLE) && node.answer(&BEST_EFFORT));
    assert!(node.files[&pod("db")].partition.is_in_force());
    node.run(single("new", "2"));
    node.write();
    assert_eq!(node.files[&container("new", "app")].cpus.len(), 2);
}

#[test]
fn a_held_pod_waits_for_its_own_writes_and_not_for_the_rest_of_the_nodes() {
    let mut node = Fixture::with([single("db", "2"), single("a", "500m"), single("z", "500m")]);
    let cycle = node.cycle();
    let writes = order_awaited(&Tree::new(&node.observed), &cycle.desired, &cycle.diff, &["z".into()]);
    assert_eq!(Vec::from_iter(writes.iter().filter_map(|write| write.cgroup.pod_uid().map(|uid| &**uid))), ["z"]);
}

#[test]
fn a_new_agent_calls_systemd_only_once_the_last_ones_calls_have_landed() {
    let mut node = Fixture::stopped();
    node.files = under_systemd([single("db", "2"), single("web", "500m")]).files;
    node.observe(Event::Pod(Box::new(single("db", "3"))));
    node.observe(Event::Pod(Box::new(single("web", "500m"))));
    node.observe(Event::SystemdConnected(true));
    node.start();
    let calls = |done: Vec<String>| done.iter().filter(|line| line.contains(" call ")).count();
    assert_eq!(calls(node.write()), 0);
    node.observe(Event::EarlierCallsLanded);
    assert!(calls(node.write()) > 0);
}
