//! What a container is told in `/run/numapod`, and the grace period of a shrink.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::*;

fn folder(node: &Node, pod: &str, container: &str) -> PathBuf {
    node.runtime.adjustments[&(pod.into(), container.into())].mounts[0].source.clone().into()
}

fn assigned(node: &Node, pod: &str, container: &str) -> CpuSet {
    set(&fs::read_to_string(folder(node, pod, container).join("assigned.cpuset")).unwrap())
}

fn with_grace(cpu: &str, seconds: &str) -> Manifest {
    guaranteed("db", cpu).asking("scale-down-grace-seconds", seconds)
}

#[track_caller]
fn until_told(node: &mut Node, count: usize) -> CpuSet {
    node.until("the file follows", |node| holds(assigned(node, "db", "app").len() == count));
    assigned(node, "db", "app")
}

#[test]
fn each_container_gets_a_folder_of_its_own_that_follows_its_cpus_until_the_pod_goes() {
    let mut node = enforcing_node();
    let db = |cpu| {
        Manifest::new("db", [Container::guaranteed("app", cpu), Container::guaranteed("side", "500m")])
            .asking("expose", "true")
    };
    let two = node.run(&db("2"))["app"].clone();
    let adjustment = &node.runtime.adjustments[&("db".into(), "app".into())];
    let ([mount], [variable]) = (&adjustment.mounts[..], &adjustment.env[..]) else { panic!("{adjustment:?}") };
    assert!(mount.destination == "/run/numapod" && mount.options.contains(&"ro".into()), "{mount:?}");
    assert_eq!((variable.name.as_str(), set(&variable.value)), ("NUMAPOD_CPUS", two.clone()));
    assert_eq!([assigned(&node, "db", "app"), assigned(&node, "db", "side")], [two.clone(), set("")]);
    let folder = folder(&node, "db", "app");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    assert_eq!(fs::read_to_string(folder.join("assigned.memset")).unwrap(), "0");

    node.start_agent();
    node.resize(&db("4"));
    assert_eq!(until_told(&mut node, 4), node.cpus("db", "app"));
    node.resize(&db("2"));
    assert_eq!(until_told(&mut node, 2), two);

    node.config["mode"] = "release".into();
    node.start_agent();
    until_told(&mut node, 0);
    node.delete("db");
    node.until("the folder is gone", |_| holds(!folder.parent().unwrap().exists()));
}

#[test]
fn a_shrink_is_shown_at_once_and_made_after_the_grace_period_also_by_the_next_agent() {
    for is_killed in [false, true] {
        let mut node = enforcing_node();
        run_neighbours(&mut node);
        let four = node.run(&with_grace("4", "3"))["app"].clone();
        let asked = Instant::now();
        node.resize(&with_grace("1", "3"));
        let one = until_told(&mut node, 1);
        if is_killed {
            node.kill_agent();
            node.start_agent();
        }
        node.until("the CPUs leave", |node| {
            assert_eq!(assigned(node, "db", "app"), one);
            let neighbour = node.cpus("burstable", "app");
            let cpus = node.cpus("db", "app");
            assert!(cpus == one || (cpus == four && neighbour.is_disjoint(&four)), "{cpus} beside {neighbour}");
            holds(cpus == one)
        });
        assert!(asked.elapsed() >= Duration::from_secs(3));
        assert_eq!(placed(&mut node, "db", 1), one);
    }
}

#[test]
fn a_container_whose_folder_cannot_be_made_starts_without_it_unless_its_pod_is_required() {
    let mut node = enforcing_node();
    fs::write(node.path("pods"), "").unwrap();
    assert_eq!(node.run(&guaranteed("db", "2").asking("expose", "true"))["app"].len(), 2);
    assert_eq!(node.runtime.adjustments[&("db".into(), "app".into())], Default::default());

    node.admit(guaranteed("strict", "2").asking("expose", "true").asking("placement", "required").json());
    assert!(node.start("strict", "app").unwrap_err().contains("folder /run/numapod cannot be made"));
}

#[test]
fn an_audit_adds_nothing_to_a_container() {
    let mut node = bare_node();
    node.config["mode"] = "audit".into();
    node.start_agent();
    node.run(&guaranteed("db", "2").asking("expose", "true"));
    assert_eq!(node.runtime.adjustments[&("db".into(), "app".into())], Default::default());
    assert!(!node.path("pods").exists());
}

#[test]
fn a_container_that_was_created_with_no_agent_is_reported_for_lacking_its_folder() {
    let mut node = bare_node();
    node.run(&guaranteed("early", "2").asking("expose", "true"));
    node.start_agent();
    node.run(&guaranteed("db", "2").asking("expose", "true"));
    node.until("the event comes", |node| {
        holds(
            node.events("early", "InvalidAnnotation")
                .iter()
                .any(|it| it.starts_with("container app has no /run/numapod")),
        )
    });
    node.until("db has had its events", |node| holds(!node.events("db", "Placed").is_empty()));
    assert_eq!(node.events("db", "InvalidAnnotation"), [""; 0]);
}
