//! A peer is down or slow: pods still start inside the runtime's deadline, and are put right afterwards.

use std::time::Duration;

use numapod_podresources_proto::ListPodResourcesRequest;
use numapod_podresources_proto::pod_resources_lister_client::PodResourcesListerClient;
use numapod_tests::api_server::Verb;
use numapod_tests::scripted::{Driver, NRI_DEADLINE};

use super::*;

const FOR_GOOD: Duration = Duration::from_secs(3600);

/// With containerd's own deadline, and an agent that may not be able to get ready.
fn start_strictly(node: &mut Node) {
    node.runtime.deadline = NRI_DEADLINE;
    node.runtime.listen();
    node.spawn_agent();
    node.synchronize();
}

/// Starts `db`, and fails to start `strict`.
#[track_caller]
fn assert_only_required_pods_are_held(node: &mut Node) {
    node.run(&guaranteed("db", "2"));
    node.admit(guaranteed("strict", "3").asking("placement", "required").json());
    let refusal = node.start("strict", "app").unwrap_err();
    assert!(refusal.contains("numapod.io/placement is required"), "{refusal}");
    assert!(node.runtime.has_plugin(), "a reply missed the deadline: {:?}", node.runtime.replies);
}

#[track_caller]
fn assert_both_are_placed(node: &mut Node) {
    placed(node, "db", 2);
    let first = node.until("it is let in", |node| node.start("strict", "app").map_err(anyhow::Error::msg));
    assert_eq!(placed(node, "strict", 3), first);
    node.until("nothing is degraded", |node| holds(node.agent().get("/readyz")? == "ready\n"));
}

#[test]
fn without_the_api_server_placed_pods_stay_and_new_ones_start_off_their_cpus() {
    let mut node = bare_node();
    start_strictly(&mut node);
    node.run(&guaranteed("old", "4"));
    let old = placed(&mut node, "old", 4);
    node.api.set_down(true);
    degraded(&mut node, "api", "cannot watch");
    assert!(node.agent().metrics().unwrap().values("numapod_node_applied", &[]).unwrap().is_empty());
    assert_only_required_pods_are_held(&mut node);
    node.until("they keep off", |node| holds(node.pod_set("old", 4)? == old));

    node.api.set_down(false);
    assert_both_are_placed(&mut node);
    assert_eq!(node.cpus("old", "app"), old);
}

#[test]
fn a_cut_watch_resumes_and_lists_again_only_when_its_version_is_gone() {
    let mut node = bare_node();
    start_strictly(&mut node);
    node.run(&guaranteed("old", "4"));
    placed(&mut node, "old", 4);
    let lists = |node: &Node| node.api.requests().iter().filter(|request| request.is(Verb::List, "pods")).count();
    let before = lists(&node);
    for (name, is_compacted) in [("first", false), ("second", true)] {
        node.api.set_down(true);
        degraded(&mut node, "api", "cannot watch");
        node.run(&guaranteed(name, "2"));
        if is_compacted {
            node.api.compact();
        }
        node.api.set_down(false);
        placed(&mut node, name, 2);
        node.until("it is connected", |node| {
            node.agent().metrics()?.ensure("numapod_source_up", &[("source", "api")], 1.0)
        });
        assert_eq!(lists(&node), before + usize::from(is_compacted));
    }
}

#[test]
fn on_1_33_pods_are_listed_in_one_request_which_the_cache_serves() {
    for (minor, limit) in [(33, ""), (34, "25")] {
        let mut node = bare_node();
        node.api.set_minor_version(minor);
        node.start_agent();
        let list = node.api.requests().into_iter().find(|request| request.is(Verb::List, "pods")).unwrap();
        assert_eq!(list.parameter("limit"), limit);
    }
}

#[test]
fn an_api_server_that_never_answers_holds_up_no_reply() {
    let mut node = bare_node();
    node.api.set_delay(FOR_GOOD);
    start_strictly(&mut node);
    assert_only_required_pods_are_held(&mut node);
    degraded(&mut node, "api", "");
    assert_eq!(node.numapod(&["status"]).code, Some(2));
}

#[test]
fn a_slow_api_server_only_delays_the_placement() {
    let mut node = bare_node();
    node.api.set_delay(Duration::from_millis(700));
    start_strictly(&mut node);
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    assert!(node.runtime.has_plugin(), "a reply missed the deadline: {:?}", node.runtime.replies);
}

#[test]
fn until_pod_resources_tells_the_policy_nothing_is_placed() {
    let mut node = bare_node();
    node.pod_resources.set_down(true);
    start_strictly(&mut node);
    degraded(&mut node, "pod_resources", "kubelet.sock");
    assert_only_required_pods_are_held(&mut node);
    assert_eq!(node.cpus("db", "app"), set("0-15"));
    node.pod_resources.set_down(false);
    assert_both_are_placed(&mut node);
}

