//! `nodes`, and what every command makes of a node that cannot be gone by.

use numapod_tests::api_server::Refusal;

use super::*;

#[test]
fn trouble_comes_first_and_a_node_with_no_agent_is_none() {
    let cluster = Cluster::with_trouble(&[("sound", &[4, 2]), ("crowded", &[5, 5, 4])]);
    cluster.api.put(StandIn::new("control-plane", DUAL).node());
    let run = cluster.run(&["nodes"], &[]);
    assert_eq!(run.code, 1);
    insta::assert_snapshot!(run.stdout);
    assert_eq!(cluster.run(&["nodes", "sound", "control-plane"], &[]).code, 0);
    cluster.api.edit("nodes", "", "crowded", |node| node["metadata"]["labels"] = json!({"pool": "db"}));
    assert_eq!(column(&cluster.json(&["nodes", "-l", "pool=db"], &[])["nodes"], "name"), ["crowded"]);
}

#[test]
fn an_unscheduled_pod_has_each_nodes_reason() {
    let cluster = Cluster::with_trouble(&[("split", &[4, 4, 2]), ("cordoned", &[])]);
    cluster.api.edit("nodes", "", "cordoned", |node| node["spec"] = json!({"unschedulable": true}));
    cluster.api.put(StandIn::new("no-agent", DUAL).node());
    cluster.api.put(required("db", 5));
    let run = cluster.run(&["explain", "shop/db"], &[]);
    assert_eq!(run.code, 1);
    insta::assert_snapshot!(run.stdout);
}

#[test]
fn each_command_names_a_stale_or_malformed_node_and_goes_on_with_the_others() {
    let cluster = Cluster::with_trouble(&[("sound", &[])]);
    for args in [&["nodes"][..], &["plan", "--cluster", "-"], &["capacity"]] {
        let Run { code, stdout, stderr } = cluster.run(args, &[required("db", 2)]);
        let has = |node, words| stdout.lines().chain(stderr.lines()).any(|it| it.contains(node) && it.contains(words));
        let is_named = has("stale", "last wrote 10 min ago") && has("broken", "malformed");
        assert!(code < 2 && is_named && stdout.contains("sound"), "{args:?}: {stdout}{stderr}");
    }
    let run = cluster.run(&["status", "--node", "broken"], &[]);
    assert!(run.code == 2 && run.stderr.contains("node broken: its NodePlacement is malformed"), "{run:?}");
}

#[test]
fn without_the_resource_each_command_says_how_to_turn_it_on() {
    let cluster = Cluster::of(&[("a", &[2])]);
    cluster.api.script(|it| (it.plural == "nodeplacements").then(|| Refusal::new(404, "no such resource")));
    for (args, code) in [
        (&["nodes"][..], 2),
        (&["status", "--node", "a"], 2),
        (&["plan", "--cluster", "-"], 2),
        (&["preview"], 2),
        (&["explain", "shop/a-0"], 0),
        (&["capacity"], 0),
    ] {
        let run = cluster.run(args, &[pod("db", 2)]);
        let is_told = format!("{}{}", run.stdout, run.stderr).contains("nodePlacement.enabled=true");
        assert!(run.code == code && is_told, "{args:?}: {run:?}");
    }
}

#[test]
fn capacity_advises_no_eviction_for_a_resize_that_no_numa_node_could_hold() {
    for (cpus, placement, preemption) in [(9, "never", "never_placed"), (7, "short", "possible")] {
        let cluster = Cluster::of(&[("a", &[2, 5, 6])]);
        cluster.api.edit("pods", "shop", "a-0", |db| {
            let resources = db["spec"]["containers"][0]["resources"].take();
            db["spec"]["containers"] = pod("a-0", cpus)["spec"]["containers"].take();
            db["spec"]["priority"] = 10.into();
            db["status"] = json!({
                "phase": "Running",
                "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}],
                "containerStatuses": [{"name": "app", "allocatedResources": resources["requests"], "resources": resources}],
            });
        });
        let report = cluster.json(&["capacity"], &[]);
        let resize = &report["resizes"][0];
        assert_eq!([&resize["placement"]["outcome"], &resize["preemption"]["outcome"]], [placement, preemption]);
        assert_eq!(resize["preemption"]["victims"] == json!([]), placement == "never");
        assert_eq!(report["nodes"][0]["largestFitCpus"], 2);
        assert_eq!(cluster.json(&["capacity", "-n", "other"], &[])["resizes"], json!([]));
    }
}
