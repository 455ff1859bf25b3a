//! Frames over a socket.

use std::{ops::Range, time::Duration};

use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    time::timeout,
};

use crate::{
    Error,
    frame::{Channel, Decoder, Frame, Kind, Received},
};

const READ_BYTES: usize = 32 << 10;
/// A peer that reads nothing for this long is stuck.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Connection {
    socket: UnixStream,
    decoder: Decoder,
    buffer: Box<[u8]>,
    undecoded: Range<usize>,
}

impl Connection {
    pub(crate) fn new(socket: UnixStream, decoder: Decoder) -> Self {
        Self { socket, decoder, buffer: vec![0; READ_BYTES].into(), undecoded: 0..0 }
    }

    pub(crate) async fn receive(&mut self) -> Result<Received, Error> {
        loop {
            let mut input = &self.buffer[self.undecoded.clone()];
            let received = self.decoder.decode(&mut input)?;
            self.undecoded.start = self.undecoded.end - input.len();
            if let Some(received) = received {
                return Ok(received);
            }
            self.undecoded = match self.socket.read(&mut self.buffer).await? {
                0 => return Err(Error::Closed),
                bytes => 0..bytes,
            };
        }
    }

    pub(crate) async fn send(
        &mut self,
        channel: Channel,
        call_id: u32,
        kind: Kind,
        message: impl Message,
    ) -> Result<(), Error> {
        let mut bytes = Vec::new();
        Frame { channel, call_id, kind, data: message.encode_to_vec().into() }.encode(&mut bytes);
        self.send_raw(&bytes).await
    }

    pub(crate) async fn send_raw(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let written = timeout(WRITE_TIMEOUT, self.socket.write_all(bytes)).await;
        Ok(written.map_err(|_| Error::TimedOut("the other side to read"))??)
    }
}
