//! NRI's framing gives the same frames however the bytes are cut into reads, and what it sends reads back. No request
//! makes the decoder of messages panic.

#![no_main]

use libfuzzer_sys::fuzz_target;
use numapod_nri::{
    EventKind,
    call::{Call, Method, State},
    frame::{Channel, Decoder, Frame, FrameError, Kind, MAX_DATA_BYTES, MAX_RECEIVED_PIECE, MAX_SENT_PIECE, Received},
};

/// The frames up to the first error, and that error.
fn decode(max_piece: usize, bytes: &[u8], read_size: usize) -> (Vec<Received>, Option<FrameError>) {
    let mut decoder = Decoder::new(max_piece);
    let mut frames = Vec::new();
    for mut read in bytes.chunks(read_size) {
        loop {
            match decoder.decode(&mut read) {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(error) => return (frames, Some(error)),
            }
        }
        assert!(read.is_empty(), "input that completes no frame is consumed");
    }
    (frames, None)
}

fn check_round_trip(frame: Frame, read_size: usize) {
    let mut sent = Vec::new();
    frame.encode(&mut sent);
    assert_eq!(decode(MAX_SENT_PIECE, &sent, read_size), (vec![Received::Frame(frame)], None));
}

fn check_request(frame: &Frame) {
    match Call::decode(frame.data.clone()).map(|call| call.method) {
        Ok(Method::Event(event)) => {
            assert_eq!(event.container.is_none(), event.kind == EventKind::RunPodSandbox);
            assert!(event.container.is_none_or(|container| *container.pod_uid == event.pod.uid));
        }
        Ok(Method::Synchronize { part, .. }) => {
            let mut state = State::default();
            if state.add(&part).is_ok() {
                let (pods, containers) = state.finish();
                assert!(pods.is_sorted_by(|a, b| a.uid < b.uid));
                assert!(containers.iter().all(|container| pods.iter().any(|pod| *container.pod_uid == pod.uid)));
            }
        }
        _ => {}
    }
}

fuzz_target!(|input: &[u8]| {
    let Some((read_size, bytes)) = input.split_first() else { return };
    let read_size = usize::from(*read_size) + 1;

    let at_once = decode(MAX_RECEIVED_PIECE, bytes, usize::MAX);
    assert_eq!(decode(MAX_RECEIVED_PIECE, bytes, read_size), at_once);
    for received in at_once.0 {
        match received {
            Received::Frame(frame) => check_round_trip(frame, read_size),
            Received::Oversized { bytes, .. } => assert!(bytes > MAX_DATA_BYTES),
        }
    }

    // The same bytes as the data of one frame, so that messages are reached without guessing two headers first.
    let frame = Frame { channel: Channel::Plugin, call_id: 1, kind: Kind::Request, data: bytes.to_vec().into() };
    check_request(&frame);
    check_round_trip(frame, read_size);
});
