//! The container runtime's end of NRI, for synchronous tests. It fails open, as a real one does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use numapod_nri::scripted::{self, Peer, Script};
use numapod_nri::{Adjustment, Container, Event, EventKind, Pod};

use super::setup::PATIENCE;

/// How long containerd waits for a reply.
pub const NRI_DEADLINE: Duration = Duration::from_secs(2);

pub struct Runtime {
    /// The wait for each reply, after which the plugin is dropped. The plugin learns it when it connects. It starts
    /// long, so that a busy machine fails no test.
    pub deadline: Duration,
    /// The runtime's own work before each event. It starts as none.
    pub pause: Duration,
    /// False leaves what the OCI spec has in `unified` out of events, as containerd does up to 2.1.
    pub passes_unified: bool,
    /// How long each event's reply took.
    pub replies: Vec<(EventKind, Duration)>,
    /// The latest for each pod and container. Only a pod with one of the annotations for it may get one.
    pub adjustments: BTreeMap<(String, String), Adjustment>,
    peer: Option<Peer>,
    listener: Option<scripted::Runtime>,
    socket: PathBuf,
    tokio: tokio::runtime::Runtime,
}

impl Runtime {
    pub(super) fn new(socket: PathBuf) -> Self {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        Self {
            deadline: PATIENCE,
            pause: Duration::ZERO,
            passes_unified: true,
            replies: Vec::new(),
            adjustments: BTreeMap::new(),
            peer: None,
            listener: None,
            socket,
            tokio,
        }
    }

    /// Makes the socket anew, and drops the plugin.
    pub fn listen(&mut self) {
        let _context = self.tokio.enter();
        self.listener = Some(scripted::Runtime::listen(&self.socket).expect("the NRI socket"));
        self.peer = None;
    }

    /// Gives how long the reply to Synchronize took.
    pub(super) fn accept(&mut self, pods: &[Pod], containers: &[Container]) -> Duration {
        let listener = self.listener.as_ref().expect("the runtime listens");
        let script = Script { request_timeout: self.deadline, ..Script::default() };
        let mut peer = self.tokio.block_on(listener.accept_with(script)).expect("the agent registers");
        let started = Instant::now();
        self.tokio.block_on(peer.synchronize(pods, containers)).expect("the agent synchronizes");
        self.peer = Some(peer);
        started.elapsed()
    }

    /// False once the plugin has missed a deadline or hung up.
    pub fn has_plugin(&self) -> bool {
        self.peer.is_some()
    }

    /// Speaks to the plugin directly.
    pub fn exchange<T>(&mut self, talk: impl AsyncFnOnce(&mut Peer) -> T) -> T {
        self.tokio.block_on(talk(self.peer.as_mut().expect("a connected plugin")))
    }

    /// An error is the plugin's refusal.
    pub(super) fn send(&mut self, kind: EventKind, pod: &Pod, container: Option<&Container>) -> Result<(), String> {
        let Some(peer) = &mut self.peer else { return Ok(()) };
        let mut event = Event { kind, pod: pod.clone(), container: container.cloned() };
        if let Some(container) = event.container.as_mut().filter(|_| !self.passes_unified) {
            (container.resources.oom_group, container.resources.swap_max_bytes) = (None, None);
        }
        std::thread::sleep(self.pause);
        let started = Instant::now();
        let asks = |key: &String| key == "numapod.io/expose" || key == "numapod.io/scale-down-grace-seconds";
        let call = async {
            match container.filter(|_| kind == EventKind::CreateContainer && pod.annotations.keys().any(asks)) {
                Some(container) => Ok(peer.create(&event).await?.map(|adjustment| {
                    self.adjustments.insert((pod.name.clone(), container.name.clone()), adjustment);
                })),
                None => peer.send(&event).await,
            }
        };
        let reply = self.tokio.block_on(async { tokio::time::timeout(self.deadline, call).await });
        self.replies.push((kind, started.elapsed()));
        let Ok(Ok(verdict)) = reply else {
            self.peer = None;
            return Ok(());
        };
        verdict.map_err(|status| status.message)
    }
}
