//! A placement counts only once the kernel shows it.

use numapod_tests::scripted::Cgroup;

use super::*;

/// Breaks a file that `db`'s placement needs, then mends it.
fn is_never_shown_as_applied(pick: fn(&Node) -> Cgroup, break_file: fn(&Cgroup, &str)) -> (Node, Cgroup) {
    let mut node = bare_node();
    node.run(&best_effort("neighbour"));
    node.run(&guaranteed("db", "2"));
    let broken = pick(&node);
    break_file(&broken, "cpuset.cpus");
    node.start_agent();
    node.until("the write has failed again", |node| {
        let pod = shown(node, "db")?;
        assert_eq!(pod["applied"], false, "{pod}");
        let failures = node.agent().metrics()?.sum("numapod_cgroup_writes_total", &[("outcome", "failed")])?;
        holds(failures >= 3.0)
    });
    assert!(node.pod("db").message(PLACED, "Placed").is_err() && node.events("db", "Placed").is_empty());
    let found = findings(&node);
    assert!(found.iter().any(|it| it["kind"] == "write_failed" && it["file"] == "cpuset.cpus"), "{found:?}");
    assert_eq!(node.numapod(&["status"]).code, Some(1));
    (node, broken)
}

fn assert_recovers((mut node, broken): (Node, Cgroup)) {
    broken.set("cpuset.cpus", "");
    assert_eq!(placed(&mut node, "db", 2), node.cpus("db", "app"));
    assert_eq!(findings(&node), [] as [Value; 0]);
    assert_eq!(shown(&node, "db").unwrap()["applied"], true);
}

#[test]
fn a_write_that_fails_is_reported_and_retried() {
    assert_recovers(is_never_shown_as_applied(|node| node.container("db", "app"), Cgroup::refuse_writes));
}

#[test]
fn a_write_that_does_not_read_back_is_reported_and_retried() {
    assert_recovers(is_never_shown_as_applied(|node| node.cgroup("db").clone(), Cgroup::lose_writes));
}

#[test]
fn a_pod_whose_neighbours_cannot_be_moved_is_not_placed() {
    let (mut node, broken) = is_never_shown_as_applied(|node| node.root.slice("besteffort"), Cgroup::lose_writes);
    node.admit(guaranteed("strict", "3").asking("placement", "required").json());
    node.start("strict", "app").unwrap_err();
    assert_recovers((node, broken));
}