#[test]
fn pod_resources_that_never_answers_holds_up_no_reply() {
    let mut node = bare_node();
    node.pod_resources.set_delay(FOR_GOOD);
    start_strictly(&mut node);
    assert_only_required_pods_are_held(&mut node);
    degraded(&mut node, "pod_resources", "");
    node.pod_resources.set_delay(Duration::ZERO);
    assert_both_are_placed(&mut node);
}

#[test]
fn an_undecided_required_pod_is_refused_under_a_short_nri_timeout() {
    let mut node = bare_node();
    node.runtime.deadline = Duration::from_millis(1400);
    node.start_agent();
    node.pod_resources.set_delay(FOR_GOOD);
    // Its placement waits for the kubelet to say where the device is.
    let app = Container::guaranteed("app", "2").exactly("example.com/nic", "1");
    node.admit(Manifest::new("strict", [app]).asking("placement", "required").json());
    let refusal = node.start("strict", "app").unwrap_err();
    assert!(refusal.contains("numapod.io/placement is required"), "{refusal}");
}

#[test]
fn once_the_policy_is_known_pods_are_placed_while_pod_resources_refuses_calls() {
    let mut node = enforcing_node();
    node.run(&guaranteed("old", "4"));
    node.pod_resources.set_crowded(true);
    // A foreign cpuset has the agent ask the kubelet at once.
    node.container("old", "app").set("cpuset.cpus", "0-15");
    degraded(&mut node, "pod_resources", "ResourceExhausted");
    assert_eq!(node.run(&guaranteed("db", "2"))["app"].len(), 2);
    assert_eq!(node.container("old", "app").get("cpuset.cpus"), placed(&mut node, "old", 4).to_string());

    node.pod_resources.set_crowded(false);
    until_metric(&mut node, "numapod_source_up", &[("source", "pod_resources")], 1.0);
}

#[test]
fn neither_churn_nor_exporters_take_pod_resources_over_its_rate_limit() {
    let mut node = bare_node();
    // Under the static policy every new pod is a reason to ask.
    node.pod_resources.set_allocatable_cpus(&set("1-15"));
    node.start_agent();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let channel = runtime.block_on(numapod_api::connect(&node.path("numapod.sock"), FOR_GOOD)).unwrap();
    let mut exporter = PodResourcesListerClient::new(channel);
    let mut pods = 0;
    while node.pod_resources.calls().len() < 12 || pods < 20 {
        pods += 1;
        assert!(pods < 2000, "new pods do not make the agent ask");
        node.run(&best_effort(&format!("pod-{pods}")));
        for _ in 0..20 {
            runtime.block_on(exporter.list(ListPodResourcesRequest {})).unwrap();
        }
    }
    assert_eq!(node.pod_resources.refusals(), 0);
}

#[test]
fn with_no_bus_the_files_are_written_directly() {
    let mut node = node_with(Setup { driver: Driver::Systemd, ..Setup::default() });
    node.start_agent();
    run_neighbours(&mut node);
    let first = node.run(&guaranteed("db", "2"));
    assert_eq!(placed(&mut node, "db", 2), first["app"]);
    degraded(&mut node, "systemd", "written directly");
    assert_no_false_finding(&mut node);
}

#[test]
fn a_reply_that_runs_out_of_time_still_leaves_the_node_right() {
    let mut node = bare_node();
    start_strictly(&mut node);
    node.until_ready();
    run_neighbours(&mut node);
    let stall = node.root.slice("burstable").stall_reader();
    assert_only_required_pods_are_held(&mut node);
    assert_eq!(node.cpus("db", "app"), set("0-15"), "the replies left before the writes");
    drop(stall);
    assert_both_are_placed(&mut node);
    assert_eq!(node.container("db", "app").get("cpu.max"), NO_QUOTA);
}

#[test]
fn a_force_deleted_pod_keeps_its_cpus_and_leaves_its_name_to_its_successor() {
    let mut node = enforcing_node();
    node.run(&guaranteed("db", "2"));
    let old = placed(&mut node, "db", 2);
    node.api.delete("pods", "default", "db");
    node.run(&guaranteed("db", "3"));
    let new = placed(&mut node, "db", 3);
    assert!(new.is_disjoint(&old), "{new} and {old}");
    node.until("only the successor is listed", |node| {
        let status = node.json(&["status"])?;
        holds(status["pods"].as_array().is_some_and(|pods| pods.len() == 1 && pods[0]["cpus"] == new.to_string()))
    });
}
