//! One connection to the runtime: registration, synchronization, then events one at a time.
//!
//! Every request is answered in time, whatever the plugin does. The plugin never calls the runtime after it has
//! registered, since an unsolicited update can deadlock containerd.

use std::{convert::Infallible, path::Path, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::{
    net::UnixStream,
    time::{Instant, timeout_at},
};

use crate::{
    Adjustment, Container, Error, Event, EventKind, Pod,
    call::{Call, CallError, Method, State},
    connection::Connection,
    frame::{Channel, Decoder, Frame, Kind, MAX_DATA_BYTES, MAX_RECEIVED_PIECE, Received},
    wire::{self, Status, code},
};

/// The name by which the runtime knows the plugin, as in its list of required plugins.
const PLUGIN_NAME: &str = "numapod";
/// Plugins are called in the order of this. A hook goes late, to see what the others made of a container.
const PLUGIN_INDEX: &str = "90";
const REGISTER_CALL: u32 = 1;
/// What a runtime waits for a reply, if it is too old to say.
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The runtime lets container operations in flight finish before it synchronizes, so this is generous.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// What is done at each call of the runtime, which waits meanwhile.
///
/// A future that has not finished in half of the runtime's time limit is dropped, and the runtime is told that all is
/// well. So hand work that must not be lost to another task, and only wait for it here.
pub trait Plugin {
    /// Comes once per connection, before any event, with all that exists. containerd leaves out exited containers.
    fn synchronize(&self, pods: Vec<Pod>, containers: Vec<Container>) -> impl Future<Output = ()> + Send;

    /// An error fails the runtime's operation, and the kubelet shows its text. The future is dropped after `time`.
    /// An adjustment counts only for [`EventKind::CreateContainer`].
    fn event(&self, event: Event, time: Duration) -> impl Future<Output = Result<Adjustment, String>> + Send;
}

/// Connects to the runtime, and serves the plugin until the connection ends. Dropping the future disconnects.
pub async fn serve(socket: &Path, plugin: &impl Plugin) -> Error {
    let stream = match UnixStream::connect(socket).await {
        Ok(stream) => stream,
        Err(cause) => return Error::Connect { socket: socket.to_owned(), cause },
    };
    let Err(error) = Session::new(stream, plugin).run(HANDSHAKE_TIMEOUT).await;
    error
}

struct Session<'a, P> {
    connection: Connection,
    plugin: &'a P,
    request_timeout: Duration,
    is_synchronized: bool,
    /// A synchronization that has more parts to come. The time limit of the first is that of them all.
    partial: Option<(State, Budget)>,
}

/// The time that the runtime gives to one call.
#[derive(Clone, Copy)]
struct Budget {
    reply_by: Instant,
    runtime_gives_up: Instant,
}

impl Budget {
    fn new(now: Instant, request_timeout: Duration, time_left: Option<Duration>) -> Self {
        let time = time_left.unwrap_or(Duration::MAX).min(request_timeout);
        Self { reply_by: now + time / 2, runtime_gives_up: now + time }
    }
}

impl<'a, P: Plugin> Session<'a, P> {
    fn new(stream: UnixStream, plugin: &'a P) -> Self {
        let connection = Connection::new(stream, Decoder::new(MAX_RECEIVED_PIECE));
        Self { connection, plugin, request_timeout: DEFAULT_REQUEST_TIMEOUT, is_synchronized: false, partial: None }
    }

    async fn run(mut self, handshake_timeout: Duration) -> Result<Infallible, Error> {
        let handshake_ends = Instant::now() + handshake_timeout;
        self.register().await?;
        // Configure can overtake the answer to the registration, so one loop takes both.
        while !self.is_synchronized {
            let received = timeout_at(handshake_ends, self.connection.receive()).await;
            self.handle(received.map_err(|_| Error::TimedOut("the runtime to synchronize"))??).await?;
        }
        loop {
            let received = self.connection.receive().await?;
            self.handle(received).await?;
        }
    }

    async fn register(&mut self) -> Result<(), Error> {
        let request = wire::Request {
            service: wire::RUNTIME_SERVICE.into(),
            method: "RegisterPlugin".into(),
            payload: encode(wire::RegisterRequest { name: PLUGIN_NAME.into(), index: PLUGIN_INDEX.into() }),
            time_left_ns: 0,
        };
        self.connection.send(Channel::Runtime, REGISTER_CALL, Kind::Request, request).await
    }

    async fn handle(&mut self, received: Received) -> Result<(), Error> {
        match received {
            Received::Frame(Frame { channel: Channel::Plugin, kind: Kind::Request, call_id, data }) => {
                match Call::decode(data) {
                    Ok(call) => self.answer(call_id, call).await,
                    Err(error) => self.reject(call_id, error).await,
                }
            }
            Received::Oversized { channel: Channel::Plugin, kind: Kind::Request, call_id, .. } => {
                self.reject(call_id, CallError::TooLarge { what: "the request is", limit: MAX_DATA_BYTES }).await
            }
            Received::Frame(Frame {
                channel: Channel::Runtime,
                kind: Kind::Response,
                call_id: REGISTER_CALL,
                data,
            }) => {
                wire::Response::decode(data)?.into_result().map(drop).map_err(|status| Error::Refused(status.message))
            }
            // Nothing waits for these, and nothing waits for an answer to them.
            Received::Frame(_) | Received::Oversized { .. } => Ok(()),
        }
    }

