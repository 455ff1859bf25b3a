use numapod_nri::{
    Container, Event, EventKind, Pod, Resources,
    scripted::{EventForm, Script, Status},
};

use crate::rig::{Rig, event, field, mux, number, ttrpc};

fn resources(shares: i64, quota: i64, memory: i64) -> Vec<u8> {
    let wrapped = |tag, value| field(tag, number(1, value));
    let cpu = [wrapped(1, shares), wrapped(2, quota), wrapped(3, 100_000), field(6, "0-3")].concat();
    [field(1, wrapped(1, memory)), field(2, cpu)].concat()
}

#[tokio::test]
async fn every_event_arrives_in_either_form() {
    for form in [EventForm::StateChange, EventForm::OwnMethod] {
        let mut rig = Rig::synchronized(Script { form, ..Script::default() }).await;
        for event in EventKind::ALL.map(|kind| event(kind, "db")) {
            assert_eq!(rig.peer.send(&event).await.unwrap(), Ok(()));
            assert_eq!(rig.seen_event(), event);
        }
    }
}

#[tokio::test]
async fn fields_are_read_by_their_numbers_and_others_are_skipped() {
    let entry = |tag, key| field(tag, [field(1, key), field(2, "value")].concat());
    let names = [field(1, "sandbox"), field(2, "db"), field(3, "uid"), field(4, "prod"), field(7, "kata")].concat();
    let pod = [names, entry(5, "label"), entry(6, "annotation"), number(9, 4242)].concat();
    let linux = field(11, [field(1, field(1, "pid")), field(3, resources(512, 50_000, 4096))].concat());
    let container = [field(1, "id"), field(3, "app"), number(4, 3), field(8, b"NOT_UTF8=\xff"), linux].concat();

    let mut rig = Rig::synchronized(Script::default()).await;
    rig.peer.call("StateChange", [number(1, 7), field(2, pod), field(3, container)].concat()).await.unwrap().unwrap();
    let pod = Pod {
        uid: "uid".into(),
        name: "db".into(),
        namespace: "prod".into(),
        annotations: [("annotation".into(), "value".into())].into(),
    };
    let container = Container {
        id: "id".into(),
        pod_uid: "uid".into(),
        name: "app".into(),
        running: true,
        has_devices: false,
        is_adjusted: false,
        cpu_shares: Some(512),
        resources: Resources {
            cpu_shares: Some(512),
            cpu_quota_us: Some(50_000),
            cpu_period_us: Some(100_000),
            memory_limit_bytes: Some(4096),
            cpus: "0-3".into(),
            ..Resources::default()
        },
    };
    assert_eq!(rig.seen_event(), Event { kind: EventKind::PostStartContainer, pod, container: Some(container) });
}

#[tokio::test]
async fn every_sign_of_a_device_counts_but_device_rules_do_not() {
    let mut rig = Rig::synchronized(Script::default()).await;
    for (container, has_devices) in [
        (field(11, field(2, field(1, "/dev/nvidia0")).repeat(2)), true),
        (field(20, field(1, "vendor.example/gpu=0")), true),
        (field(10, field(1, field(1, "/usr/bin/nvidia-container-runtime-hook"))), true),
        (field(10, field(6, [])), true),
        ([field(8, "A=b"), field(8, "NVIDIA_VISIBLE_DEVICES=all")].concat(), true),
        (field(10, []), false),
        (field(8, "NAME=NVIDIA_VISIBLE_DEVICES"), false),
        (field(11, field(3, field(7, field(5, "rwm")))), false),
    ] {
        rig.peer.call("CreateContainer", [field(1, []), field(2, container)].concat()).await.unwrap().unwrap();
        assert_eq!(rig.seen_event().container.unwrap().has_devices, has_devices);
    }
}

#[tokio::test]
async fn an_update_gives_its_own_shares_and_none_if_it_is_only_a_cpuset() {
    let old = field(2, field(11, field(3, resources(2048, 200_000, 4096))));
    let mut rig = Rig::synchronized(Script::default()).await;
    for (update, shares) in [(resources(4096, -1, 0), Some(4096)), (field(2, field(6, "0-3")), None)] {
        rig.peer
            .call("UpdateContainer", [field(1, []), old.clone(), field(3, update)].concat())
            .await
            .unwrap()
            .unwrap();
        let container = rig.seen_event().container.unwrap();
        assert_eq!((container.cpu_shares, container.resources.cpu_shares), (shares, Some(2048)));
    }
}

#[tokio::test]
async fn a_long_refusal_reaches_the_runtime_in_frames_that_it_accepts() {
    let mut refused = event(EventKind::CreateContainer, "refuse");
    refused.pod.namespace = "no room; ".repeat(2000);
    let mut rig = Rig::synchronized(Script::default()).await;
    assert_eq!(rig.peer.send(&refused).await.unwrap(), Err(Status { code: 2, message: refused.pod.namespace }));
    rig.assert_serves().await;
}

#[tokio::test]
async fn a_stalled_plugin_is_answered_for_by_whichever_time_limit_is_shorter() {
    let stall = field(3, [field(1, field(2, "stall")), field(2, [])].concat());
    let request = [field(1, "nri.pkg.api.v1alpha1.Plugin"), field(2, "StartContainer"), stall].concat();
    for (configured_ms, time_left_ms) in [(100, 0), (100, 3_600_000), (3_600_000, 100)] {
        let mut rig = Rig::synchronized(Script::default()).await;
        rig.peer.call("Configure", number(5, configured_ms)).await.unwrap().unwrap();
        let request = [request.clone(), number(4, time_left_ms * 1_000_000)].concat();
        rig.peer.send_raw(&mux(1, &ttrpc(99, 1, &request))).await.unwrap();
        // Going by the longer limit, the reply would take 30 s.
        let reply = tokio::time::timeout(std::time::Duration::from_secs(20), rig.peer.reply()).await.unwrap();
        assert_eq!(reply.unwrap(), (99, Ok(Default::default())));
        rig.assert_serves().await;
    }
}

#[tokio::test]
async fn what_was_not_asked_for_never_reaches_the_plugin() {
    let mut rig = Rig::synchronized(Script::default()).await;
    assert_eq!(rig.peer.call("ValidateContainerAdjustment", vec![]).await.unwrap().unwrap_err().code, 12);
    assert!(rig.peer.call("StateChange", number(1, 11)).await.unwrap().is_ok());
    rig.assert_serves().await;
}
