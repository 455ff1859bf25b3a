use numapod_nri::{
    Error, EventKind,
    call::CallError,
    frame::{FrameError, MAX_DATA_BYTES},
    scripted::Script,
};

use crate::rig::{Rig, ending, event, field, mux, ttrpc};

#[tokio::test]
async fn a_malformed_request_fails_alone() {
    let mut rig = Rig::synchronized(Script::default()).await;
    for payload in [vec![0xff; 9], vec![], field(1, []), [field(1, field(2, b"\xff")), field(2, [])].concat()] {
        assert_eq!(rig.peer.call("CreateContainer", payload).await.unwrap().unwrap_err().code, 3);
    }
    rig.peer.send_raw(&mux(1, &ttrpc(77, 1, b"\x0a\x7fshort"))).await.unwrap();
    assert!(matches!(rig.peer.reply().await.unwrap(), (77, Err(status)) if status.code == 3));
    rig.assert_serves().await;
}

#[tokio::test]
async fn an_oversized_request_fails_alone() {
    let mut rig = Rig::synchronized(Script::default()).await;
    assert_eq!(rig.peer.call("CreateContainer", vec![0; MAX_DATA_BYTES]).await.unwrap().unwrap_err().code, 8);
    let mut absurd = event(EventKind::CreateContainer, "db");
    absurd.pod.annotations.insert("large".into(), "x".repeat(2 << 20));
    assert_eq!(rig.peer.send(&absurd).await.unwrap().unwrap_err().code, 8);
    rig.assert_serves().await;
}

#[tokio::test]
async fn frames_that_nothing_waits_for_are_skipped() {
    let mut rig = Rig::synchronized(Script::default()).await;
    let strays = [mux(7, b"junk"), mux(1, b""), mux(1, &ttrpc(5, 2, b"junk")), mux(2, &ttrpc(5, 1, b"junk"))];
    rig.peer.send_raw(&strays.concat()).await.unwrap();
    rig.assert_serves().await;
}

#[tokio::test]
async fn garbled_framing_ends_the_connection() {
    for (bytes, expected) in [
        (vec![0, 0, 0, 1, 0, 0x40, 0, 11], FrameError::OversizedPiece { bytes: (4 << 20) + 11, limit: (4 << 20) + 10 }),
        (mux(1, &ttrpc(5, 9, b"")), FrameError::UnknownKind(9)),
    ] {
        let mut rig = Rig::synchronized(Script::default()).await;
        rig.peer.send_raw(&bytes).await.unwrap();
        assert!(matches!(rig.peer.reply().await, Err(Error::Closed)));
        assert!(matches!(ending(rig.served).await, Error::Garbled(error) if error == expected));
    }
}

#[tokio::test]
async fn a_malformed_synchronization_ends_the_connection() {
    let mut rig = Rig::configured(Script::default()).await;
    assert_eq!(rig.peer.call("Synchronize", field(2, [0xff])).await.unwrap().unwrap_err().code, 3);
    assert!(matches!(ending(rig.served).await, Error::Handshake(CallError::Malformed(_))));
    assert!(rig.seen.is_empty());
}

#[tokio::test]
async fn a_state_that_is_small_on_the_wire_and_huge_in_memory_is_refused() {
    let mut rig = Rig::configured(Script::default()).await;
    assert_eq!(rig.peer.call("Synchronize", field(1, []).repeat(300_000)).await.unwrap().unwrap_err().code, 8);
    assert!(matches!(ending(rig.served).await, Error::Handshake(CallError::TooLarge { .. })));
}
