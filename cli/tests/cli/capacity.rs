//! `numapod capacity` against a scripted API server.

mod cluster;
mod preemption;
mod priorities;

use numapod_podspec::PlacedCondition;
use numapod_tests::api_server::{Refusal, Verb};
use serde_json::json;

use self::cluster::{Cluster, GI, Pod, node};
use crate::support::{column, file, numapod, path};

fn busy_cluster() -> Cluster {
    let cluster = Cluster::with_node("8");
    cluster.api.put(node("n2", "3500m"));
    cluster.add([
        Pod::new("db", "2").deferred("6").priority("high", 1000).pending_for(3 * 3600),
        Pod::new("batch", "4").label("app", "batch"),
        Pod::new("cache", "1").on("n2").resizing("16", "1").condition("PodResizePending", "Infeasible"),
        Pod::new("web", "1500m").on("n2").resizing("1", "1").condition("PodResizeInProgress", ""),
        Pod::new("late", "1").on("n2").condition("numapod.io/Placed", "Waiting"),
        Pod::new("done", "8").with("status.phase", "Succeeded"),
        Pod::new("unscheduled", "8").on(""),
    ]);
    cluster.budget("batch", json!({"matchLabels": {"app": "batch"}}), 0);
    cluster
}

#[test]
fn sums_follow_the_pods_own_numbers() {
    let report = busy_cluster().json(&[]);
    let cpu =
        |sums: &serde_json::Value| ["allocatable", "applied", "committed"].map(|it| sums[it]["cpuMillis"].clone());
    assert_eq!(column(&report["nodes"], "name"), ["n1", "n2"]);
    assert_eq!(cpu(&report["nodes"][0]), [8000, 6000, 10_000]);
    assert_eq!(cpu(&report["nodes"][1]), [3500, 3500, 3500]);
    assert_eq!(cpu(&report["total"]), [11_500, 9500, 13_500]);
    assert_eq!(report["total"]["applied"]["memoryBytes"], 5 * GI);
    let pending = |direction: &str| {
        let reasons = ["deferred", "infeasible", "in_progress", "unobserved"];
        reasons.map(|reason| report["total"]["pending"][direction][reason]["cpuMillis"].clone())
    };
    assert_eq!(pending("up"), [4000, 15_000, 0, 0]);
    assert_eq!(pending("down"), [0, 0, 500, 0]);
}

#[test]
fn init_containers_sidecars_overhead_and_pod_level_requests_all_count() {
    let cluster = Cluster::with_node("64");
    let asking = |cpu: &str| json!({"requests": {"cpu": cpu}});
    let init = json!([
        {"name": "proxy", "restartPolicy": "Always", "resources": asking("1")},
        {"name": "setup", "resources": asking("4")},
    ]);
    cluster.add([
        Pod::new("meshed", "2").with("spec.initContainers", init),
        Pod::new("budgeted", "2").with("spec.resources", asking("10")).with("spec.overhead", json!({"cpu": "250m"})),
    ]);
    assert_eq!(cluster.json(&[])["total"]["applied"]["cpuMillis"], 5000 + 10_250);
}

#[test]
fn the_table_tells_what_is_stuck_and_what_to_do() {
    let run = busy_cluster().run(&[]);
    assert_eq!((run.code, run.stderr.as_str()), (1, ""));
    let expected = "\
NODE   CPU   APPLIED  PENDING   COMMITTED  MEMORY  APPLIED  PENDING  COMMITTED
n1     8     6        +4        10         16Gi    2Gi      -        2Gi
n2     3.5   3.5      +15/-0.5  3.5        16Gi    3Gi      -        3Gi
TOTAL  11.5  9.5      +19/-0.5  13.5       32Gi    5Gi      -        5Gi

Waiting and short pods
POD        NODE  STATE    AGE  REASON
shop/late  n2    waiting  5m   the cause

Pending resizes
shop/db on n1: STUCK, deferred for 3h
  requests    cpu 2 -> 6
  shortfall   2 cpu
  kubelet     Node didn't have enough resource: cpu
  next step   free 2 cpu on the node, or ask for less
  preemption  where it is turned on (Kubernetes 1.37), it could evict:
              shop/batch (priority 0, frees 4 cpu and 1Gi memory, breaks PodDisruptionBudget batch)
shop/cache on n2: STUCK, infeasible for 5m
  requests    cpu 1 -> 16
  shortfall   12.5 cpu
  kubelet     the cause
  next step   ask for 12.5 cpu less, or re-create the pod on a larger node
shop/web on n2: queued, in progress for 5m
  requests    cpu 1.5 -> 1
  kubelet     the cause
  next step   wait: the kubelet is applying it
";
    assert_eq!(run.stdout, expected);
}

