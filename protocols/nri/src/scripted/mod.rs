//! A container runtime's side of NRI, for tests and benchmarks, on a real Unix socket.
//!
//! Like a real runtime it fails on a mux frame over 4096 bytes, and on a split synchronization that is not
//! acknowledged. Unlike one it waits a minute for each reply, so that a busy machine fails no test. Dropping a
//! [`Peer`] drops the connection.

mod encode;

use std::{fs, io, path::Path, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::{net::UnixListener, time::timeout};

pub use self::encode::EventForm;
pub use crate::wire::Status;
use crate::{
    Adjustment, Container, Error, Event, Pod,
    adjustment::CreateContainerResponse,
    connection::Connection,
    frame::{Channel, Decoder, Frame, Kind, MAX_SENT_PIECE, Received},
    wire,
};

const PATIENCE: Duration = Duration::from_secs(60);

/// How the runtime behaves on one connection.
#[derive(Clone, Debug)]
pub struct Script {
    /// How long the runtime says that it waits for a reply. Zero is a runtime too old to say.
    pub request_timeout: Duration,
    /// Calls Configure, and has its answer, before it answers the registration.
    pub configures_first: bool,
    /// Refuses the registration with this message.
    pub refusal: Option<String>,
    pub form: EventForm,
}

impl Default for Script {
    fn default() -> Self {
        Self { request_timeout: PATIENCE, configures_first: false, refusal: None, form: EventForm::default() }
    }
}

/// A listening runtime.
pub struct Runtime(UnixListener);

impl Runtime {
    /// Replaces any socket that is there, as a runtime does when it starts. Needs a tokio runtime.
    pub fn listen(socket: &Path) -> io::Result<Self> {
        match fs::remove_file(socket) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => UnixListener::bind(socket).map(Self),
        }
    }

    /// Waits for a plugin, and registers and configures it. It is yet to be synchronized.
    pub async fn accept(&self) -> Result<Peer, Error> {
        self.accept_with(Script::default()).await
    }

    pub async fn accept_with(&self, script: Script) -> Result<Peer, Error> {
        let (stream, _) = timeout(PATIENCE, self.0.accept()).await.map_err(|_| Error::TimedOut("a plugin"))??;
        let mut peer = Peer {
            connection: Connection::new(stream, Decoder::new(MAX_SENT_PIECE)),
            form: script.form,
            next_call_id: 1,
            plugin: String::new(),
            event_mask: 0,
        };
        peer.handshake(script).await?;
        Ok(peer)
    }
}

/// The runtime's end of one connection.
pub struct Peer {
    connection: Connection,
    form: EventForm,
    next_call_id: u32,
    plugin: String,
    event_mask: i32,
}

impl Peer {
    /// The plugin's index and name, such as `90-numapod`.
    pub fn plugin(&self) -> &str {
        &self.plugin
    }

    /// The events that the plugin asked for.
    pub fn event_mask(&self) -> i32 {
        self.event_mask
    }

    /// Sends the whole state in one message. Containers belong to pods by their `pod_uid`.
    pub async fn synchronize(&mut self, pods: &[Pod], containers: &[Container]) -> Result<(), Error> {
        self.synchronize_part(pods, containers, false).await
    }

    /// Sends one part of the state. All parts but the last have `more`.
    pub async fn synchronize_part(&mut self, pods: &[Pod], containers: &[Container], more: bool) -> Result<(), Error> {
        let reply = self.call("Synchronize", encode::synchronize(pods, containers, more)).await?.map_err(refused)?;
        if wire::SynchronizeResponse::decode(reply)?.more != more {
            return Err(unexpected("a reply that repeats `more`"));
        }
        Ok(())
    }

    /// Sends an event, and gives the plugin's verdict on it.
    pub async fn send(&mut self, event: &Event) -> Result<Result<(), Status>, Error> {
        let (method, payload) = encode::event(event, self.form);
        match self.call(method, payload).await? {
            Ok(reply) if !reply.is_empty() => Err(unexpected("a reply with no adjustment or update")),
            reply => Ok(reply.map(drop)),
        }
    }

