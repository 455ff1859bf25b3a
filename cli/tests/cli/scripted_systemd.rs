//! systemd's private socket, on which every call succeeds.

use std::path::Path;

use tokio::net::UnixListener;
use tokio::runtime::{Builder, Runtime};
use tokio_stream::StreamExt;
use zbus::names::UniqueName;
use zbus::{Guid, Message, MessageStream, connection};

const SENDER: UniqueName = UniqueName::from_static_str_unchecked("org.freedesktop.systemd1");

/// Serves until the runtime is dropped.
pub(crate) fn serve(socket: &Path) -> Runtime {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(async { UnixListener::bind(socket).unwrap() });
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let builder = connection::Builder::unix_stream(stream.into_std().unwrap());
            let mut calls: MessageStream = builder.server(Guid::generate()).p2p().build_message_stream().await.unwrap();
            let peer = zbus::Connection::from(&calls);
            while let Some(Ok(call)) = calls.next().await {
                assert_ne!(call.header().member().unwrap().as_str(), "Hello");
                // As the real one, it sends signals unasked, and signs with a name that is not a unique one.
                let signal =
                    Message::signal("/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "Reloading");
                peer.send(&signal.sender(SENDER).build(&true).unwrap()).await.unwrap();
                peer.send(&Message::method_return(&call.header()).sender(SENDER).build(&()).unwrap()).await.unwrap();
            }
        }
    });
    runtime
}
