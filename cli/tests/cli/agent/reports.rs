//! No all-clear for what the agent could not judge.

use super::*;

#[test]
fn without_the_api_server_nothing_gives_an_all_clear_until_it_is_back() {
    let mut node = enforcing_node();
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    until_metric(&mut node, "numapod_pod_state", &[("pod", "db"), ("state", "placed")], 1.0);
    let no_drift = |node: &Node| node.agent().get("/metrics").unwrap().contains("numapod_findings{kind=\"drift\"} 0");
    node.until("all is judged", |node| holds(no_drift(node)));

    node.api.set_down(true);
    degraded(&mut node, "api", "");
    for args in [&["status"][..], &["audit"], &["explain", "default/db"]] {
        let run = node.numapod(args);
        assert!(run.code == Some(1) && run.stdout.contains("cannot judge limits"), "{run:?}");
    }
    assert!(!no_drift(&node));

    node.api.set_down(false);
    node.until("all is well again", |node| holds(node.numapod(&["status"]).code == Some(0) && no_drift(node)));
}

#[test]
fn a_pod_whose_cpuset_cannot_be_written_is_not_shown_as_fine() {
    let mut node = enforcing_node();
    node.admit(guaranteed("db", "2").json());
    node.start("db", "app").unwrap();
    placed(&mut node, "db", 2);
    let app = node.container("db", "app");
    app.lose_writes("cpuset.cpus");
    // That replaces the file, which unlike a real write raises no event.
    app.set("cpu.weight", &app.get("cpu.weight"));
    node.until("status says so", |node| {
        let run = node.numapod(&["status"]);
        ensure!(run.code == Some(1) && run.stdout.contains("default/db: the kernel does not show it"), "{run:?}");
        Ok(())
    });
}

#[test]
fn a_pod_that_is_resized_to_a_fraction_is_named_as_having_lost_its_cpus() {
    let mut node = enforcing_node();
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    node.resize(&guaranteed("db", "2500m"));
    until_metric(&mut node, "numapod_pod_state", &[("pod", "db"), ("state", "lost")], 1.0);
    for args in [&["status"][..], &["explain", "default/db"]] {
        let run = node.numapod(args);
        assert!(run.code == Some(1) && run.stdout.contains("has lost its exclusive CPUs"), "{run:?}");
    }
}
