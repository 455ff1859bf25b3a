//! Resizes that the lab's Kubernetes cannot do: those of `spec.resources`.

use numapod_nri::EventKind;

use super::*;

/// Each container has limits of its own, so a change of the budget updates none of them.
fn db(budget: &str) -> Manifest {
    budgeted("db", budget, [Container::guaranteed("app", "2"), Container::guaranteed("proxy", "500m")])
}

/// Waits until the pod has `count` CPUs, of which `proxy` has all but `exclusive`, and the node pool has the rest.
#[track_caller]
fn settled(node: &mut Node, count: usize, exclusive: &CpuSet) -> CpuSet {
    let cpus = placed(node, "db", count);
    node.until("both pools follow", |node| {
        let [app, proxy] = ["app", "proxy"].map(|name| node.cpus("db", name));
        ensure!(&app == exclusive && proxy == &cpus - exclusive, "app has {app} and proxy {proxy}, of {cpus}");
        for neighbour in ["fraction", "burstable", "best-effort"] {
            ensure!(node.cpus(neighbour, "app") == &set("0-15") - &cpus, "{neighbour} lacks CPUs");
        }
        ensure!(node.cgroup("db").get("cpu.max") == NO_QUOTA, "the pod has a quota");
        Ok(())
    });
    cpus
}

#[test]
fn a_budget_grows_and_shrinks_its_pool_with_no_container_update_and_outlives_the_agent() {
    let mut node = enforcing_node();
    run_neighbours(&mut node);
    let exclusive = node.run(&db("3"))["app"].clone();
    let three = settled(&mut node, 3, &exclusive);

    node.resize(&db("6"));
    let six = settled(&mut node, 6, &exclusive);
    assert!(three.is_subset(&six), "{three} to {six}");
    node.resize(&db("4"));
    let four = settled(&mut node, 4, &exclusive);
    assert!(four.is_subset(&six), "{six} to {four}");
    assert!(node.runtime.replies.iter().all(|&(kind, _)| kind != EventKind::UpdateContainer));
    until_metric(&mut node, "numapod_resizes_total", &[("outcome", "completed")], 2.0);

    node.start_agent();
    assert_eq!(findings(&node), [] as [Value; 0]);
    assert_eq!(settled(&mut node, 4, &exclusive), four);
    node.agent().metrics().unwrap().ensure("numapod_cgroup_writes_total", &[], 0.0).unwrap();
}

#[test]
fn a_budget_changes_no_cpu_until_it_is_admitted_and_frees_none_until_it_is_applied() {
    let mut node = enforcing_node();
    run_neighbours(&mut node);
    let exclusive = node.run(&db("5"))["app"].clone();
    let five = settled(&mut node, 5, &exclusive);

    node.request_resize(&db("7"));
    node.defer_resize("db");
    let deferred = [("resource", "cpu"), ("direction", "up"), ("reason", "deferred")];
    until_metric(&mut node, "numapod_node_pending", &deferred, 2.0);
    assert_eq!(settled(&mut node, 5, &exclusive), five);

    node.request_resize(&db("3"));
    node.admit_resize("db");
    let shrinking = [("resource", "cpu"), ("direction", "down"), ("reason", "in_progress")];
    until_metric(&mut node, "numapod_node_pending", &shrinking, 2.0);
    assert!(node.cpus("best-effort", "app").is_disjoint(&five));
    node.apply_resize("db");
    assert!(settled(&mut node, 3, &exclusive).is_subset(&five));
}

#[test]
fn a_budget_resized_while_the_agent_is_down_is_followed_when_it_is_back() {
    let mut node = enforcing_node();
    run_neighbours(&mut node);
    let exclusive = node.run(&db("3"))["app"].clone();
    let mut before = settled(&mut node, 3, &exclusive);
    for count in [6, 4] {
        node.kill_agent();
        node.resize(&db(&count.to_string()));
        node.start_agent();
        let after = settled(&mut node, count, &exclusive);
        assert!(before.is_subset(&after) || after.is_subset(&before), "{before} to {after}");
        before = after;
    }
}