#[test]
fn a_deferred_resize_is_no_finding_until_it_is_overdue() {
    let cluster = Cluster::with_node("4");
    cluster.add([Pod::new("db", "2").deferred("4"), Pod::new("other", "2")]);
    assert_eq!(cluster.json(&[])["resizes"][0]["state"], "queued");
    assert_eq!(cluster.run(&[]).code, 0);
    assert_eq!(cluster.json(&["--stuck-after", "90s"])["resizes"][0]["state"], "stuck");
    assert_eq!(cluster.run(&["--stuck-after", "90s"]).code, 1);
    assert_eq!(cluster.run(&["--stuck-after", "soon"]).code, 2);
}

#[test]
fn the_shortfall_leaves_out_what_other_pods_only_wait_for() {
    let cluster = Cluster::with_node("8");
    cluster.add([Pod::new("a", "3").deferred("6"), Pod::new("b", "3").deferred("7")]);
    let resizes = &cluster.json(&[])["resizes"];
    assert_eq!([0, 1].map(|index| resizes[index]["shortfall"]["cpuMillis"].clone()), [1000, 2000]);
}

#[test]
fn a_failed_memory_shrink_is_stuck_at_once() {
    let cluster = Cluster::with_node("8");
    let smaller = json!({"cpu": "1", "memory": "512Mi"});
    let pod = Pod::new("db", "1").asking(&smaller).with("status.containerStatuses.0.allocatedResources", smaller);
    cluster.add([pod.condition("PodResizeInProgress", "Error")]);
    let resize = &cluster.json(&[])["resizes"][0];
    assert_eq!(resize["state"], "stuck");
    assert_eq!(resize["nextStep"], "make the pod use less memory, or restore its memory limit");
}

#[test]
fn an_unanswered_resize_is_stuck_only_on_a_node_that_is_not_ready() {
    let cluster = Cluster::with_node("8");
    cluster.add([Pod::new("db", "1").resizing("2", "1").with("status.observedGeneration", 1)]);
    let state = || ["reason", "state"].map(|field| cluster.json(&[])["resizes"][0][field].clone());
    assert_eq!(state(), ["unobserved", "queued"]);
    cluster.api.edit("nodes", "", "n1", |node| node["status"]["conditions"][0]["status"] = "Unknown".into());
    assert_eq!(state(), ["unobserved", "stuck"]);
}

#[test]
fn a_short_pod_is_a_finding_and_a_near_miss_is_not() {
    let cluster = Cluster::with_node("8");
    cluster.add([Pod::new("meshed", "1").condition("numapod.io/Placed", "NotEligible")]);
    assert_eq!(cluster.run(&[]).code, 0);
    cluster.add([Pod::new("db", "1").condition("numapod.io/Placed", "Short")]);
    assert_eq!(cluster.run(&[]).code, 1);
    assert_eq!(column(&cluster.json(&[])["unplaced"], "state"), ["short"]);
}

#[test]
fn a_pod_that_lost_its_exclusive_cpus_is_named_and_is_a_finding() {
    let message = PlacedCondition::lost_cpus("2500m is not whole", false).message;
    let lost = |name| {
        let pod = Pod::new(name, "2500m").condition("numapod.io/Placed", "NotEligible");
        pod.with("status.conditions.0.message", message.as_str())
    };
    let cluster = Cluster::with_node("16");
    cluster.add([lost("leaving").terminating(), Pod::new("freed", "2").condition("numapod.io/Placed", "Released")]);
    assert_eq!((cluster.run(&[]).code, &cluster.json(&[])["lostCpus"]), (0, &json!([])));

    cluster.add([lost("db"), lost("gated").with("status.conditions.0.status", "True")]);
    let entry = |name| json!({"namespace": "shop", "name": name, "node": "n1", "reason": message});
    assert_eq!(cluster.json(&[])["lostCpus"], json!([entry("db"), entry("gated")]));
    let run = cluster.run(&[]);
    assert_eq!(run.code, 1);
    let expected = "
Pods that lost their exclusive CPUs
POD         NODE  REASON
shop/db     n1    It lost its exclusive CPUs: 2500m is not whole
shop/gated  n1    It lost its exclusive CPUs: 2500m is not whole
";
    assert!(run.stdout.contains(expected), "{}", run.stdout);
}

#[test]
fn a_gated_pod_is_short_by_its_reason_and_for_an_unknown_time() {
    let cluster = Cluster::with_node("8");
    cluster
        .add([Pod::new("db", "2").condition("numapod.io/Placed", "Short").with("status.conditions.0.status", "True")]);
    assert_eq!(cluster.run(&[]).code, 1);
    let pod = &cluster.json(&[])["unplaced"][0];
    assert_eq!((&pod["state"], &pod["ageSeconds"]), (&json!("short"), &json!(null)));
}

