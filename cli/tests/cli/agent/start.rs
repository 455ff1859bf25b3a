//! What the agent refuses to start on, and what it finds when it does start.

use std::fs;

use numapod_tests::scripted::{NRI_DEADLINE, Run};

use super::*;

#[track_caller]
fn assert_refusal(run: &Run, words: &str) {
    assert_eq!((run.code, run.stderr.lines().count()), (Some(2), 1), "{run:?}");
    assert!(run.stderr.contains(words), "{run:?}");
}

#[test]
fn with_no_mode_it_names_the_file_and_the_choices() {
    let mut node = bare_node();
    node.config.as_object_mut().unwrap().remove("mode");
    assert_refusal(&node.refused_agent(), "config.yaml: mode is not set: choose audit, enforce or release");
}

#[test]
fn on_cgroup_v1_it_asks_for_v2_and_touches_nothing() {
    let mut node = bare_node();
    node.run(&guaranteed("db", "2"));
    fs::remove_file(node.path("cgroup/cgroup.controllers")).unwrap();
    assert_refusal(&node.refused_agent(), "cgroup v2");
    assert_eq!(node.cpus("db", "app"), set("0-15"));
    assert!(node.api.requests().is_empty() && !node.path("agent.lock").exists());
}

#[test]
fn a_second_agent_refuses_to_act_and_the_first_goes_on() {
    let mut node = enforcing_node();
    assert_refusal(&node.refused_agent(), "another agent is running on this node");
    assert_eq!(node.run(&guaranteed("db", "2"))["app"].len(), 2);
    assert_eq!(node.numapod(&["status"]).code, Some(0));
}

#[test]
fn with_no_nri_socket_it_pins_after_the_start_and_says_how_to_turn_nri_on() {
    let mut node = bare_node();
    node.spawn_agent();
    degraded(&mut node, "nri", "disable = false");
    run_neighbours(&mut node);
    node.run(&guaranteed("late", "2"));
    placed(&mut node, "late", 2);

    node.runtime.listen();
    node.synchronize();
    assert_eq!(node.run(&guaranteed("prompt", "3"))["app"].len(), 3);
}

#[test]
fn beside_250_running_pods_it_synchronizes_in_time_and_places_every_eligible_one() {
    let mut node = node_with(Setup { cores_per_node: 16, ..Setup::default() });
    for index in 0..250 {
        let name = format!("pod-{index}");
        node.run(&match index % 25 {
            0 => guaranteed(&name, "2"),
            1..10 => guaranteed(&name, "10m"),
            10..20 => Manifest::new(&name, [Container::new("app").request("cpu", "10m")]),
            _ => best_effort(&name),
        });
    }
    node.runtime.deadline = NRI_DEADLINE;
    node.runtime.listen();
    node.spawn_agent();
    assert!(node.synchronize() < NRI_DEADLINE);
    for index in (0..250).step_by(25) {
        placed(&mut node, &format!("pod-{index}"), 2);
    }
    let audit = node.json(&["audit"]).unwrap();
    assert_eq!((&audit["podsAudited"], &audit["findings"]), (&json!(250), &json!([])));
}

#[test]
fn pods_made_while_it_was_down_are_moved_off_a_pod_that_stays_put() {
    let mut node = enforcing_node();
    node.run(&guaranteed("db", "2"));
    let cpus = placed(&mut node, "db", 2);
    node.kill_agent();
    run_neighbours(&mut node);
    node.run(&guaranteed("newcomer", "4"));
    assert!(cpus.is_subset(&node.cpus("fraction", "app")), "with no agent, a Guaranteed pod runs anywhere");

    node.start_agent();
    placed(&mut node, "newcomer", 4);
    assert_eq!(placed(&mut node, "db", 2), cpus);
}

#[test]
fn other_amounts_of_memory_per_node_need_no_manual_step() {
    let mut node = enforcing_node();
    let large = Manifest::new("db", [Container::guaranteed("app", "2").exactly("memory", "16Gi")]);
    node.run(&large);
    let cpus = placed(&mut node, "db", 2);

    node.setup.gib_per_node = 15;
    node.start_agent();
    node.until("the pod is adopted", |node| {
        let pod = shown(node, "db")?;
        ensure!(pod["state"] == "placed" && pod["applied"] == true, "{pod}");
        Ok(())
    });
    assert_eq!(node.cpus("db", "app"), cpus);
}