    /// The same for a CreateContainer whose reply may have an adjustment.
    pub async fn create(&mut self, event: &Event) -> Result<Result<Adjustment, Status>, Error> {
        let (method, payload) = encode::event(event, self.form);
        match self.call(method, payload).await? {
            Ok(reply) => Ok(Ok(CreateContainerResponse::decode(reply)?.adjustment.unwrap_or_default())),
            Err(status) => Ok(Err(status)),
        }
    }

    /// Calls any method with any payload, and gives that of the reply.
    pub async fn call(&mut self, method: &str, payload: Vec<u8>) -> Result<Result<Bytes, Status>, Error> {
        let call_id = self.next_call_id;
        self.next_call_id += 2;
        let (service, method) = (wire::PLUGIN_SERVICE.into(), method.into());
        let request = wire::Request { service, method, payload: payload.into(), time_left_ns: 0 };
        self.connection.send(Channel::Plugin, call_id, Kind::Request, request).await?;
        match self.reply().await? {
            (id, reply) if id == call_id => Ok(reply),
            _ => Err(unexpected("a reply to the last call")),
        }
    }

    /// Writes bytes to the socket as they are.
    pub async fn send_raw(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.connection.send_raw(bytes).await
    }

    /// The next reply, with its call's id. It is [`Error::Closed`] if the plugin hangs up instead.
    pub async fn reply(&mut self) -> Result<(u32, Result<Bytes, Status>), Error> {
        let frame = self.receive(Channel::Plugin, Kind::Response).await?;
        Ok((frame.call_id, wire::Response::decode(frame.data)?.into_result()))
    }

    async fn handshake(&mut self, script: Script) -> Result<(), Error> {
        let frame = self.receive(Channel::Runtime, Kind::Request).await?;
        let request = wire::Request::decode(frame.data)?;
        if (request.service.as_str(), request.method.as_str()) != (wire::RUNTIME_SERVICE, "RegisterPlugin") {
            return Err(unexpected("a registration"));
        }
        let registration = wire::RegisterRequest::decode(request.payload)?;
        self.plugin = format!("{}-{}", registration.index, registration.name);

        if script.configures_first {
            self.configure(script.request_timeout).await?;
        }
        let refusal = script.refusal.map(|message| Status { code: wire::code::UNKNOWN, message });
        let configures_now = !script.configures_first && refusal.is_none();
        let response = wire::Response::new(refusal.map_or(Ok(Bytes::new()), Err));
        self.connection.send(Channel::Runtime, frame.call_id, Kind::Response, response).await?;
        if configures_now {
            self.configure(script.request_timeout).await?;
        }
        Ok(())
    }

    async fn configure(&mut self, request_timeout: Duration) -> Result<(), Error> {
        let request = wire::ConfigureRequest {
            runtime_name: "scripted".into(),
            runtime_version: env!("CARGO_PKG_VERSION").into(),
            request_timeout_ms: request_timeout.as_millis().try_into().unwrap_or(i64::MAX),
        };
        let reply = self.call("Configure", request.encode_to_vec()).await?.map_err(refused)?;
        self.event_mask = wire::ConfigureResponse::decode(reply)?.events;
        Ok(())
    }

    async fn receive(&mut self, channel: Channel, kind: Kind) -> Result<Frame, Error> {
        match timeout(PATIENCE, self.connection.receive()).await.map_err(|_| Error::TimedOut("the plugin"))?? {
            Received::Frame(frame) if (frame.channel, frame.kind) == (channel, kind) => Ok(frame),
            _ => Err(unexpected(&format!("a {kind:?} of the {channel:?} service"))),
        }
    }
}

fn refused(status: Status) -> Error {
    Error::Io(io::Error::other(format!("the plugin answered with status {}: {}", status.code, status.message)))
}

fn unexpected(expected: &str) -> Error {
    Error::Io(io::Error::other(format!("expected {expected} from the plugin")))
}