#[test]
fn pods_are_listed_in_pages_and_nothing_is_written() {
    let cluster = Cluster::with_node("8");
    cluster.add((0..1001).map(|index| Pod::new(&format!("p{index}"), "1m")));
    assert_eq!(cluster.json(&[])["total"]["applied"]["cpuMillis"], 1001);
    let requests = cluster.api.requests();
    assert_eq!(requests.iter().filter(|request| request.plural == "pods").count(), 3);
    assert!(
        requests
            .iter()
            .all(|request| request.verb == Verb::List && ["100", "500"].contains(&request.parameter("limit")))
    );
}

#[test]
fn pods_that_cannot_be_counted_are_left_out_with_a_warning() {
    let cluster = Cluster::with_node("8");
    cluster.add([Pod::new("absurd", "1e30"), Pod::new("orphan", "1").on("gone"), Pod::new("db", "2")]);
    let report = cluster.json(&[]);
    assert_eq!(report["total"]["applied"]["cpuMillis"], 2000);
    let warning = report["warnings"][0].as_str().unwrap();
    assert!(warning.starts_with("2 objects left out, first pod shop/absurd: spec.containers[0]"), "{warning}");
    assert_eq!(cluster.run(&[]).stderr, format!("numapod: {warning}\n"));
}

#[test]
fn text_from_the_cluster_cannot_drive_the_terminal() {
    let cluster = Cluster::with_node("8");
    cluster.add([Pod::new("db", "2").deferred("3").with("status.conditions.0.message", "a\u{1b}[2J\nb")]);
    assert!(cluster.run(&[]).stdout.contains(r"a\u{1b}[2J\nb"));
}

#[test]
fn a_refusal_midway_gives_one_line_and_no_partial_report() {
    let cluster = Cluster::with_node("8");
    cluster.add((0..501).map(|index| Pod::new(&format!("p{index}"), "1m")));
    cluster.api.script(|request| (!request.parameter("continue").is_empty()).then(|| Refusal::new(410, "too old")));
    let run = cluster.run(&[]);
    assert_eq!((run.code, run.stdout.as_str()), (2, ""));
    assert_eq!(run.stderr, format!("numapod: cannot list pods at {}/: too old (HTTP 410)\n", cluster.api.url()));
}

#[test]
fn a_throttled_request_is_tried_again() {
    let cluster = Cluster::with_node("8");
    cluster.api.refuse(Verb::List, "nodes", 2, Refusal::new(429, "slow down"));
    assert_eq!(column(&cluster.json(&[])["nodes"], "name"), ["n1"]);
}

#[test]
fn a_bad_kubeconfig_is_named_in_one_line_without_its_credentials() {
    let broken = file("users:\n- name: me\n  user: {token: hunter2\nclusters: [\n");
    let cluster = Cluster::with_node("8");
    let good = cluster.api.kubeconfig();
    let missing = good.with_extension("missing");
    let cases: [&[&str]; 3] =
        [&[path(&broken)], &[missing.to_str().unwrap()], &[good.to_str().unwrap(), "--context", "other"]];
    for args in cases {
        let run = numapod(&[&["capacity", "--kubeconfig"], args].concat(), "");
        assert_eq!((run.code, run.stderr.lines().count()), (2, 1), "{run:?}");
        assert!(run.stderr.contains(args[0]) && !run.stderr.contains("hunter2"), "{run:?}");
    }
    assert_eq!(cluster.run(&["--context", "scripted"]).code, 0);
}

#[test]
fn the_kubeconfig_may_come_from_the_environment() {
    let cluster = Cluster::with_node("8");
    let output = crate::support::command(&["capacity"]).env("KUBECONFIG", cluster.api.kubeconfig()).output().unwrap();
    assert!(output.status.success() && output.stdout.ends_with(b"No resize is pending.\n"), "{output:?}");
}

#[test]
fn a_resize_that_is_deferred_for_another_cause_than_room_says_so() {
    for (message, step) in [
        ("The node had condition: [DiskPressure]. ", "relieve the node's DiskPressure"),
        ("Predicate NodeAffinity failed", "mend what the kubelet names"),
    ] {
        let cluster = Cluster::with_node("8");
        cluster.add([Pod::new("db", "2").deferred("1").with("status.conditions.0.message", message)]);
        let resize = cluster.json(&[])["resizes"][0].take();
        assert!(resize["nextStep"].as_str().unwrap().starts_with(step), "{resize}");
    }
}

#[test]
fn the_cpus_that_a_short_pod_lacks_are_counted_apart() {
    let cluster = Cluster::with_node("8");
    let short = Pod::new("db", "6").condition("numapod.io/Placed", "Short");
    cluster.add([short.with("status.conditions.0.message", "CPUs 2-4,7 on NUMA node 0 (app: 2-4,7).")]);
    let report = cluster.json(&[]);
    for counted in [&report["total"], &report["nodes"][0], &report["unplaced"][0]] {
        assert_eq!(counted["missingCpus"], 2);
    }
    assert!(cluster.run(&[]).stdout.contains("Short pods lack 2 exclusive CPUs"));
}