    async fn answer(&mut self, call_id: u32, call: Call) -> Result<(), Error> {
        let budget = Budget::new(Instant::now(), self.request_timeout, call.time_left);
        let result = match call.method {
            Method::Configure { runtime_name, runtime_version, request_timeout } => {
                self.request_timeout = request_timeout.unwrap_or(DEFAULT_REQUEST_TIMEOUT).min(MAX_REQUEST_TIMEOUT);
                tracing::info!(runtime_name, runtime_version, timeout = ?self.request_timeout, "connected through NRI");
                Ok(encode(wire::ConfigureResponse { events: EventKind::mask() }))
            }
            Method::Synchronize { part, more } => return self.synchronize(call_id, part, more, budget).await,
            Method::Event(event) => {
                let (kind, time) = (event.kind, budget.reply_by.saturating_duration_since(Instant::now()));
                let result = in_time(budget, kind.as_str(), self.plugin.event(*event, time)).await.transpose();
                let reply =
                    |it: Option<Adjustment>| it.filter(|_| kind == EventKind::CreateContainer).unwrap_or_default();
                result.map(|it| reply(it).into_reply()).map_err(|message| Status { code: code::UNKNOWN, message })
            }
            Method::OtherEvent => Ok(Bytes::new()),
            Method::Shutdown => return self.reply(call_id, Ok(Bytes::new())).await.and(Err(Error::Shutdown)),
            Method::Unimplemented => Err(Status { code: code::UNIMPLEMENTED, message: "no such method".into() }),
        };
        self.reply(call_id, result).await
    }

    async fn synchronize(&mut self, call_id: u32, part: Bytes, more: bool, budget: Budget) -> Result<(), Error> {
        let (mut state, budget) = self.partial.take().unwrap_or((State::default(), budget));
        let added = state.add(&part);
        drop(part);
        if let Err(error) = added {
            return self.reject(call_id, error).await;
        }
        if more {
            self.partial = Some((state, budget));
        } else {
            let (pods, containers) = state.finish();
            in_time(budget, "Synchronize", self.plugin.synchronize(pods, containers)).await;
            self.is_synchronized = true;
        }
        self.reply(call_id, Ok(encode(wire::SynchronizeResponse { more }))).await?;
        // A runtime that has given up sends no events, but may leave the socket open.
        if Instant::now() > budget.runtime_gives_up {
            return Err(Error::TimedOut("the synchronization to finish"));
        }
        Ok(())
    }

    /// Fails one request. In the handshake that ends the connection too, since no events would follow.
    async fn reject(&mut self, call_id: u32, error: CallError) -> Result<(), Error> {
        let code = match error {
            CallError::TooLarge { .. } => code::RESOURCE_EXHAUSTED,
            CallError::Malformed(_) | CallError::Missing(_) => code::INVALID_ARGUMENT,
        };
        self.reply(call_id, Err(Status { code, message: format!("{PLUGIN_NAME}: {error}") })).await?;
        if !self.is_synchronized {
            return Err(error.into());
        }
        tracing::warn!("rejected an NRI request: {error}");
        Ok(())
    }

    async fn reply(&mut self, call_id: u32, result: Result<Bytes, Status>) -> Result<(), Error> {
        self.connection.send(Channel::Plugin, call_id, Kind::Response, wire::Response::new(result)).await
    }
}

async fn in_time<T>(budget: Budget, method: &str, work: impl Future<Output = T>) -> Option<T> {
    let result = timeout_at(budget.reply_by, work).await.ok();
    if result.is_none() {
        tracing::warn!(method, "out of time for an NRI request; letting the runtime go on");
    }
    result
}

fn encode(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Idle;

    impl Plugin for Idle {
        async fn synchronize(&self, _: Vec<Pod>, _: Vec<Container>) {}

        async fn event(&self, _: Event, _: Duration) -> Result<Adjustment, String> {
            Ok(Adjustment::default())
        }
    }

    #[test]
    fn the_plugin_gets_half_of_the_time_that_is_left() {
        let now = Instant::now();
        let allowed = |time_left| Budget::new(now, DEFAULT_REQUEST_TIMEOUT, time_left).reply_by - now;
        assert_eq!(allowed(None), Duration::from_secs(1));
        assert_eq!(allowed(Some(Duration::from_millis(600))), Duration::from_millis(300));
    }

    #[tokio::test]
    async fn a_runtime_that_never_synchronizes_is_left() {
        let (stream, _silent) = UnixStream::pair().unwrap();
        let Err(error) = Session::new(stream, &Idle).run(Duration::from_millis(10)).await;
        assert!(matches!(error, Error::TimedOut(_)), "{error}");
    }
}
