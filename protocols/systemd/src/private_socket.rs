//! A connection to /run/systemd/private, where systemd itself is the peer and there is no bus.
//!
//! There systemd signs its messages with its well-known name. zbus takes only a unique name for a sender, and ends the
//! connection on any other, so the name is changed on its way in.

use std::io::{self, Cursor};
use std::os::fd::{BorrowedFd, OwnedFd};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use zbus::Connection;
use zbus::connection::Builder;
use zbus::connection::socket::{BoxedSplit, ReadHalf, WriteHalf};
use zbus::export::async_trait::async_trait;

/// From the D-Bus specification: a header's fixed part, the type of a signal, and how a sender's field begins.
const FIXED_BYTES: usize = 16;
const SIGNAL: u8 = 4;
const SENDER_FIELD: [u8; 4] = [7, 1, b's', 0];
/// Far above the largest answer, which is a unit's properties.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub(crate) async fn connect(stream: UnixStream) -> zbus::Result<Connection> {
    let (socket, mut writer) = stream.into_split();
    let mut socket = BufReader::new(socket);
    // All at once, as systemctl does it, so that systemd has read BEGIN before the first call comes.
    writer.write_all(b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n").await?;
    let mut answer = String::new();
    for _line in ["DATA", "OK"] {
        (&mut socket).take(256).read_line(&mut answer).await?;
    }
    let guid = answer.strip_prefix("DATA\r\nOK ").map(str::trim_end);
    let guid = guid.ok_or_else(|| io::Error::other(format!("systemd answers the greeting with {answer:?}")))?;
    let halves = BoxedSplit::new(Box::new(Reader { socket, message: Cursor::default() }), Box::new(Writer(writer)));
    Builder::authenticated_socket(halves, guid).p2p().build().await
}

#[derive(Debug)]
struct Reader {
    socket: BufReader<OwnedReadHalf>,
    message: Cursor<Vec<u8>>,
}

impl Reader {
    /// systemd sends every unit's signals to each peer here, unasked.
    async fn next_answer(&mut self) -> io::Result<Vec<u8>> {
        loop {
            let mut message = vec![0; FIXED_BYTES];
            self.socket.read_exact(&mut message).await?;
            // systemd writes in this machine's byte order.
            let length = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| message[at + index])) as usize;
            let header_bytes = FIXED_BYTES + length(12).next_multiple_of(8);
            let bytes = header_bytes + length(4);
            if bytes > MAX_MESSAGE_BYTES {
                return Err(io::Error::other(format!("systemd sends a message of {bytes} bytes")));
            }
            message.resize(bytes, 0);
            self.socket.read_exact(&mut message[FIXED_BYTES..]).await?;
            if message[1] != SIGNAL {
                make_sender_unique(&mut message[FIXED_BYTES..header_bytes]);
                return Ok(message);
            }
        }
    }
}

/// A unique name begins with a colon. Each field begins on a multiple of 8, and its text 8 bytes later.
fn make_sender_unique(fields: &mut [u8]) {
    let field = fields.chunks(8).position(|start| start.starts_with(&SENDER_FIELD));
    if let Some(first) = field.and_then(|index| fields.get_mut(8 * index + 8)) {
        *first = b':';
    }
}

#[async_trait]
impl ReadHalf for Reader {
    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        if self.message.position() == self.message.get_ref().len() as u64 {
            self.message = Cursor::new(self.next_answer().await?);
        }
        Ok((self.message.read(buffer).await?, Vec::new()))
    }
}

#[derive(Debug)]
struct Writer(OwnedWriteHalf);

#[async_trait]
impl WriteHalf for Writer {
    async fn sendmsg(&mut self, buffer: &[u8], _: &[BorrowedFd<'_>]) -> io::Result<usize> {
        self.0.write(buffer).await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.0.shutdown().await
    }

    /// A call that passes its time limit halfway through a write must not cost the connection.
    fn can_resume_writes(&self) -> bool {
        true
    }
}
