//! Drift, repair, and the figures that the agent publishes.

use super::*;

const EXCLUSIVE: [(&str, &str); 1] = [("use", "exclusive")];

#[test]
fn a_pod_limit_that_lags_behind_its_containers_is_named_under_audit_and_raised_under_enforce() {
    let mut node = bare_node();
    node.run(&Manifest::new("db", [Container::guaranteed("app", "500m").exactly("memory", "512Mi")]));
    let (cgroup, [low, high]) = (node.cgroup("db").clone(), [256, 512].map(|mib| (mib << 20).to_string()));
    cgroup.set("memory.max", &low);
    node.config["mode"] = "audit".into();
    node.start_agent();
    let found = node
        .until("it is found", |node| Some(findings(node)).filter(|it| !it.is_empty()).ok_or(anyhow::anyhow!("none")));
    let fields = ["kind", "pod", "container", "file", "expected", "found"].map(|field| &found[0][field]);
    assert_eq!((found.len(), &cgroup.get("memory.max")), (1, &low));
    assert_eq!(fields, ["drift", "db", "", "memory.max", &high, &low]);

    node.config["mode"] = "enforce".into();
    node.config["repair"] = "all".into();
    node.start_agent();
    node.until("it is repaired", |node| holds(node.events("db", "DriftRepaired").len() == 1));
    assert_eq!(cgroup.get("memory.max"), high);
}

#[test]
fn an_init_container_is_not_counted_before_or_after_a_restart_and_a_deleted_pod_leaves_nothing() {
    let mut node = enforcing_node();
    node.run(&guaranteed("db", "2").init([Container::guaranteed("setup", "2")]));
    let home = if placed(&mut node, "db", 2).is_subset(&set("0-7")) { "0" } else { "1" };
    let counts = |node: &mut Node, cpus| {
        until_metric(node, "numapod_numa_cpus", &EXCLUSIVE, cpus);
        until_metric(node, "numapod_numa_cpus", &[EXCLUSIVE[0], ("numa_node", home)], cpus);
        until_metric(node, "numapod_node_applied", &[("resource", "cpu")], cpus);
    };
    counts(&mut node, 2.0);
    node.start_agent();
    counts(&mut node, 2.0);
    assert!(node.agent().metrics().unwrap().0.contains("pod=\"db\""));
    node.delete("db");
    counts(&mut node, 0.0);
    assert!(!node.agent().metrics().unwrap().0.contains("pod=\"db\""));
}

#[test]
fn a_pod_status_that_loses_its_cpu_in_a_memory_resize_changes_no_cpu_figure() {
    let mut node = enforcing_node();
    let pod = |memory| {
        let amounts = json!({"cpu": "2", "memory": memory});
        best_effort("db").with("resources", json!({"requests": amounts, "limits": amounts}))
    };
    node.run(&pod("1Gi"));
    let cpus = placed(&mut node, "db", 2);
    node.resize(&pod("2Gi"));
    node.edit("db", |pod| {
        pod["status"]["resources"] = json!({"requests": {"memory": "2Gi"}, "limits": {"memory": "2Gi"}})
    });
    // The watch keeps the order of changes, so this pod shows only after that one.
    node.run(&best_effort("marker"));
    until_metric(&mut node, "numapod_pods", &[], 2.0);
    let metrics = node.agent().metrics().unwrap();
    metrics.ensure("numapod_node_applied", &[("resource", "cpu")], 2.0).unwrap();
    metrics.ensure("numapod_node_applied", &[("resource", "memory")], 2f64.powi(31)).unwrap();
    metrics.ensure("numapod_node_pending", &[], 0.0).unwrap();
    assert_eq!(node.cpus("db", "app"), cpus);
}

/// Has `act` run pods under a kubelet with `cpuCFSQuota: false`.
fn assert_no_quota_is_written(pods: &[&str], act: impl FnOnce(&mut Node)) {
    let mut node = node_with(Setup { cpu_quota: false, ..Setup::default() });
    node.config["repair"] = "all".into();
    node.start_agent();
    act(&mut node);
    assert_eq!(findings(&node), [] as [Value; 0]);
    for pod in pods {
        assert_eq!([node.cgroup(pod), &node.container(pod, "app")].map(|it| it.get("cpu.max")), [NO_QUOTA; 2], "{pod}");
    }
}

