//! Takes the `:authority` header out of a client's HTTP/2 requests, before the server sees them.
//!
//! A Go client that dials a Unix socket by its path, as the kubelet's own PodResources client does, sends that path as
//! the authority. The h2 crate resets such a stream, and has no setting to allow it. Nothing here needs an authority.
//!
//! Header compression keeps state from one request to the next, so every header block is decoded, and written again as
//! plain literals. All other frames pass unchanged, and header frames are outside flow control, so the two ends still
//! agree on everything else. Section numbers are those of RFC 9113.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use loona_hpack::encoder::encode_integer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::io::StreamReader;

/// The fixed greeting that comes before the first frame (3.4).
const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
/// The default frame size (4.2), which the server keeps. It also bounds a header block, before and after decoding.
pub const MAX_FRAME_BYTES: u16 = 16 * 1024;
/// The default size of the compression table (6.5.2), which the server keeps.
const TABLE_BYTES: usize = 4096;
const PRIORITY_BYTES: usize = 5;

const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;

const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

pub fn remove_from(stream: UnixStream) -> impl AsyncRead + AsyncWrite + Unpin + Send {
    let (from_client, to_client) = stream.into_split();
    tokio::io::join(StreamReader::new(FramedRead::new(from_client, Filter::new())), to_client)
}

struct Filter {
    past_preface: bool,
    table: loona_hpack::Decoder<'static>,
    unfinished: Option<HeaderBlock>,
}

struct HeaderBlock {
    stream: u32,
    end_stream: u8,
    compressed: Vec<u8>,
}

impl Filter {
    fn new() -> Self {
        let mut table = loona_hpack::Decoder::new();
        table.set_max_allowed_table_size(TABLE_BYTES);
        Self { past_preface: false, table, unfinished: None }
    }

    /// What to pass on for one whole frame: nothing while its header block goes on in the next.
    fn filter(&mut self, frame: Bytes) -> io::Result<Option<Bytes>> {
        let (mut head, payload) = frame.split_at(FRAME_HEAD_BYTES);
        head.advance(3);
        let (kind, flags, stream) = (head.get_u8(), head.get_u8(), head.get_u32());
        let block = match (kind, self.unfinished.take()) {
            (HEADERS, None) => {
                let fragment = fragment(payload, flags).ok_or_else(|| invalid("a HEADERS frame is too short"))?;
                HeaderBlock { stream, end_stream: flags & END_STREAM, compressed: fragment.to_vec() }
            }
            (CONTINUATION, Some(mut block)) if block.stream == stream => {
                block.compressed.extend_from_slice(payload);
                block
            }
            (_, Some(_)) => return Err(invalid("a header block is interrupted")),
            (_, None) => return Ok(Some(frame)),
        };
        if block.compressed.len() > usize::from(MAX_FRAME_BYTES) {
            return Err(invalid("the headers are too large"));
        }
        if flags & END_HEADERS == 0 {
            self.unfinished = Some(block);
            return Ok(None);
        }
        self.rewrite(&block).map(Some)
    }

    fn rewrite(&mut self, block: &HeaderBlock) -> io::Result<Bytes> {
        let fits = |literals: &[u8]| literals.len() <= usize::from(MAX_FRAME_BYTES);
        let mut literals = Vec::new();
        self.table
            .decode_with_cb(&block.compressed, |name, value| {
                if *name != *b":authority" && fits(&literals) {
                    put_literal(&mut literals, &name, &value);
                }
            })
            .map_err(invalid)?;
        if !fits(&literals) {
            return Err(invalid("the headers are too large"));
        }
        Ok(frame(HEADERS, block.end_stream | END_HEADERS, block.stream, &literals))
    }
}

impl Decoder for Filter {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>> {
        if !self.past_preface {
            self.past_preface = input.len() >= PREFACE_BYTES;
            return Ok(self.past_preface.then(|| input.split_to(PREFACE_BYTES).freeze()));
        }
        while let Some(&[high, middle, low]) = input.first_chunk() {
            let payload_bytes = usize::from(high) << 16 | usize::from(middle) << 8 | usize::from(low);
            if payload_bytes > usize::from(MAX_FRAME_BYTES) {
                return Err(invalid("a frame is too large"));
            }
            if input.len() < FRAME_HEAD_BYTES + payload_bytes {
                break;
            }
            if let Some(output) = self.filter(input.split_to(FRAME_HEAD_BYTES + payload_bytes).freeze())? {
                return Ok(Some(output));
            }
        }
        Ok(None)
    }
}

