//! A private `dbus-daemon`, and on it a stand-in for systemd that records `SetUnitProperties`.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::net::UnixStream,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
};

use futures::StreamExt;
use zbus::{Message, MessageStream, OwnedVariant, connection::Builder, message::Type};

use crate::host::{Host, PATIENCE};

#[derive(Debug, PartialEq)]
pub(crate) enum Value {
    Number(u64),
    Bytes(Vec<u8>),
}

pub(crate) type Call = (String, Vec<(String, Value)>);

pub(crate) enum Answer {
    Done,
    Error(&'static str),
    Silence,
}

pub(crate) struct Systemd {
    daemon: Child,
    calls: mpsc::Receiver<Call>,
}

impl Systemd {
    /// Listens on the host's bus socket. `script` runs for each call, before the answer that it gives.
    pub(crate) fn start(host: &Host, script: impl FnMut() -> Answer + Send + 'static) -> Self {
        let (socket, config) = (host.options().system_bus, host.path("bus.conf"));
        let policy = r#"<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>"#;
        let listen = format!("<listen>unix:path={}</listen>", socket.display());
        fs::write(&config, format!(r#"<busconfig>{listen}<policy context="default">{policy}</policy></busconfig>"#))
            .unwrap();
        let mut daemon = Command::new("dbus-daemon")
            .args(["--nofork", "--print-address", "--config-file"])
            .arg(config)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("these tests need dbus-daemon, from the Debian package of that name");
        let address = daemon.stdout.take().unwrap();
        let (record, calls) = mpsc::channel();
        let systemd = Self { daemon, calls };
        BufReader::new(address).read_line(&mut String::new()).unwrap();

        let stream = UnixStream::connect(socket).unwrap();
        let (ready, is_ready) = mpsc::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::spawn(move || runtime.block_on(serve(stream, ready, record, script)));
        is_ready.recv_timeout(PATIENCE).unwrap();
        systemd
    }

    /// The calls since this was last asked.
    pub(crate) fn calls(&self) -> Vec<Call> {
        self.calls.try_iter().collect()
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        self.daemon.kill().unwrap();
        self.daemon.wait().unwrap();
    }
}

/// Ends when the daemon does.
async fn serve(
    stream: UnixStream,
    ready: mpsc::Sender<()>,
    record: mpsc::Sender<Call>,
    mut script: impl FnMut() -> Answer,
) {
    let bus = Builder::unix_stream(stream).name("org.freedesktop.systemd1").build().await.unwrap();
    let mut messages = MessageStream::from(&bus);
    ready.send(()).unwrap();
    while let Some(Ok(message)) = messages.next().await {
        let header = message.header();
        if message.message_type() != Type::MethodCall {
            continue;
        }
        let answer = match (header.interface().unwrap().as_str(), header.member().unwrap().as_str()) {
            ("org.freedesktop.DBus.Peer", "Ping") => Answer::Done,
            ("org.freedesktop.systemd1.Manager", "SetUnitProperties") => {
                let _ = record.send(decode(&message));
                script()
            }
            _ => Answer::Error("org.freedesktop.DBus.Error.UnknownMethod"),
        };
        let reply = match answer {
            Answer::Done => Message::method_return(&header).build(&()),
            Answer::Error(name) => Message::error(&header, name).build(&"scripted"),
            Answer::Silence => continue,
        };
        let _ = bus.send(&reply.unwrap()).await;
    }
}

fn decode(message: &Message) -> Call {
    let (unit, is_runtime, properties): (String, bool, Vec<(String, OwnedVariant)>) =
        message.body().deserialize().unwrap();
    assert!(is_runtime, "a property must not outlast a reboot");
    let value = |variant: OwnedVariant| match u64::try_from(&variant) {
        Ok(number) => Value::Number(number),
        Err(_) => Value::Bytes(variant.try_into().unwrap()),
    };
    (unit, properties.into_iter().map(|(name, variant)| (name, value(variant))).collect())
}
