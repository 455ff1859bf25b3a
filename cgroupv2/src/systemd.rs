//! Sets runtime unit properties, so that systemd keeps a value instead of undoing it.
//!
//! This uses zbus directly. cgroups-rs 0.5 can set these properties, but it opens the default system bus for itself,
//! takes no socket path, and has no time limit on a call: a busy systemd would hold up a container's start.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use tokio::{
    net::UnixStream,
    runtime::Runtime,
    time::{sleep, timeout},
};
use zbus::{Connection, Variant, connection::Builder};

use crate::{CpuMax, Options, Setting, values};

const SERVICE: &str = "org.freedesktop.systemd1";
const OBJECT: &str = "/org/freedesktop/systemd1";
const INFINITY: u64 = u64::MAX;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LAST_BACKOFF: Duration = Duration::from_secs(30);
const URGENCY_POLL: Duration = Duration::from_millis(20);

pub(crate) type Properties = Vec<(&'static str, Variant<'static>)>;

/// The unit properties that stand for a setting, if systemd has any. It leaves the other files alone.
pub(crate) fn properties(setting: &Setting) -> Option<Properties> {
    Some(match setting {
        Setting::Cpus(cpus) => vec![("AllowedCPUs", cpus.to_le_bytes().into())],
        Setting::Mems(nodes) => vec![("AllowedMemoryNodes", nodes.to_le_bytes().into())],
        Setting::CpuMax(CpuMax { quota_us: None, .. }) => vec![("CPUQuotaPerSecUSec", INFINITY.into())],
        Setting::CpuMax(CpuMax { quota_us: Some(quota_us), period_us }) => vec![
            ("CPUQuotaPeriodUSec", (*period_us).into()),
            ("CPUQuotaPerSecUSec", values::quota_per_second_us(*quota_us, *period_us).into()),
        ],
        Setting::CpuWeight(weight) => vec![("CPUWeight", (*weight).into())],
        Setting::MemoryMax(bytes) => vec![("MemoryMax", bytes.unwrap_or(INFINITY).into())],
        Setting::HugetlbMax(..) | Setting::ExclusiveCpus(_) | Setting::Partition(_) => return None,
    })
}

/// How a call to systemd ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    /// systemd has no such unit or property, or rejects the value. Asking again will not help.
    Refused,
    /// There was no answer. The call is worth making again.
    Unreachable,
}

/// The way to systemd. After a failure it answers [`Outcome::Unreachable`] at once for a while, so that a series of
/// writes waits for the time limit only once.
pub(crate) struct Bus {
    socket: PathBuf,
    time_limit: Duration,
    pub(crate) is_urgent: Box<dyn Fn() -> bool + Send>,
    link: Option<Link>,
    outage: Option<Outage>,
}

struct Outage {
    cause: String,
    backoff: Duration,
    retry_at: Instant,
}

