use std::time::Duration;

use numapod_nri::{Container, Error, Pod, scripted::Script, serve};
use tokio::sync::mpsc;

use crate::rig::{Recorder, Rig, Seen, container, ending, field, number, pod};

#[tokio::test]
async fn it_registers_for_events_that_every_runtime_knows_however_early_configure_comes() {
    for configures_first in [false, true] {
        let mut rig = Rig::synchronized(Script { configures_first, ..Script::default() }).await;
        assert_eq!((rig.peer.plugin(), rig.peer.event_mask()), ("90-numapod", 0x1e9));
        assert_eq!(rig.peer.call("Configure", vec![]).await.unwrap().unwrap(), number(2, 0x1e9));
        rig.assert_serves().await;
    }
}

#[tokio::test]
async fn each_way_of_ending_is_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let error = serve(&folder.path().join("nri.sock"), &Recorder(mpsc::unbounded_channel().0)).await;
    assert!(matches!(error, Error::Connect { .. }), "{error}");

    let rig = Rig::configured(Script { refusal: Some("not today".into()), ..Script::default() }).await;
    assert!(matches!(ending(rig.served).await, Error::Refused(message) if message == "not today"));

    let rig = Rig::synchronized(Script::default()).await;
    drop(rig.peer);
    assert!(matches!(ending(rig.served).await, Error::Closed));

    let mut rig = Rig::synchronized(Script::default()).await;
    rig.peer.call("Shutdown", vec![]).await.unwrap().unwrap();
    assert!(matches!(ending(rig.served).await, Error::Shutdown));
}

#[tokio::test]
async fn a_split_synchronization_reaches_the_plugin_whole_and_once() {
    let (a, b) = (pod("a"), pod("b"));
    let annotated = Pod { annotations: [("large".into(), "x".repeat(200_000))].into(), ..a.clone() };
    let (of_a, of_b) = (container(&a), Container { running: false, has_devices: false, ..container(&b) });
    let mut rig = Rig::configured(Script::default()).await;
    rig.peer.synchronize_part(&[annotated], &[of_b.clone(), container(&pod("unknown"))], true).await.unwrap();
    assert_eq!(rig.peer.call("Synchronize", number(3, 1)).await.unwrap().unwrap(), number(2, 1));
    assert!(rig.seen.is_empty());
    rig.peer.synchronize_part(std::slice::from_ref(&b), std::slice::from_ref(&of_a), false).await.unwrap();
    assert_eq!(rig.seen.try_recv(), Ok(Seen::State(vec![a, b], vec![of_b, of_a])));
    rig.assert_serves().await;
}

#[tokio::test]
async fn a_pod_with_two_sandboxes_is_one_pod() {
    let sandbox = |id| field(1, [field(1, id), field(3, "uid")].concat());
    let container = |id, sandbox| field(2, [field(1, id), field(2, sandbox)].concat());
    let state = [sandbox("old"), sandbox("new"), container("a", "old"), container("b", "new")].concat();
    let mut rig = Rig::configured(Script::default()).await;
    rig.peer.call("Synchronize", state).await.unwrap().unwrap();
    let of_pod = |id: &str| Container { id: id.into(), pod_uid: "uid".into(), ..Container::default() };
    let pod = Pod { uid: "uid".into(), ..Pod::default() };
    assert_eq!(rig.seen.try_recv(), Ok(Seen::State(vec![pod], vec![of_pod("a"), of_pod("b")])));
}

#[tokio::test]
async fn a_stalled_synchronization_is_answered_for_the_plugin() {
    let mut rig = Rig::configured(Script { request_timeout: Duration::from_millis(100), ..Script::default() }).await;
    rig.peer.synchronize(&[pod("stall")], &[]).await.unwrap();
    assert!(rig.seen.is_empty());
}

#[tokio::test]
async fn parts_that_together_outlast_the_runtimes_patience_end_the_connection() {
    let request_timeout = Duration::from_millis(100);
    let mut rig = Rig::configured(Script { request_timeout, ..Script::default() }).await;
    for _ in 0..6 {
        let _ = rig.peer.synchronize_part(&[], &[], true).await;
        tokio::time::sleep(request_timeout / 4).await;
    }
    assert!(matches!(ending(rig.served).await, Error::TimedOut(_)));
}