/// The payload of a HEADERS frame less its padding and priority (6.2), which a server may ignore.
fn fragment(mut payload: &[u8], flags: u8) -> Option<&[u8]> {
    if flags & PADDED != 0 {
        let (&padding, rest) = payload.split_first()?;
        payload = &rest[..rest.len().checked_sub(padding.into())?];
    }
    payload.get(if flags & PRIORITY == 0 { 0 } else { PRIORITY_BYTES }..)
}

/// A field "without indexing, new name" (RFC 7541, 6.2.2), which leaves the server's table empty.
fn put_literal(block: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    block.push(0);
    for text in [name, value] {
        block.extend(encode_integer(text.len(), 7));
        block.extend_from_slice(text);
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Bytes {
    let mut frame = BytesMut::with_capacity(FRAME_HEAD_BYTES + payload.len());
    frame.put_uint(payload.len() as u64, 3);
    frame.put_slice(&[kind, flags]);
    frame.put_u32(stream);
    frame.put_slice(payload);
    frame.freeze()
}

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    const DATA: u8 = 0x0;

    const REQUEST: [(&[u8], &[u8]); 5] = [
        (b":method", b"POST"),
        (b":scheme", b"http"),
        (b":authority", b"/run/numapod/numapod.sock"),
        (b":path", b"/numapod.v1.Agent/GetStatus"),
        (b"content-type", b"application/grpc"),
    ];

    /// The frames that reach the server when `frames` arrive a byte at a time.
    fn filtered(frames: &[Bytes]) -> io::Result<Vec<Bytes>> {
        let (mut filter, mut input, mut output) = (Filter::new(), BytesMut::new(), Vec::new());
        for &byte in PREFACE.iter().chain(frames.iter().flatten()) {
            input.put_u8(byte);
            output.extend(filter.decode(&mut input)?);
        }
        assert_eq!(output.remove(0), PREFACE);
        Ok(output)
    }

    fn request_without_authority(flags: u8, stream: u32) -> Bytes {
        let mut literals = Vec::new();
        for (name, value) in REQUEST.into_iter().filter(|(name, _)| *name != b":authority") {
            put_literal(&mut literals, name, value);
        }
        frame(HEADERS, flags, stream, &literals)
    }

    #[test]
    fn padded_and_continued_headers_become_one_frame_and_data_passes() {
        let block = loona_hpack::Encoder::new().encode(REQUEST);
        let (first, second) = block.split_at(7);
        let padded = [&[3], &[0; PRIORITY_BYTES][..], first, &[0; 3]].concat();
        let data = frame(DATA, 0, 3, b":authority");
        let output = filtered(&[
            frame(HEADERS, PADDED | PRIORITY | END_STREAM, 1, &padded),
            frame(CONTINUATION, END_HEADERS, 1, second),
            data.clone(),
        ]);
        assert_eq!(output.unwrap(), [request_without_authority(END_HEADERS | END_STREAM, 1), data]);
    }

    #[test]
    fn malformed_and_oversized_input_ends_the_connection() {
        let full = vec![0; usize::from(MAX_FRAME_BYTES)];
        let repeats = loona_hpack::Encoder::new().encode([(&b"big"[..], &[b'x'; 1000][..]); 20]);
        for (frames, cause) in [
            (vec![frame(HEADERS, PADDED, 1, &[9, 0])], "too short"),
            (vec![frame(HEADERS, 0, 1, &[]), frame(DATA, 0, 1, &[])], "interrupted"),
            (vec![frame(DATA, 0, 1, &[&full[..], &[0]].concat())], "frame is too large"),
            (vec![frame(HEADERS, 0, 1, &full), frame(CONTINUATION, 0, 1, &[0])], "headers are too large"),
            (vec![frame(HEADERS, END_HEADERS, 1, &repeats)], "headers are too large"),
            (vec![frame(HEADERS, END_HEADERS, 1, &[0xfe])], "index"),
        ] {
            let error = filtered(&frames).unwrap_err().to_string().to_lowercase();
            assert!(error.contains(cause), "{error}");
        }
    }
}
