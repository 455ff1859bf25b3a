//! Nonsense from the runtime or in a pod fails that message or that pod, and nothing else.

use super::*;

/// The most that one ttrpc message may carry.
const LARGEST_MESSAGE: usize = 4 << 20;

#[test]
fn malformed_and_oversized_requests_fail_alone_and_their_memory_does_not_add_up() {
    let mut node = enforcing_node();
    let fail = |node: &mut Node, payload: Vec<u8>| {
        node.runtime.exchange(async |peer| peer.call("CreateContainer", payload).await.unwrap().unwrap_err())
    };
    fail(&mut node, vec![0xff; 9]);
    let before = node.agent().memory_kib(|status| status.vmhwm).unwrap();
    for _ in 0..10 {
        fail(&mut node, vec![0; LARGEST_MESSAGE]);
    }
    let grown = node.agent().memory_kib(|status| status.vmhwm).unwrap() - before;
    assert!(grown < 20 << 10, "40 MiB of requests took {grown} KiB");
    assert_eq!(node.run(&guaranteed("db", "2"))["app"].len(), 2);
}

#[test]
fn garbled_framing_ends_the_connection_and_the_agent_makes_a_new_one() {
    let mut node = enforcing_node();
    let first = node.run(&guaranteed("db", "2"));
    let four_gib_frame = [0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff];
    let unknown_message_type = [0, 0, 0, 1, 0, 0, 0, 10, 0, 0, 0, 0, 0, 0, 0, 5, 9, 0];
    for bytes in [&four_gib_frame[..], &unknown_message_type] {
        node.runtime.exchange(async |peer| {
            peer.send_raw(bytes).await.unwrap();
            assert!(matches!(peer.reply().await, Err(numapod_nri::Error::Closed)));
        });
        node.synchronize();
    }
    assert_eq!(node.run(&guaranteed("next", "3"))["app"].len(), 3);
    assert_eq!(placed(&mut node, "db", 2), first["app"]);
}

#[test]
fn absurd_annotations_give_short_warnings_and_the_defaults() {
    let mut node = enforcing_node();
    let mut manifest = guaranteed("db", "2").asking("alignment", &"\u{1b}[2J".repeat(20_000)).asking("memory", "");
    for index in 0..1000 {
        manifest = manifest.asking(&format!("unknown-{index}"), "x");
    }
    assert_eq!(node.run(&manifest)["app"].len(), 2);
    node.run(&guaranteed("nameless", "2").asking("primary", &"nobody,".repeat(10_000)));
    // Events leave in order, so by this pod's all the others are in.
    node.run(&guaranteed("last", "1"));
    node.until("the events are in", |node| holds(!node.events("last", "Placed").is_empty()));
    let warnings = node.events("db", "InvalidAnnotation");
    assert!((1..=20).contains(&warnings.len()), "{} warnings", warnings.len());
    let refusal = node.events("nameless", "NotEligible").pop().unwrap();
    assert!(refusal.contains("nobody"), "{refusal}");
    for text in warnings.iter().chain([&refusal]) {
        assert!(text.len() <= 1024 && !text.contains('\u{1b}'), "{text:?}");
    }
}

#[test]
fn absurd_quantities_take_no_cpu_and_stop_no_other_pod() {
    let mut node = bare_node();
    node.runtime.deadline = numapod_tests::scripted::NRI_DEADLINE;
    node.start_agent();
    let quantities = ["4000000", "9223372036854775807", "1e300", "9Ei", "-1", "1n", "two"];
    for (index, quantity) in quantities.into_iter().enumerate() {
        let container = Container::guaranteed("app", quantity).exactly("memory", quantity);
        node.admit(Manifest::new(&format!("absurd-{index}"), [container]).json());
    }
    node.start("absurd-0", "app").unwrap();
    node.start("absurd-6", "app").unwrap();
    node.run(&guaranteed("db", "2"));
    placed(&mut node, "db", 2);
    until_metric(&mut node, "numapod_node_pool_cpus", &[], 14.0);
    assert_eq!(shown(&node, "absurd-0").unwrap()["state"], "waiting");
    assert!(node.agent().log().contains("default/absurd-6"), "the unreadable pod is named");
    assert!(node.runtime.has_plugin());
}

#[test]
fn a_mirror_pod_that_points_at_another_pods_cgroup_changes_nothing() {
    let mut node = enforcing_node();
    node.run(&guaranteed("db", "2"));
    let cpus = placed(&mut node, "db", 2);
    let (db, mut impostor) = (node.pod("db"), guaranteed("impostor", "100m").json());
    impostor["metadata"]["namespace"] = "default".into();
    impostor["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": db.uid()});
    impostor["spec"]["nodeName"] = db.0["spec"]["nodeName"].clone();
    node.api.put(impostor);
    assert_no_false_finding(&mut node);
    assert_eq!(shown(&node, "db").unwrap()["cpus"], cpus.to_string());
    assert_eq!(node.cpus("db", "app"), cpus);
}
