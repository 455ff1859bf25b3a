//! `status` and `audit`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use numapod_api::v1;
use serde_json::{Value, json};

use crate::scripted_agent::{ScriptedAgent, drift, pod};
use crate::support::{command, numapod};

#[test]
fn a_sound_node_is_one_screen_without_escapes() {
    let run = ScriptedAgent::start().run(&["status"]);
    assert_eq!(run.code, 0);
    insta::assert_snapshot!(run.stdout);
}

#[test]
fn all_that_is_wrong_is_listed_and_escaped() {
    let agent = ScriptedAgent::start();
    agent.edit(|node| {
        node.status.findings.push(drift());
        node.status.sources.push(v1::Source { name: "nri".into(), problem: "no \x1b[2Jsocket".into() });
        node.placements.pods[0].applied = false;
        node.placements.pods[1].pending_resize =
            Some(v1::PendingResize { reason: "deferred".into(), since: drift().since, message: "no room".into() });
        node.placements.pods.push(pod("late", "waiting", ""));
        let pending = v1::Pending { direction: "up".into(), reason: "deferred".into(), amount: 1500 };
        node.capacity.cpu_millis.as_mut().unwrap().pending.push(pending);
    });
    let run = agent.run(&["status"]);
    assert_eq!(run.code, 1);
    insta::assert_snapshot!(run.stdout);
}

#[test]
fn a_crowded_node_still_fits_a_screen_with_the_owed_pods_first() {
    let agent = ScriptedAgent::start();
    agent.edit(|node| {
        node.placements.pods = (2..16).map(|cpu| pod(&format!("pinned-{cpu}"), "placed", &cpu.to_string())).collect();
        node.placements.pods.extend((0..230).map(|index| pod(&format!("web-{index}"), "shared", "")));
        node.placements.pods.push(pod("late", "waiting", ""));
        node.status.findings = vec![drift(); 100];
    });
    let screen = agent.run(&["status"]).stdout;
    assert!(screen.lines().count() <= 45, "{screen}");
    for part in ["shop/late", "and 3 more", "230 shared pods", "and 95 more"] {
        assert!(screen.contains(part), "{part} in\n{screen}");
    }
    assert_eq!(screen.matches("shop/pinned-").count(), 11);
}

#[test]
fn the_json_has_the_shape_of_a_plan() {
    let status: Value = serde_json::from_str(&ScriptedAgent::start().run(&["status", "-o", "json"]).stdout).unwrap();
    assert_eq!(status["sharedCpus"], "0-1,6-15");
    assert_eq!(status.get("steps"), None);
    assert_eq!(
        status["pods"][0],
        json!({
            "namespace": "shop", "name": "db", "state": "placed", "reason": "the reason",
            "cpus": "2-5", "poolCpus": "5", "mems": "0",
            "containers": [
                {"name": "app", "role": "exclusive", "cpus": "2-4"},
                {"name": "proxy", "role": "pod-pool", "cpus": "5"},
            ],
            "applied": true, "lostCpus": false, "boundMems": "", "pendingResize": null, "uid": "",
        })
    );
}

#[test]
fn a_state_or_role_from_a_newer_agent_is_shown_as_it_is() {
    let agent = ScriptedAgent::start();
    agent.edit(|node| {
        node.placements.pods[0].state = "moving".into();
        node.placements.pods[0].containers[1].role = "borrowed".into();
    });
    let run = agent.run(&["status"]);
    assert_eq!((run.code, &*run.stderr), (0, ""));
    assert!(run.stdout.contains("moving") && run.stdout.contains("borrowed"), "{}", run.stdout);
    assert!(agent.run(&["status", "-o", "json"]).stdout.contains("moving"));
}

#[test]
fn a_short_pod_alone_is_a_finding() {
    let agent = ScriptedAgent::start();
    agent.edit(|node| node.placements.pods[0].state = "short".into());
    assert_eq!((agent.run(&["status"]).code, agent.run(&["audit"]).code), (1, 0));
}

#[test]
fn a_pod_off_its_cpus_is_a_finding_unless_its_placement_is_only_a_plan() {
    let agent = ScriptedAgent::start();
    agent.edit(|node| node.placements.pods[0].applied = false);
    for args in [&["status"][..], &["explain", "shop/db"]] {
        let run = agent.run(args);
        assert!(run.code == 1 && run.stdout.contains("kernel does not show"), "{run:?}");
    }
    agent.edit(|node| node.status.mode = "audit".into());
    assert_eq!((agent.run(&["status"]).code, agent.run(&["explain", "shop/db"]).code), (0, 0));
}

#[test]
fn a_pod_that_lost_its_cpus_is_a_finding() {
    let agent = ScriptedAgent::start();
    agent.edit(|node| node.placements.pods[1].lost_cpus = true);
    for args in [&["status"][..], &["explain", "shop/web"]] {
        let run = agent.run(args);
        assert!(run.code == 1 && run.stdout.contains("has lost its exclusive CPUs"), "{run:?}");
    }
}

#[test]
fn what_is_unverified_is_no_all_clear_and_gives_its_cause() {
    let agent = ScriptedAgent::start();
    let (kind, detail) = ("unverified".into(), "its spec is unknown".into());
    let unverified = v1::Finding { kind, detail, expected: String::new(), found: String::new(), ..drift() };
    agent.edit(|node| node.status.findings.push(unverified));
    for (name, words) in [("status", "app: cpuset.cpus: its spec is unknown"), ("audit", "audited only in part")] {
        let run = agent.run(&[name]);
        assert!(run.code == 1 && run.stdout.contains(words), "{run:?}");
    }
}

#[test]
fn a_watch_prints_each_change_and_ends_when_the_agent_goes() {
    let agent = ScriptedAgent::start();
    let mut watch = command(&["status", "--watch", "-o", "json", "--socket", &agent.socket]);
    let mut watch = watch.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut findings = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap()["findings"].take();
    assert_eq!(findings(), json!([]));
    agent.edit(|node| node.status.findings.push(drift()));
    assert_eq!(findings()[0]["kind"], "drift");

    drop(agent);
    let ended = watch.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(2));
    assert!(ended.stderr.starts_with(b"numapod: lost the agent"));
}

#[test]
fn an_absent_or_starting_agent_is_one_line_and_exit_2() {
    let agent = ScriptedAgent::start();
    agent.edit(|node| node.status.ready = false);
    let absent = format!("{}.absent", agent.socket);
    for name in ["status", "audit"] {
        let run = agent.run(&[name]);
        assert_eq!((run.code, &*run.stdout, &*run.stderr), (2, "", "numapod: the agent is not ready\n"));
        let run = numapod(&[name, "--socket", &absent], "");
        assert_eq!((run.code, run.stderr.lines().count()), (2, 1));
        assert!(run.stderr.contains(&format!("{absent}: No such file")), "{}", run.stderr);
    }
}

#[test]
fn an_audit_names_pod_container_file_values_and_time() {
    let agent = ScriptedAgent::start();
    agent.edit(|node| node.status.findings.push(drift()));
    let run = agent.run(&["audit"]);
    assert_eq!(run.code, 1);
    insta::assert_snapshot!(run.stdout);

    let report: Value = serde_json::from_str(&agent.run(&["audit", "-o", "json"]).stdout).unwrap();
    assert_eq!((&report["podsAudited"], &report["findings"][0]["found"]), (&json!(2), &json!("0-15")));
}
