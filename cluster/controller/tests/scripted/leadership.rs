//! One replica acts at a time, and the next goes on where it stopped.

use std::time::Duration;

use numapod_controller::Options;
use numapod_tests::api_server::{Refusal, Verb};
use serde_json::{Value, json};

use crate::stage::{Replica, Stage, apply};

fn start(stage: &Stage, identity: &str, lease_seconds: u64) -> Replica {
    stage.start_with(Options {
        identity: identity.into(),
        lease_duration: Duration::from_secs(lease_seconds),
        ..stage.options()
    })
}

fn holder(stage: &Stage) -> Value {
    stage.api.get("leases", "default", "numapod-controller").unwrap_or_default()["spec"]["holderIdentity"].clone()
}

#[test]
fn a_leader_killed_before_it_could_send_leaves_the_step_to_the_next() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.api.refuse(Verb::Patch, "pods/resize", usize::MAX, Refusal::new(500, "not now"));
    let first = start(&stage, "first", 3);
    stage.until_change("Resize", "Decided");
    let decided_at = stage.record()["change"]["decidedAt"].clone();
    drop(first);
    stage.api.clear_scripts();
    stage.prometheus.set("queue", &[("a", 50.0)]);

    let _second = start(&stage, "second", 3);
    stage.until_change("Resize", "Sent");
    assert_eq!((stage.cpu(), &stage.record()["change"]["decidedAt"]), (json!("3"), &decided_at));
}

#[test]
fn a_leader_killed_before_it_could_record_the_send_is_not_repeated() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.api.script(|request| {
        (request.body["status"]["pods"][0]["change"]["outcome"] == "Sent").then(|| Refusal::new(500, "not now"))
    });
    let first = start(&stage, "first", 3);
    stage.until(|| stage.cpu() == "3");
    drop(first);
    stage.edit_pod(apply);
    stage.api.clear_scripts();

    let _second = start(&stage, "second", 3);
    stage.until(|| holder(&stage) == "second");
    stage.until_change("Resize", "Applied");
    stage.idle();
    assert_eq!((stage.resizes().len(), stage.status()["paused"].as_u64()), (1, Some(0)));
}

#[test]
fn nothing_is_sent_that_could_not_be_recorded() {
    let stage = Stage::with_busy_pod(json!({}));
    stage.api.refuse(
        Verb::Patch,
        "podresizepolicies/status",
        usize::MAX,
        Refusal::new(409, "another leader wrote first"),
    );
    let _replica = stage.start();
    stage.idle();
    assert!(stage.requests(Verb::Patch, "podresizepolicies/status")[0].body["metadata"]["resourceVersion"].is_string());
    assert!(stage.resizes().is_empty() && stage.api.list("events").is_empty());
}

#[test]
fn a_standby_waits_and_takes_over_when_the_leader_stops() {
    let stage = Stage::with_busy_pod(json!({}));
    // Longer than the test waits, so only a release can hand the lease over.
    let first = start(&stage, "first", 600);
    stage.until_change("Resize", "Sent");
    let second = start(&stage, "second", 3);
    stage.until(|| stage.requests(Verb::Get, "leases").len() > 3);
    assert_eq!(holder(&stage), "first");
    assert!(first.metrics().contains("leader 1\n") && second.metrics().contains("leader 0\n"));
    first.stop();
    stage.until(|| holder(&stage) == "second");
}

#[test]
fn a_leader_steps_down_in_an_outage_and_goes_on_after_it() {
    let stage = Stage::with_busy_pod(json!({}));
    let replica = start(&stage, "first", 3);
    stage.until_change("Resize", "Sent");
    stage.api.set_down(true);
    stage.until(|| replica.metrics().contains("leader 0\n"));
    stage.edit_pod(apply);
    stage.api.compact();
    stage.api.set_down(false);
    stage.until_change("Resize", "Applied");
    assert_eq!(stage.resizes().len(), 1);
}
