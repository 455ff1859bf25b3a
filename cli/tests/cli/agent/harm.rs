//! What the agent must leave alone, where the lab has no such runtime, kubelet or second component.

use super::*;

#[track_caller]
fn not_eligible(node: &mut Node, pod: &str) -> String {
    node.until("its condition says why", |node| Ok(node.pod(pod).message(PLACED, "NotEligible")?.to_owned()))
}

#[test]
fn limits_that_another_plugin_gave_the_runtime_are_no_drift_and_are_what_a_repair_restores() {
    let mut node = enforcing_node();
    node.adjust("db", "app", |container| {
        (container.resources.cpu_shares, container.resources.memory_limit_bytes) = (Some(2), Some(1 << 30));
    });
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    assert_no_false_finding(&mut node);
    let app = node.container("db", "app");
    assert_eq!(app.get("cpu.weight"), "1");
    app.set("memory.max", "max");
    node.until("the runtime's limit is back", |_| holds(app.get("memory.max") == (1 << 30).to_string()));
}

#[test]
fn a_lower_quota_that_another_plugin_set_is_not_lifted() {
    let mut node = enforcing_node();
    node.adjust("db", "app", |container| container.resources.cpu_quota_us = Some(50_000));
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    assert_no_false_finding(&mut node);
    assert_eq!(node.container("db", "app").get("cpu.max"), "50000 100000");
}

#[test]
fn a_pod_whose_cpuset_the_runtime_set_is_left_to_its_owner() {
    let mut node = enforcing_node();
    node.adjust("db", "app", |container| container.resources.cpus = "12-15".into());
    node.run(&guaranteed("db", "2"));
    let message = not_eligible(&mut node, "db");
    assert!(message.contains("the runtime set the cpuset of container app to 12-15"), "{message}");
    node.until("it is as without numapod", |node| {
        holds(node.cpus("db", "app") == set("12-15") && node.cgroup("db").get("cpu.max") == "200000 100000")
    });
}

#[test]
fn a_pod_whose_containers_cannot_be_found_is_never_placed() {
    let mut node = enforcing_node();
    node.use_docker_names("db");
    node.run(&guaranteed("db", "2"));
    let message = not_eligible(&mut node, "db");
    assert!(message.contains("the cgroup of container app cannot be found"), "{message}");
    assert!(node.events("db", "Placed").is_empty());
    assert_eq!(findings(&node)[0]["kind"], "unverified");
    until_metric(&mut node, "numapod_node_pool_cpus", &[], 16.0);
}

#[test]
fn the_group_kill_and_the_swap_limit_are_repaired_on_a_placed_pod_and_reported_on_another() {
    let mut node = enforcing_node();
    node.run(&guaranteed("db", "2"));
    node.run(&burstable("web"));
    let [db, web] = ["db", "web"].map(|pod| node.container(pod, "app"));
    for container in [&db, &web] {
        container.set("memory.oom.group", "0");
        container.set("memory.swap.max", "max");
    }
    node.until("db is repaired, and web reported", |node| {
        let found = Vec::from_iter(findings(node).iter().map(|it| format!("{} {}", it["pod"], it["file"])));
        holds(found == [r#""web" "memory.oom.group""#, r#""web" "memory.swap.max""#])
    });
    let files = |container: &numapod_tests::scripted::Cgroup| {
        ["memory.oom.group", "memory.swap.max"].map(|it| container.get(it))
    };
    assert_eq!([files(&db), files(&web)], [["1", "0"], ["0", "max"]]);
}

#[test]
fn repair_all_spares_excluded_namespaces() {
    let mut node = bare_node();
    node.config["repair"] = "all".into();
    node.config["namespaces"] = json!({"exclude": ["default"]});
    node.start_agent();
    assert_no_false_finding(&mut node);
}

#[test]
fn a_limit_that_cannot_be_judged_is_no_all_clear() {
    let mut node = enforcing_node();
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    node.api.set_delay(std::time::Duration::from_secs(3600));
    node.container("db", "app").set("memory.max", "max");
    let found = findings(&node);
    assert_eq!((&found[0]["kind"], &found[0]["file"]), (&json!("unverified"), &json!("memory.max")), "{found:?}");
    assert_eq!(node.numapod(&["status"]).code, Some(1));
}

#[test]
fn a_required_pod_that_started_without_nri_is_reported_also_by_the_next_agent() {
    let mut node = bare_node();
    node.spawn_agent();
    degraded(&mut node, "nri", "disable = false");
    node.until_ready();
    node.run(&guaranteed("db", "2").asking("placement", "required"));
    placed(&mut node, "db", 2);
    assert_eq!(findings(&node)[0]["kind"], "started_unpinned");
    node.start_agent();
    assert_eq!(findings(&node)[0]["kind"], "started_unpinned");
}

#[test]
fn a_bound_pod_stays_bound_when_its_namespace_may_no_longer_bind() {
    let mut node = bare_node();
    node.config["namespaces"] = json!({"bindMemory": ["default"]});
    node.start_agent();
    node.run(&guaranteed("old", "2").asking("memory", "bind"));
    placed(&mut node, "old", 2);
    node.config["namespaces"] = json!({});
    node.start_agent();
    node.run(&guaranteed("new", "2").asking("memory", "bind"));
    node.until("the new pod is warned", |node| holds(!node.events("new", "InvalidAnnotation").is_empty()));
    assert_eq!(findings(&node), [] as [Value; 0]);
    assert_eq!(["old", "new"].map(|pod| node.container(pod, "app").get("cpuset.mems").len()), [1, 0]);
}

#[test]
fn a_shrink_gives_back_the_newest_cpus_also_after_a_restart() {
    let mut node = enforcing_node();
    node.run(&guaranteed("early", "5"));
    let first = node.run(&guaranteed("engine", "2"))["app"].clone();
    node.delete("early");
    until_metric(&mut node, "numapod_node_pool_cpus", &[], 14.0);
    node.resize(&guaranteed("engine", "6"));
    placed(&mut node, "engine", 6);
    node.start_agent();
    node.resize(&guaranteed("engine", "2"));
    assert_eq!(placed(&mut node, "engine", 2), first);
}

#[test]
fn a_new_agent_takes_its_own_pod_off_exclusive_cpus_before_it_has_the_list_of_pods() {
    let mut node = enforcing_node();
    let primary = Container::new("app").request("cpu", "2");
    node.run(&Manifest::new("db", [primary]).asking("primary", "app"));
    let cpus = placed(&mut node, "db", 2);
    node.kill_agent();
    node.run(&burstable("agent"));
    assert!(cpus.is_subset(&node.cpus("agent", "app")));
    node.agent_args = vec!["--pod-uid".into(), node.pod("agent").uid().into()];
    node.api.set_down(true);
    node.spawn_agent();
    node.until("it has left", |node| holds(node.cpus("agent", "app").is_disjoint(&cpus)));
    node.api.set_down(false);
    node.until("it is not starved", |node| holds(node.cgroup("agent").get("cpu.weight") == "100"));
}

#[test]
fn where_nri_leaves_out_the_group_kill_and_swap_they_are_kept_as_they_were_at_the_start() {
    let mut node = enforcing_node();
    node.runtime.passes_unified = false;
    node.adjust("db", "app", |container| container.resources.swap_max_bytes = Some(Some(1 << 20)));
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    let app = node.container("db", "app");
    app.set("memory.oom.group", "0");
    app.set("memory.swap.max", "max");
    let files = || ["memory.oom.group", "memory.swap.max"].map(|file| app.get(file));
    node.until("both are back", |_| holds(files() == ["1", "1048576"]));
}
