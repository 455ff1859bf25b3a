//! NRI's two layers of framing, with no I/O: ttrpc frames, carried on two byte streams that share one socket.
//!
//! A mux frame is a stream's id and a length, then that many of the stream's bytes. A ttrpc frame is a length, a
//! call's id, a type and flags, then its data, and may start and end anywhere in a mux frame. Numbers are big-endian.
//! Decoding holds at most one ttrpc frame per stream, and only as much of it as has arrived.

use bytes::{Buf, BufMut, Bytes};

/// The most data that a ttrpc frame may have.
pub const MAX_DATA_BYTES: usize = 4 << 20;
/// The most that a mux frame from the runtime may carry: one whole ttrpc frame.
pub const MAX_RECEIVED_PIECE: usize = MAX_DATA_BYTES + TTRPC_HEADER_BYTES;
/// The most that a mux frame to the runtime may carry. It drops a plugin that sends more than its read buffer holds.
pub const MAX_SENT_PIECE: usize = 4096;

const MUX_HEADER_BYTES: usize = 8;
const TTRPC_HEADER_BYTES: usize = 10;

/// One of the two streams, named for the service that is called on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Plugin = 1,
    Runtime = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request = 1,
    Response = 2,
}

/// One ttrpc frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub channel: Channel,
    /// A response repeats its request's.
    pub call_id: u32,
    pub kind: Kind,
    pub data: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Received {
    Frame(Frame),
    /// A frame with more than [`MAX_DATA_BYTES`]. Its data is skipped as it arrives, and the stream goes on after it.
    Oversized {
        channel: Channel,
        call_id: u32,
        kind: Kind,
        bytes: usize,
    },
}

/// The bytes are not NRI, and the start of the next frame cannot be found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a mux frame of {bytes} bytes is over the limit of {limit}")]
    OversizedPiece { bytes: usize, limit: usize },
    #[error("a ttrpc frame has type {0}, which is neither request nor response")]
    UnknownKind(u8),
}

impl Frame {
    /// Appends the frame, cut into mux frames that the runtime accepts.
    ///
    /// # Panics
    /// If the data is 4 GiB or more.
    pub fn encode(&self, output: &mut Vec<u8>) {
        let length = |bytes: usize| u32::try_from(bytes).expect("a frame is under 4 GiB");
        let mut header = Vec::with_capacity(TTRPC_HEADER_BYTES);
        header.put_u32(length(self.data.len()));
        header.put_u32(self.call_id);
        header.put_slice(&[self.kind as u8, 0]);
        let mut rest = header.as_slice().chain(&self.data[..]);
        while rest.has_remaining() {
            let piece = rest.remaining().min(MAX_SENT_PIECE);
            output.put_u32(self.channel as u32);
            output.put_u32(length(piece));
            output.put((&mut rest).take(piece));
        }
    }
}

/// Turns a socket's bytes into frames, however they are cut into reads.
#[derive(Debug)]
pub struct Decoder {
    max_piece: usize,
    header: Header<MUX_HEADER_BYTES>,
    /// The channel of the mux frame being read. Frames of other streams are skipped, as the runtime skips them.
    channel: Option<Channel>,
    left_in_piece: usize,
    plugin: Stream,
    runtime: Stream,
}

impl Decoder {
    /// `max_piece` is the longest mux frame to accept.
    pub fn new(max_piece: usize) -> Self {
        let (header, plugin, runtime) = Default::default();
        Self { max_piece, header, channel: None, left_in_piece: 0, plugin, runtime }
    }

    /// Consumes `input` up to the end of the next frame, or all of it if it completes none. An error is final.
    pub fn decode(&mut self, input: &mut &[u8]) -> Result<Option<Received>, FrameError> {
        while !input.is_empty() {
            if self.left_in_piece == 0 {
                self.read_header(input)?;
                continue;
            }
            let available = self.left_in_piece.min(input.len());
            let mut piece = &input[..available];
            let received = match self.channel {
                Some(channel @ Channel::Plugin) => self.plugin.decode(channel, &mut piece)?,
                Some(channel @ Channel::Runtime) => self.runtime.decode(channel, &mut piece)?,
                None => {
                    piece = &[];
                    None
                }
            };
            let consumed = available - piece.len();
            input.advance(consumed);
            self.left_in_piece -= consumed;
            if received.is_some() {
                return Ok(received);
            }
        }
        Ok(None)
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<(), FrameError> {
        let Some(mut header) = self.header.fill(input) else { return Ok(()) };
        let (id, bytes) = (header.get_u32(), header.get_u32() as usize);
        if bytes > self.max_piece {
            return Err(FrameError::OversizedPiece { bytes, limit: self.max_piece });
        }
        self.channel = [Channel::Plugin, Channel::Runtime].into_iter().find(|channel| *channel as u32 == id);
        self.left_in_piece = bytes;
        Ok(())
    }
}

/// The ttrpc frame that one stream is in the middle of.
#[derive(Debug, Default)]
struct Stream {
    header: Header<TTRPC_HEADER_BYTES>,
    left_in_frame: usize,
    /// The call's id and the type. `None` while an oversized frame is skipped.
    frame: Option<(u32, Kind)>,
    data: Vec<u8>,
}

impl Stream {
    fn decode(&mut self, channel: Channel, input: &mut &[u8]) -> Result<Option<Received>, FrameError> {
        if self.left_in_frame == 0 {
            let Some(mut header) = self.header.fill(input) else { return Ok(None) };
            let (bytes, call_id) = (header.get_u32() as usize, header.get_u32());
            let kind = match header.get_u8() {
                1 => Kind::Request,
                2 => Kind::Response,
                other => return Err(FrameError::UnknownKind(other)),
            };
            self.left_in_frame = bytes;
            if bytes > MAX_DATA_BYTES {
                return Ok(Some(Received::Oversized { channel, call_id, kind, bytes }));
            }
            self.frame = Some((call_id, kind));
        }
        let data = take_up_to(input, self.left_in_frame);
        self.left_in_frame -= data.len();
        if self.frame.is_some() {
            self.data.extend_from_slice(data);
        }
        Ok(self.frame.take_if(|_| self.left_in_frame == 0).map(|(call_id, kind)| {
            Received::Frame(Frame { channel, call_id, kind, data: std::mem::take(&mut self.data).into() })
        }))
    }
}

/// A header that may arrive in parts.
#[derive(Debug)]
struct Header<const N: usize> {
    bytes: [u8; N],
    filled: usize,
}

impl<const N: usize> Default for Header<N> {
    fn default() -> Self {
        Self { bytes: [0; N], filled: 0 }
    }
}

impl<const N: usize> Header<N> {
    /// Gives the header once it is whole, and then starts on the next.
    fn fill(&mut self, input: &mut &[u8]) -> Option<&[u8]> {
        let part = take_up_to(input, N - self.filled);
        self.bytes[self.filled..][..part.len()].copy_from_slice(part);
        self.filled += part.len();
        (self.filled == N).then(|| {
            self.filled = 0;
            &self.bytes[..]
        })
    }
}

fn take_up_to<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(most.min(input.len()));
    *input = rest;
    taken
}
