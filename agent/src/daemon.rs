//! Checks what must hold before anything is touched, then wires the sources, the owner and the servers together.

use std::convert::Infallible;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use numapod_config::Config;
use numapod_node::{Mode, Node, Settings};
use tokio::sync::{Notify, mpsc, watch};

use crate::clock::Clock;
use crate::effects::Effects;
use crate::handle::Handle;
use crate::hardware::Hardware;
use crate::health::{Health, Source};
use crate::inbox::{CallsInFlight, Inbox};
use crate::interrupts::Interrupts;
use crate::owner::{Outputs, Owner};
use crate::pod_api::PodApi;
use crate::publish::Publisher;
use crate::removal::{DaemonSetName, Removal};
use crate::sources::{Feed, cluster, dra, kubelet, runtime};
use crate::{inbox, kernel, publish, steering};

const SYSTEMD_CALLS_LIMIT: Duration = Duration::from_secs(2);

/// Why the agent cannot start. Once it has, no fault ends it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("mode is not set: choose audit, enforce or release")]
    NoMode,
    #[error(transparent)]
    Cgroups(numapod_cgroupv2::Error),
    #[error("cannot read the machine: {0}")]
    Machine(numapod_topology::Error),
    #[error("reservedCpus: {0} names no CPU that is online on this machine")]
    NoReservedCpu(String),
    #[error("another agent is running on this node: it holds {}", .0.display())]
    SecondAgent(PathBuf),
    #[error("cannot lock {}: {cause}", path.display())]
    Lock { path: PathBuf, cause: io::Error },
    #[error("cannot set up a client for the API server: {0}")]
    Client(Box<kube::Error>),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Whether the configuration file is at fault.
    pub fn is_in_config(&self) -> bool {
        matches!(self, Self::NoMode | Self::NoReservedCpu(_))
    }
}

/// Where in the cluster the agent runs.
pub struct Identity {
    pub node_name: String,
    pub pod_uid: Option<String>,
    /// Its deletion releases the node.
    pub daemon_set: Option<DaemonSetName>,
}

/// Runs the agent until SIGTERM or SIGINT. Stopping undoes nothing, unless numapod is being removed.
pub fn run(config: &Config, identity: Identity) -> Result<(), Error> {
    let Identity { node_name, pod_uid, daemon_set } = identity;
    let settings = config.settings(pod_uid).ok_or(Error::NoMode)?;
    // An audit writes nothing, even on its way out.
    let daemon_set = daemon_set.filter(|_| settings.mode != Mode::Audit);
    let (node, hardware) = take_node(config, settings, &node_name)?;
    block_on(async {
        let stop = numapod_service::shutdown::requested()?;
        let client = api_client().await.map_err(|error| Error::Client(error.into()))?;
        let listeners = publish::bind(config)?;
        let (agent, sources) = start(config, node_name.into(), client.clone(), node, hardware)?;
        let new_publisher =
            || Publisher::new(client.clone(), agent.handle.clone(), config.rules(), agent.node_uid.clone());
        let mut publisher = config.node_placement.enabled.then(new_publisher);
        let stopped = async {
            match &daemon_set {
                Some(name) => Removal { client, name, handle: &agent.handle, inbox: &agent.inbox }.run(stop).await,
                None => stop.await,
            }
        };
        tokio::select! {
            () = sources => {}
            result = publish::serve(listeners, agent.handle.clone()) => result?,
            () = agent.handle.interrupts.clone().follow() => {}
            never = log_release(&agent.handle) => match never {},
            () = stopped => {}
            Some(never) = OptionFuture::from(publisher.as_mut().map(Publisher::run)) => match never {},
        }
        if agent.handle.snapshot().mode == Mode::Release {
            tracing::info!("stopping");
        } else {
            tracing::info!("stopping; placed pods keep their CPUs");
        }
        tokio::join!(agent.finish_systemd_calls(), OptionFuture::from(publisher.as_mut().map(Publisher::stop)));
        Ok(())
    })
}

/// Operators wait for this line, so it follows the snapshots that include steering.
async fn log_release(handle: &Handle) -> Infallible {
    if handle.snapshots.clone().wait_for(|snapshot| snapshot.released).await.is_ok() {
        tracing::info!("release complete: nothing of numapod's is left on this node");
    }
    std::future::pending().await
}