#[test]
fn a_kubelet_that_sets_no_quota_gets_none_on_its_first_pod() {
    assert_no_quota_is_written(&["fraction", "burstable"], |node| {
        node.admit(guaranteed("fraction", "500m").json());
        // The image is still being pulled.
        assert_eq!(findings(node), [] as [Value; 0]);
        node.start("fraction", "app").unwrap();
        node.run(&burstable("burstable"));
        // Limits are judged only after a call to the API server, and this one is the sign that they have been.
        let app = node.container("burstable", "app");
        let weight = app.get("cpu.weight");
        app.set("cpu.weight", "5000");
        node.until("the weight is repaired", |_| holds(app.get("cpu.weight") == weight));
        until_metric(node, "numapod_repairs_total", &[], 1.0);
    });
}

#[test]
fn a_kubelet_that_sets_no_quota_gets_none_on_a_pod_that_leaves_its_exclusive_cpus() {
    assert_no_quota_is_written(&["db"], |node| {
        node.run(&guaranteed("db", "2"));
        placed(node, "db", 2);
        node.resize(&guaranteed("db", "1500m"));
        until_metric(node, "numapod_numa_cpus", &EXCLUSIVE, 0.0);
        // Limits are judged only some time after a resize, and this one is the sign that the time has come.
        let app = node.container("db", "app");
        let weight = app.get("cpu.weight");
        app.set("cpu.weight", "5000");
        node.until("the weight is repaired", |_| holds(app.get("cpu.weight") == weight));
    });
}

#[test]
fn repair_backs_off_and_says_so_when_another_writer_fights_it() {
    let mut node = enforcing_node();
    let cpus = node.run(&guaranteed("db", "2"))["app"].to_string();
    let app = node.container("db", "app");
    node.until("the agent gives way", |node| {
        if app.get("cpuset.cpus") == cpus {
            app.set("cpuset.cpus", "0-15");
        }
        holds(findings(node).iter().any(|finding| finding["kind"] == "contested"))
    });
    node.until("the pod has an event", |node| holds(!node.events("db", "RepairBackingOff").is_empty()));
}

#[test]
fn preempted_pods_are_counted_once_each_by_their_cause() {
    let mut node = enforcing_node();
    node.run(&guaranteed("db", "2"));
    node.request_resize(&guaranteed("db", "6"));
    node.defer_resize("db");
    let resizing = node.pod("db").uid().to_owned();
    for (victim, preemptor) in [("for-resize", Some(&*resizing)), ("for-newcomer", Some("elsewhere")), ("untold", None)]
    {
        node.run(&burstable(victim));
        let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
        node.edit(victim, |pod| pod["status"]["conditions"] = json!([mark]));
        if let Some(preemptor) = preemptor {
            node.api.put(json!({
                "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": "default", "name": victim},
                "involvedObject": {"kind": "Pod", "name": victim, "uid": node.pod(victim).uid()},
                "reason": "Preempted", "message": format!("Preempted by pod {preemptor} on node node1"),
            }));
        }
        node.delete(victim);
    }
    node.run(&burstable("leaver"));
    node.delete("leaver");
    for cause in ["resize", "scheduling", "unknown"] {
        until_metric(&mut node, "numapod_preemptions_total", &[("cause", cause)], 1.0);
    }
}

#[test]
fn the_kubelets_preemptions_are_counted_by_whether_a_critical_pod_is_resizing() {
    let mut node = enforcing_node();
    let critical = |cpu| guaranteed("dns", cpu).with("priority", json!(2_000_000_000));
    node.run(&critical("2"));
    for cause in ["scheduling", "resize"] {
        node.run(&burstable(cause));
        node.edit(cause, |pod| pod["status"]["reason"] = "Preempting".into());
        until_metric(&mut node, "numapod_preemptions_total", &[("cause", cause)], 1.0);
        node.request_resize(&critical("6"));
    }
}