impl Bus {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            socket: options.system_bus.clone(),
            time_limit: options.bus_timeout,
            is_urgent: Box::new(|| false),
            link: None,
            outage: None,
        }
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.link.is_some()
    }

    pub(crate) fn outage_cause(&self) -> Option<&str> {
        self.outage.as_ref().map(|outage| outage.cause.as_str())
    }

    pub(crate) fn ping(&mut self) -> Outcome {
        self.call(async |bus| {
            bus.call_method(Some(SERVICE), OBJECT, Some("org.freedesktop.DBus.Peer"), "Ping", &()).await.map(drop)
        })
    }

    /// systemd has written the cgroup's files by the time it answers.
    pub(crate) fn set(&mut self, unit: &str, properties: &Properties) -> Outcome {
        let (manager, until_reboot) = (Some("org.freedesktop.systemd1.Manager"), true);
        let arguments = (unit, until_reboot, properties);
        self.call(async |bus| {
            bus.call_method(Some(SERVICE), OBJECT, manager, "SetUnitProperties", &arguments).await.map(drop)
        })
    }

    fn call(&mut self, method: impl AsyncFnOnce(&Connection) -> zbus::Result<()>) -> Outcome {
        if self.outage.as_ref().is_some_and(|outage| Instant::now() < outage.retry_at) {
            return Outcome::Unreachable;
        }
        let result = self.link.take().map_or_else(Link::new, Ok).and_then(|mut link| {
            let outcome = match link.call(&self.socket, self.time_limit, &self.is_urgent, method) {
                Ok(outcome) => outcome,
                Err(error) if is_refusal(&error) => {
                    tracing::debug!(%error, "systemd refused a unit property");
                    Outcome::Refused
                }
                Err(error) => return Err(error),
            };
            self.link = Some(link);
            Ok(outcome)
        });
        match result {
            Ok(outcome) => {
                if outcome != Outcome::Unreachable && self.outage.take().is_some() {
                    tracing::info!("systemd answers again");
                }
                outcome
            }
            Err(error) => {
                self.back_off(format!("cannot reach systemd through {}: {error}", self.socket.display()));
                Outcome::Unreachable
            }
        }
    }

    fn back_off(&mut self, cause: String) {
        if self.outage.is_none() {
            tracing::warn!("{cause}; writing cgroup files directly meanwhile");
        }
        let backoff = self.outage.as_ref().map_or(FIRST_BACKOFF, |outage| (outage.backoff * 2).min(LAST_BACKOFF));
        self.outage = Some(Outage { cause, backoff, retry_at: Instant::now() + backoff });
    }
}

/// Whether an error is about this one request. The others, such as no service or no access, would meet every call.
fn is_refusal(error: &zbus::Error) -> bool {
    use zbus::fdo::Error::{FileNotFound, InvalidArgs, PropertyReadOnly, UnknownProperty};
    match error {
        zbus::Error::FDO(error) => {
            matches!(**error, InvalidArgs(_) | PropertyReadOnly(_) | UnknownProperty(_) | FileNotFound(_))
        }
        zbus::Error::MethodError(name, ..) => name.starts_with(SERVICE),
        _ => false,
    }
}

/// A connection, and a runtime that drives it only during a call. So an idle link costs no thread and no wake-up.
struct Link {
    connection: Option<Connection>,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
}

impl Link {
    fn new() -> zbus::Result<Self> {
        Ok(Self {
            connection: None,
            runtime: Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?),
        })
    }

    fn call(
        &mut self,
        socket: &Path,
        time_limit: Duration,
        is_urgent: &dyn Fn() -> bool,
        method: impl AsyncFnOnce(&Connection) -> zbus::Result<()>,
    ) -> zbus::Result<Outcome> {
        let Self { connection, runtime: Some(runtime) } = self else { return Err(zbus::Error::Unsupported) };
        let call = async {
            let connection = match connection {
                Some(connection) => connection,
                None => {
                    let stream = UnixStream::connect(socket).await?.into_std()?;
                    connection.insert(Builder::unix_stream(stream).build().await?)
                }
            };
            method(connection).await
        };
        let urgency = async {
            sleep(URGENCY_POLL).await;
            while !is_urgent() {
                sleep(URGENCY_POLL).await;
            }
        };
        runtime.block_on(async {
            tokio::select! {
                answer = timeout(time_limit, call) => match answer {
                    Ok(result) => result.map(|()| Outcome::Done),
                    Err(_) => Err(zbus::Error::Failure(format!("no answer in {time_limit:?}"))),
                },
                // The connection stays, so that systemd still takes this call, and takes it before any later one.
                () = urgency => Ok(Outcome::Unreachable),
            }
        })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // An ordinary drop of a runtime blocks, and panics on a thread of another runtime.
        if let Some(runtime) = self.runtime.take() {
            let context = runtime.enter();
            self.connection = None;
            drop(context);
            runtime.shutdown_background();
        }
    }
}
