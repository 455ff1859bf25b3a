//! One connection to systemd, and the three calls that numapod makes. Each has a time limit.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use tokio::net::UnixStream;
use zbus::connection::Builder;
use zbus::{Connection, OwnedVariant, Variant};

use crate::private_socket;

const SERVICE: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "/org/freedesktop/systemd1";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such unit or property, or the value is rejected. Asking again will not help.
    #[error("systemd refuses: {0}")]
    Refused(String),
    /// The call may still take effect, and is worth making again.
    #[error("{0}")]
    Unreachable(String),
}

/// Calls may run side by side. systemd takes them in the order in which they were sent.
#[derive(Clone, Debug)]
pub struct Bus {
    connection: Connection,
    time_limit: Duration,
}

impl Bus {
    /// Succeeds only if systemd itself answers.
    pub async fn connect(socket: &Path, time_limit: Duration) -> Result<Self, Error> {
        let connect = async {
            let stream = UnixStream::connect(socket).await?;
            if socket.ends_with("private") {
                return private_socket::connect(stream).await;
            }
            Builder::unix_stream(stream.into_std()?).build().await
        };
        let bus = Self { connection: within(time_limit, connect).await?, time_limit };
        bus.ping().await.map(|()| bus)
    }

    pub async fn ping(&self) -> Result<(), Error> {
        let ping = self.connection.call_method(Some(SERVICE), MANAGER, Some("org.freedesktop.DBus.Peer"), "Ping", &());
        within(self.time_limit, ping).await.map(drop)
    }

    /// Reading properties changes nothing.
    pub(crate) async fn properties(&self, unit: &str) -> Result<HashMap<String, OwnedVariant>, Error> {
        let kind = if unit.ends_with(".scope") { "Scope" } else { "Slice" };
        let (path, arguments) = (object_path(unit), (format!("{SERVICE}.{kind}"),));
        let interface = Some("org.freedesktop.DBus.Properties");
        within(self.time_limit, async {
            let reply = self.connection.call_method(Some(SERVICE), &*path, interface, "GetAll", &arguments).await?;
            reply.body().deserialize()
        })
        .await
    }

    /// systemd has written the cgroup's files by the time it answers.
    pub(crate) async fn set(&self, unit: &str, properties: &[(&str, Variant<'_>)]) -> Result<(), Error> {
        let (interface, until_reboot) = (Some("org.freedesktop.systemd1.Manager"), true);
        let arguments = (unit, until_reboot, properties);
        let call = self.connection.call_method(Some(SERVICE), MANAGER, interface, "SetUnitProperties", &arguments);
        within(self.time_limit, call).await.map(drop)
    }
}

async fn within<T>(time_limit: Duration, call: impl Future<Output = zbus::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(time_limit, call).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) if is_refusal(&error) => Err(Error::Refused(error.to_string())),
        Ok(Err(error)) => Err(Error::Unreachable(error.to_string())),
        Err(_) => Err(Error::Unreachable(format!("no answer in {time_limit:?}"))),
    }
}

/// Whether an error is about this one request. The others, such as no service or no access, would meet every call.
fn is_refusal(error: &zbus::Error) -> bool {
    use zbus::fdo::Error::{
        FileNotFound, InvalidArgs, PropertyReadOnly, UnknownInterface, UnknownObject, UnknownProperty,
    };
    match error {
        zbus::Error::FDO(error) => matches!(
            **error,
            InvalidArgs(_)
                | PropertyReadOnly(_)
                | UnknownProperty(_)
                | UnknownObject(_)
                | UnknownInterface(_)
                | FileNotFound(_)
        ),
        zbus::Error::MethodError(name, ..) => name.starts_with(SERVICE),
        _ => false,
    }
}

/// systemd writes each byte of a unit's name that is no letter or digit as `_` and two hex digits.
fn object_path(unit: &str) -> String {
    unit.bytes().fold(format!("{MANAGER}/unit/"), |mut path, byte| {
        if byte.is_ascii_alphanumeric() {
            path.push(byte.into());
        } else {
            let _infallible = write!(path, "_{byte:02x}");
        }
        path
    })
}
