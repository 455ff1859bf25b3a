//! `status`, `audit` and `explain`, against the real agent and the files.

use super::*;

#[test]
fn they_show_the_kernels_cpus_and_exit_with_1_for_a_waiting_pod() {
    let mut node = enforcing_node();
    run_neighbours(&mut node);
    node.run(&budgeted("db", "4", [Container::guaranteed("app", "3"), Container::new("proxy")]));
    let cpus = placed(&mut node, "db", 4).to_string();
    assert_eq!(findings(&node), [] as [Value; 0]);
    let [app, proxy] = ["app", "proxy"].map(|name| node.cpus("db", name).to_string());

    assert_eq!(node.json(&["status"]).unwrap()["sharedCpus"], node.cpus("burstable", "app").to_string());
    let pod = shown(&node, "db").unwrap();
    let containers = json!([
        {"name": "app", "role": "exclusive", "cpus": app},
        {"name": "proxy", "role": "pod-pool", "cpus": proxy},
    ]);
    assert_eq!([&pod["cpus"], &pod["containers"], &pod["applied"]], [&json!(cpus), &containers, &json!(true)]);
    let explanation = node.json(&["explain", "default/db"]).unwrap();
    assert_eq!((&explanation["source"], &explanation["pod"]), (&json!("agent"), &pod));
    for (args, words) in [
        (&["status"][..], "Nothing is wrong.".to_owned()),
        (&["audit"], "4 pods audited, 0 findings".to_owned()),
        (&["explain", "default/db"], format!("It holds CPUs {cpus}")),
    ] {
        let run = node.numapod(args);
        assert!(run.code == Some(0) && run.stdout.contains(&words), "{run:?}");
    }
    assert_eq!(node.numapod(&["explain", "default/nobody"]).code, Some(2));

    node.run(&guaranteed("wide", "9").asking("alignment", "single-node"));
    node.until("it shows as waiting", |node| holds(shown(node, "wide")?["state"] == "waiting"));
    let codes = [&["status"][..], &["audit"], &["explain", "default/wide"]].map(|args| node.numapod(args).code);
    assert_eq!(codes, [1, 0, 1].map(Some));

    node.kill_agent();
    assert_eq!([["status"], ["audit"]].map(|args| node.numapod(&args).code), [Some(2); 2]);
}

#[test]
fn under_mode_audit_they_show_a_plan_and_drift_and_nothing_is_written() {
    let mut node = bare_node();
    node.config["mode"] = "audit".into();
    node.start_agent();
    node.run(&guaranteed("db", "2"));
    let app = node.container("db", "app");
    app.set("cpu.weight", "7");
    node.until("the drift is found", |node| holds(findings(node).len() == 1));
    for args in [&["status"][..], &["audit"], &["explain", "default/db"]] {
        let run = node.numapod(args);
        assert!(run.code == Some(1) && run.stdout.contains("cpu.weight"), "{run:?}");
    }
    let pod = shown(&node, "db").unwrap();
    assert_eq!([&pod["state"], &pod["applied"]], [&json!("placed"), &json!(false)]);
    assert_eq!(["cpu.weight", "cpuset.cpus", "cpu.max"].map(|file| app.get(file)), ["7", "", "200000 100000"]);
    assert!(node.pod("db").condition(PLACED).is_none() && node.api.list("events").is_empty());
}
