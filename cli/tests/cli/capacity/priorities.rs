use serde_json::json;

use super::cluster::{Cluster, Pod, node};

#[test]
fn a_class_could_evict_only_its_lower_neighbours() {
    let cluster = Cluster::with_node("8");
    cluster.api.put(node("n2", "8"));
    cluster.api.put(node("n3", "8"));
    cluster.opt_out("n3");
    let high = |name| Pod::new(name, "2").priority("high", 1000);
    cluster.add([
        high("db"),
        Pod::new("report", "1").priority("polite", 500).with("spec.preemptionPolicy", "Never"),
        Pod::new("batch", "500m").label("app", "batch"),
        Pod::new("static", "500m").mirrored(),
        Pod::new("alone", "1").on("n2"),
        high("db-3").on("n3"),
        Pod::new("safe", "1").on("n3"),
    ]);
    cluster.budget("batch", json!({"matchLabels": {"app": "batch"}}), 0);
    let run = cluster.run(&["--priorities"]);
    let expected = "\
CLASS       PRIORITY  PODS  WITH PDB  CPU  MEMORY  COULD EVICT
high        1000      2     0         4    2Gi     polite: 1 pod, (no class): 1 pod
polite      500       1     0         1    1Gi     - (preemptionPolicy: Never)
(no class)  0         4     1         3    4Gi     -

Preemption for resizes is disabled on 1 node.
";
    assert_eq!((run.code, run.stdout.as_str()), (0, expected));
    let audit = cluster.json(&["--priorities"]);
    assert_eq!(audit["classes"][0]["couldEvict"][1], json!({"name": null, "priority": 0, "pods": 1}));
    assert_eq!(audit["optedOutNodes"], json!(["n3"]));
}

#[test]
fn one_priority_for_every_workload_is_a_finding_whatever_the_system_pods_have() {
    let cluster = Cluster::with_node("8");
    assert_eq!(cluster.run(&["--priorities"]).code, 0);
    let dns = Pod::new("dns", "1").priority("system-cluster-critical", 2_000_000_000);
    cluster.add([dns, Pod::new("db", "1").priority("gold", 0), Pod::new("batch", "1")]);
    let run = cluster.run(&["--priorities"]);
    assert_eq!(run.code, 1);
    assert!(run.stdout.contains("every workload has the same priority"));
}
