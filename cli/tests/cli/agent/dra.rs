//! DRA in the versions and with the faults that the lab does not have.

use numapod_tests::api_server::{Refusal, Verb};

use super::*;

fn slice(node: &Node, device: Value) {
    node.api.put(json!({
        "apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "gpus"},
        "spec": {"nodeName": node.api.list("nodes")[0]["metadata"]["name"], "driver": "gpu.test",
            "pool": {"name": "pool", "generation": 1}, "devices": [device]},
    }));
}

fn on_node_1() -> Value {
    json!({"name": "gpu0", "attributes": {"numaNode": {"int": 1}}})
}

/// A pod whose claim has the device `gpu0`.
fn model(node: &Node) -> Manifest {
    let result = json!({"request": "gpu", "driver": "gpu.test", "pool": "pool", "device": "gpu0"});
    node.api.put(json!({
        "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"namespace": "default", "name": "gpu"},
        "status": {"allocation": {"devices": {"results": [result]}}},
    }));
    guaranteed("model", "2").with("resourceClaims", json!([{"name": "gpu", "resourceClaimName": "gpu"}]))
}

#[track_caller]
fn until_message(node: &mut Node, words: &str) {
    node.until("the condition has the words", |node| {
        let message = node.pod("model").message(PLACED, "Placed")?.to_owned();
        ensure!(message.contains(words), "{message}");
        Ok(())
    });
}

#[test]
fn a_pod_starts_on_its_devices_node_in_any_version_of_the_api() {
    for version in ["v1", "v1beta2", "v1beta1"] {
        let mut node = bare_node();
        slice(&node, on_node_1());
        node.api.script(move |request| {
            let asked = request.path.strip_prefix("/apis/resource.k8s.io/")?.split('/').next()?;
            (asked != version).then(|| Refusal::new(404, "no such resource"))
        });
        node.start_agent();
        let cpus = node.run(&model(&node))["app"].clone();
        assert!(cpus.len() == 2 && cpus.is_subset(&set("8-15")), "{version}: {cpus}");
        placed(&mut node, "model", 2);
        assert!(!node.pod("model").message(PLACED, "Placed").unwrap().contains("Not aligned"));
    }
}

#[test]
fn a_device_with_no_known_node_is_named_and_a_later_answer_moves_nothing() {
    let mut node = enforcing_node();
    slice(&node, json!({"name": "gpu0"}));
    let cpus = node.run(&model(&node))["app"].clone();
    until_message(&mut node, "Not aligned: the NUMA node of device gpu.test/pool/gpu0 is not known.");

    slice(&node, on_node_1());
    until_message(&mut node, "Not aligned: device gpu.test/pool/gpu0 is on NUMA node 1.");
    node.start_agent();
    assert_eq!((findings(&node).len(), placed(&mut node, "model", 2)), (0, cpus));
}

#[test]
fn an_agent_that_may_not_read_claims_places_the_pod_and_says_so() {
    let mut node = bare_node();
    let forbidden = || Refusal::new(403, "no such right");
    node.api.refuse(Verb::Get, "resourceclaims", usize::MAX, forbidden());
    node.api.refuse(Verb::List, "resourceslices", usize::MAX, forbidden());
    node.start_agent();
    assert_eq!(node.run(&model(&node))["app"].len(), 2);
    until_message(&mut node, "Not aligned: resource claim gpu cannot be read");
}

#[test]
fn a_pod_waits_out_a_failed_read_and_a_driver_that_publishes_late() {
    let mut node = enforcing_node();
    node.api.refuse(Verb::Get, "resourceclaims", 1, Refusal::new(503, "not now"));
    node.admit(model(&node).json());
    node.until("the claim is read again", |node| {
        holds(node.api.requests().iter().filter(|it| it.is(Verb::Get, "resourceclaims")).count() >= 2)
    });
    slice(&node, on_node_1());
    node.start("model", "app").unwrap();
    assert!(placed(&mut node, "model", 2).is_subset(&set("8-15")));
}

#[test]
fn a_pod_that_has_not_started_goes_to_a_device_that_is_located_late() {
    let mut node = enforcing_node();
    slice(&node, json!({"name": "gpu0"}));
    node.admit(model(&node).json());
    node.until("it has CPUs", |node| holds(node.pod_set("model", 2)?.is_subset(&set("0-7"))));
    slice(&node, on_node_1());
    node.until("it has others", |node| holds(node.pod_set("model", 2)?.is_subset(&set("8-15"))));
    assert!(node.start("model", "app").unwrap().is_subset(&set("8-15")));
}