/// Checks the host, and takes the lock that keeps every other agent off it.
pub(crate) fn take_node(config: &Config, settings: Settings, node_name: &str) -> Result<(Node, Hardware), Error> {
    match kernel::open_tree(&config.paths) {
        Ok(_) | Err(numapod_cgroupv2::Error::NoKubepods(_)) => {}
        Err(error) => return Err(Error::Cgroups(error)),
    }
    let (hardware, machine) = Hardware::detect(config.paths.sys.clone()).map_err(Error::Machine)?;
    if let Some(reserved) = config.reserved().filter(|reserved| reserved.is_disjoint(machine.online())) {
        return Err(Error::NoReservedCpu(reserved.to_string()));
    }
    // Held until the process has ended, since the owner may be in the middle of a write until then.
    std::mem::forget(lock_node(&config.paths.socket)?);
    let (mode, cpus) = (settings.mode.as_str(), machine.online());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = node_name, mode, %cpus, "starting");
    Ok((Node::new(settings, machine), hardware))
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(2).enable_all().build()?;
    let result = runtime.block_on(work);
    // The owner times its waits by this runtime, to the last.
    std::mem::forget(runtime);
    result
}

fn lock_node(socket: &Path) -> Result<File, Error> {
    let path = socket.with_file_name("agent.lock");
    let failed = |cause| Error::Lock { path: path.clone(), cause };
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
    let file = File::options().create(true).append(true).mode(0o600).open(&path).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::SecondAgent(path)),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

/// The client's own retries would hide an outage from health, and delay its end by minutes. The sources have theirs.
async fn api_client() -> kube::Result<kube::Client> {
    let mut config = kube::Config::infer().await.map_err(kube::Error::InferConfig)?;
    config.default_retry = false;
    config.try_into()
}

/// The ways to an owner that has started.
pub(crate) struct Running {
    pub handle: Handle,
    inbox: Inbox,
    calls_in_flight: CallsInFlight,
    node_uid: watch::Receiver<Option<String>>,
}

impl Running {
    /// The last step before the process ends, so that no file stays as a call made systemd reset it.
    pub(crate) async fn finish_systemd_calls(&self) {
        let _in_time = tokio::time::timeout(SYSTEMD_CALLS_LIMIT, self.calls_in_flight.finish()).await;
    }
}

/// Starts the owner. The future runs its sources, and does not end.
pub(crate) fn start(
    config: &Config,
    node_name: Arc<str>,
    client: kube::Client,
    node: Node,
    hardware: Hardware,
) -> Result<(Running, impl Future<Output = ()>), Error> {
    let (clock, health, refresh) = (Clock::start(), Health::default(), Arc::new(Notify::new()));
    [Source::Api, Source::Nri, Source::PodResources, Source::Cgroups]
        .into_iter()
        .for_each(|source| health.expect(source));
    let (inbox, messages) = mpsc::channel(inbox::CAPACITY);
    let api = PodApi { client: client.clone(), node_name: node_name.clone() };
    let outputs = Outputs {
        snapshots: watch::Sender::new(Arc::new(node.snapshot())),
        cgroups: watch::Sender::new(None),
        heartbeat: watch::Sender::new(Instant::now()),
        effects: Effects::spawn(api, &inbox, refresh.clone())?,
    };
    let feed = Feed {
        inbox: inbox.clone(),
        health: health.clone(),
        has_hook: Arc::default(),
        calls_in_flight: CallsInFlight::default(),
        node_uid: watch::Sender::new(None),
    };
    let answers = watch::Sender::new(None);
    let (audits, mut audit_requests) = mpsc::channel(8);
    let (steering, snapshots) = steering::start(config, outputs.snapshots.subscribe())?;
    let handle = Handle {
        node_name: node_name.clone(),
        interrupts: Interrupts::new(config.paths.sys.clone(), snapshots.clone()),
        steering,
        snapshots,
        kubelet: answers.subscribe(),
        cgroups: outputs.cgroups.subscribe(),
        health,
        heartbeat: outputs.heartbeat.subscribe(),
        audits,
    };
    let poller =
        kubelet::Poller { socket: &config.paths.pod_resources_socket, clock, refresh, answers, feed: feed.clone() };
    let hooks = runtime::Hooks::new(config, feed.clone(), outputs.snapshots.subscribe());

    let owner = Owner::new(node, clock, config.paths.clone(), hardware, feed.clone(), outputs);
    let timers = tokio::runtime::Handle::current();
    std::thread::Builder::new().name("owner".into()).spawn(move || owner.run(messages, &timers))?;
    let running = Running {
        handle,
        inbox: inbox.clone(),
        calls_in_flight: feed.calls_in_flight.clone(),
        node_uid: feed.node_uid.subscribe(),
    };
    let sources = async move {
        let forward_audits = async {
            while let Some(reply) = audit_requests.recv().await {
                let _stopping = inbox.send(inbox::Message::Audit(reply)).await;
            }
        };
        tokio::select! {
            never = dra::watch_slices(client.clone(), &node_name, &config.paths.sys, feed.clone()) => match never {},
            never = cluster::run(client, &node_name, feed) => match never {},
            never = runtime::run(&config.paths.nri_socket, hooks) => match never {},
            never = poller.run() => match never {},
            () = forward_audits => {}
        }
    };
    Ok((running, sources))
}