#[test]
fn a_budget_with_no_exclusive_container_keeps_its_cpus_through_a_restart_and_leaks_none() {
    let mut node = enforcing_node();
    let pod = |budget| budgeted("db", budget, [Container::new("a"), Container::new("b")]);
    let first = node.run(&pod("2"));
    assert_eq!(placed(&mut node, "db", 2), first["a"]);
    node.start_agent();
    until_metric(&mut node, "numapod_node_pool_cpus", &[], 14.0);
    assert_eq!(["a", "b"].map(|name| node.cpus("db", name)), [first["a"].clone(), first["a"].clone()]);

    node.resize(&pod("3"));
    let three = placed(&mut node, "db", 3);
    assert!(first["a"].is_subset(&three) && node.cpus("db", "b") == three);
    node.delete("db");
    until_metric(&mut node, "numapod_node_pool_cpus", &[], 16.0);
}

#[test]
fn a_container_grows_into_its_pool_within_an_unchanged_budget() {
    let mut node = enforcing_node();
    let pod = |cpu| budgeted("db", "5", [Container::guaranteed("app", cpu), Container::new("proxy")]);
    let two = node.run(&pod("2"))["app"].clone();
    let cpus = placed(&mut node, "db", 5);
    node.resize(&pod("4"));
    node.until("the container has grown", |node| {
        let [app, proxy] = ["app", "proxy"].map(|name| node.cpus("db", name));
        ensure!(app.len() == 4 && two.is_subset(&app) && proxy == &cpus - &app, "{app} and {proxy}");
        Ok(())
    });
    assert_eq!(node.container("db", "app").get("cpu.max"), NO_QUOTA);
    assert_eq!(node.pod_set("db", 5).unwrap(), cpus);
}

#[test]
fn a_shrink_below_anonymous_memory_lowers_no_limit_and_shows_as_blocked() {
    let mut node = enforcing_node();
    let sized = |name, memory| Container::guaranteed(name, "1").exactly("memory", memory);
    let pod = |memory| Manifest::new("db", [sized("large", memory), sized("small", "1Gi")]);
    node.run(&pod("1Gi"));
    let [large, small] = ["large", "small"].map(|name| node.container("db", name));
    for (cgroup, mib) in [(&large, 800), (&small, 50), (node.cgroup("db"), 850)] {
        cgroup.set("memory.current", &(mib << 20).to_string());
        cgroup.set("memory.stat", &format!("anon {}", mib << 20));
    }
    node.request_resize(&pod("512Mi"));
    node.admit_resize("db");
    let message = node.until("the pod has its condition", |node| {
        node.events("db", "ResizeBlocked").pop().ok_or_else(|| anyhow::anyhow!("no event"))
    });
    assert!(message.contains("container large uses 800Mi") && message.contains("512Mi"), "{message}");
    let found = findings(&node);
    assert_eq!(
        (found.len(), &found[0]["kind"], &found[0]["container"]),
        (1, &json!("resize_blocked"), &json!("large"))
    );
    assert_eq!([large.get("memory.max"), large.get("memory.reclaim")], [(1 << 30).to_string(), String::new()]);
}

#[test]
fn a_kernel_that_cannot_reclaim_is_named_and_no_reclaim_is_claimed() {
    let mut node = enforcing_node();
    let pod = |memory| Manifest::new("db", [Container::guaranteed("app", "1").exactly("memory", memory)]);
    node.run(&pod("1Gi"));
    let app = node.container("db", "app");
    app.set("memory.current", &(800 << 20).to_string());
    app.set("memory.stat", &format!("inactive_file {}", 700 << 20));
    app.refuse_writes("memory.reclaim");
    node.request_resize(&pod("512Mi"));
    node.admit_resize("db");
    let message = node.until("the pod has its event", |node| {
        node.events("db", "ResizeBlocked").pop().ok_or_else(|| anyhow::anyhow!("no event"))
    });
    assert!(message.contains("Linux 5.19"), "{message}");
    assert_eq!(node.events("db", "ReclaimingCache"), [""; 0]);
}
