//! The accept loop of every server, with a bound on open connections.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use futures::{Stream, StreamExt};
use socket2::{SockAddr, Socket};
use tokio::task::{AbortHandle, JoinSet};

const BACKLOG: i32 = 128;
/// An accept fails when the process is out of descriptors, and would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// The socket does not block.
pub fn listen(socket: Socket, address: &SockAddr) -> io::Result<Socket> {
    socket.bind(address)?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Runs `serve` on each connection, at most `limit` at a time. Dropping the future ends them all.
///
/// At the limit the oldest connection gives way to the new one. Turning the new one away would let idle clients lock
/// out the kubelet's liveness probe, and so get the process killed.
pub async fn accept<Connection, Served>(
    mut incoming: impl Stream<Item = io::Result<Connection>> + Unpin,
    limit: usize,
    serve: impl Fn(Connection) -> Served,
) where
    Served: Future<Output = ()> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    let mut by_age = VecDeque::<AbortHandle>::new();
    while let Some(accepted) = incoming.next().await {
        while tasks.try_join_next().is_some() {}
        by_age.retain(|task| !task.is_finished());
        match accepted {
            Ok(connection) => {
                by_age.push_back(tasks.spawn(serve(connection)));
                if by_age.len() > limit
                    && let Some(oldest) = by_age.pop_front()
                {
                    oldest.abort();
                }
            }
            Err(error) => {
                tracing::debug!(%error, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}
