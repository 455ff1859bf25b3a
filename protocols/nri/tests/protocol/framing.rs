use numapod_nri::frame::{Channel, Decoder, Frame, Kind, MAX_DATA_BYTES, MAX_RECEIVED_PIECE, MAX_SENT_PIECE, Received};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::rig::{mux, ttrpc};

fn decode(max_piece: usize, bytes: &[u8], read_size: usize) -> Vec<Received> {
    let mut decoder = Decoder::new(max_piece);
    let mut frames = Vec::new();
    for mut read in bytes.chunks(read_size) {
        frames.extend(std::iter::from_fn(|| decoder.decode(&mut read).unwrap()));
    }
    frames
}

fn request(channel: Channel, call_id: u32, data: &[u8]) -> Frame {
    Frame { channel, call_id, kind: Kind::Request, data: data.to_vec().into() }
}

#[test]
fn a_frame_is_sent_in_pieces_of_4096_bytes() {
    let data = vec![7; 5000];
    let mut sent = Vec::new();
    request(Channel::Runtime, 3, &data).encode(&mut sent);
    assert_eq!(sent, ttrpc(3, 1, &data).chunks(4096).flat_map(|piece| mux(2, piece)).collect::<Vec<_>>());
}

#[test]
fn the_largest_frame_fits_one_mux_frame() {
    let data = vec![7; MAX_DATA_BYTES];
    let frames = decode(MAX_RECEIVED_PIECE, &mux(1, &ttrpc(3, 1, &data)), 1 << 16);
    assert!(frames == [Received::Frame(request(Channel::Plugin, 3, &data))]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn streams_are_put_together_however_they_are_cut_and_interleaved(
        messages in vec(vec(any::<u8>(), 0..200), 0..6),
        piece_size in 1..300usize,
        read_size in 1..300usize,
    ) {
        let stream: Vec<u8> = messages.iter().flat_map(|data| ttrpc(1, 1, data)).collect();
        let bytes: Vec<u8> = stream.chunks(piece_size).flat_map(|piece| [1, 9, 2].map(|id| mux(id, piece)).concat()).collect();
        let frames = decode(MAX_SENT_PIECE, &bytes, read_size);
        prop_assert_eq!(frames.len(), 2 * messages.len());
        for channel in [Channel::Plugin, Channel::Runtime] {
            let found = frames.iter().filter(|it| matches!(it, Received::Frame(frame) if frame.channel == channel));
            prop_assert!(found.cloned().eq(messages.iter().map(|data| Received::Frame(request(channel, 1, data)))));
        }
    }
}
