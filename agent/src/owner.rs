//! The one thread that owns the node and writes cgroups.
//!
//! It may block on the kernel and on systemd. Nothing that has a deadline runs here: an NRI reply that it is too slow
//! for leaves without it, and the container is pinned when it gets there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use numapod_cgroupv2::{Change, Tree};
use numapod_config::Paths;
use numapod_node::{Admission, Event, Node, RuntimeContainer, Snapshot, WriteOutcome};
use tokio::sync::{mpsc, oneshot, watch};

use crate::clock::Clock;
use crate::effects::Effects;
use crate::hardware::Hardware;
use crate::health::Source;
use crate::inbox::{self, Hook, Message};
use crate::kernel::{Kernel, open_tree};
use crate::sources::Feed;

const CHORE_INTERVAL: Duration = Duration::from_secs(2);
const AUDIT_INTERVAL: Duration = Duration::from_secs(10);
const PUBLISH_INTERVAL: Duration = Duration::from_millis(250);
/// A long list of writes is broken off after this long, and made anew from the latest events.
const WRITE_SLICE: Duration = Duration::from_millis(250);

/// Where the owner's results go.
pub(crate) struct Outputs {
    pub snapshots: watch::Sender<Arc<Snapshot>>,
    pub cgroups: watch::Sender<Option<Tree>>,
    pub heartbeat: watch::Sender<Instant>,
    pub effects: Effects,
}

/// What has come in, and is still to be read or answered.
#[derive(Default)]
struct Backlog {
    scan: bool,
    top: bool,
    pods: BTreeSet<Arc<str>>,
    containers: Vec<RuntimeContainer>,
    hooks: Vec<Hook>,
    audits: Vec<oneshot::Sender<Arc<Snapshot>>>,
    /// The node has had an event since it last had nothing to write.
    undecided: bool,
    unpublished: bool,
}

pub(crate) struct Owner {
    node: Node,
    clock: Clock,
    paths: Paths,
    hardware: Hardware,
    /// `None` until the kubelet has made its cgroups.
    kernel: Option<Kernel>,
    feed: Feed,
    outputs: Outputs,
    backlog: Backlog,
    next_chores: Instant,
    next_audit: Instant,
    next_publish: Instant,
}

impl Owner {
    pub(crate) fn new(
        node: Node,
        clock: Clock,
        paths: Paths,
        hardware: Hardware,
        feed: Feed,
        outputs: Outputs,
    ) -> Self {
        let now = Instant::now();
        Self {
            node,
            clock,
            paths,
            hardware,
            kernel: None,
            feed,
            outputs,
            backlog: Backlog::default(),
            next_chores: now,
            next_audit: now,
            next_publish: now,
        }
    }

    /// Runs until the process ends. `runtime` only times its waits.
    pub(crate) fn run(mut self, mut messages: mpsc::Receiver<Message>, runtime: &tokio::runtime::Handle) {
        let mut batch = Vec::new();
        loop {
            if !self.backlog.undecided || !messages.is_empty() {
                let deadline = self.next_wake().into();
                let receive = messages.recv_many(&mut batch, inbox::CAPACITY);
                let _timed_out = runtime.block_on(async { tokio::time::timeout_at(deadline, receive).await });
            }
            batch.drain(..).for_each(|message| self.take(message));
            self.do_chores();
            self.read_backlog();
            self.backlog.undecided |= self.node.next_wake().is_some_and(|wake| wake <= self.clock.now());
            if self.backlog.undecided && self.write_some() {
                self.conclude();
            }
            self.publish();
        }
    }

    fn next_wake(&self) -> Instant {
        let node = self.node.next_wake().map(|wake| self.clock.instant(wake));
        let publish = self.backlog.unpublished.then_some(self.next_publish);
        node.into_iter().chain(publish).fold(self.next_chores, Instant::min)
    }

    fn apply(&mut self, events: impl IntoIterator<Item = Event>) {
        for event in events {
            self.node.apply(event, self.clock.now());
            self.backlog.undecided = true;
        }
    }

    fn take(&mut self, message: Message) {
        self.backlog.undecided = true;
        match message {
            Message::Event(event) => self.apply([event]),
            Message::Cgroups(changes) => changes.into_iter().for_each(|change| match change {
                Change::Overflow => self.backlog.scan = true,
                Change::Top => self.backlog.top = true,
                Change::Pod(uid) => drop(self.backlog.pods.insert(uid)),
            }),
            Message::Synchronized(containers) => {
                self.backlog.scan = true;
                self.backlog.containers.extend(containers);
            }
            Message::Hook(mut hook) => {
                self.backlog.pods.insert(hook.pod_uid.clone());
                self.backlog.containers.extend(hook.container.take());
                self.backlog.hooks.retain(|hook| !hook.reply.is_closed());
                self.backlog.hooks.push(hook);
            }
            Message::Audit(reply) => {
                self.backlog.scan = true;
                self.backlog.audits.push(reply);
            }
        }
    }

    fn do_chores(&mut self) {
        let now = Instant::now();
        if now < self.next_chores {
            return;
        }
        self.next_chores = now + CHORE_INTERVAL;
        self.outputs.heartbeat.send_replace(now);
        let machine = self.hardware.poll();
        self.backlog.scan |= machine.is_some() || now >= self.next_audit;
        self.apply(machine.map(Event::Machine));
        if self.kernel.is_none() {
            self.open_kernel();
        }
        if let Some(kernel) = self.kernel.as_mut().filter(|kernel| self.backlog.scan || kernel.is_systemd_behind()) {
            kernel.catch_up();
        }
    }

    fn open_kernel(&mut self) {
        match open_tree(&self.paths) {
            Ok(tree) => {
                self.outputs.cgroups.send_replace(Some(tree.clone()));
                self.kernel = Some(Kernel::new(tree, &self.paths, self.feed.clone()));
                self.backlog.scan = true;
            }
            Err(error) => self.feed.health.down(Source::Cgroups, error.to_string()),
        }
    }

    /// Cgroups are read before the runtime's word on them is passed on, as the node knows containers by their cgroups.
    fn read_backlog(&mut self) {
        let Backlog { scan, top, pods, containers, .. } = &mut self.backlog;
        let (scan, top) = (std::mem::take(scan), std::mem::take(top));
        let (pods, containers) = (std::mem::take(pods), std::mem::take(containers));
        let Some(kernel) = &self.kernel else { return };
        let mut events = Vec::new();
        if scan {
            self.next_audit = Instant::now() + AUDIT_INTERVAL - CHORE_INTERVAL / 2;
            self.backlog.undecided = true;
        }
        if !scan || !kernel.scan(|event| self.node.apply(event, self.clock.now())) {
            events.extend(top.then(|| kernel.read_top()).into_iter().flatten());
            events.extend(pods.into_iter().filter_map(|uid| kernel.read_pod(uid)));
        }
        self.apply(events.into_iter().chain(containers.into_iter().map(Event::Container)));
    }

    /// True when there was nothing left to write.
    fn write_some(&mut self) -> bool {
        let Some(kernel) = &mut self.kernel else { return true };
        for event in self.node.probes(self.clock.now()).into_iter().filter_map(|probe| kernel.probe(probe)) {
            self.node.apply(event, self.clock.now());
        }
        let (writes, started) = (self.node.writes(self.clock.now()), Instant::now());
        self.backlog.unpublished = true;
        let is_done = writes.is_empty();
        for write in writes {
            let outcome = kernel.write(&write);
            let has_read_back = matches!(outcome, WriteOutcome::ReadBack(_));
            self.node.apply(Event::Wrote(Box::new(write), outcome), self.clock.now());
            if !has_read_back || started.elapsed() > WRITE_SLICE {
                break;
            }
        }
        is_done
    }

    fn conclude(&mut self) {
        self.backlog.undecided = false;
        for hook in std::mem::take(&mut self.backlog.hooks) {
            match self.node.admission(&hook.pod_uid) {
                Admission::Undecided(_) if hook.awaits_decision && !hook.reply.is_closed() => {
                    self.backlog.hooks.push(hook)
                }
                admission => drop(hook.reply.send(admission)),
            }
        }
        let tree = self.outputs.cgroups.borrow().clone();
        for effect in self.node.effects() {
            self.outputs.effects.start(effect, tree.as_ref());
        }
    }

    /// Only between decisions, when the node's findings match what it has read.
    fn publish(&mut self) {
        let is_due =
            !self.backlog.audits.is_empty() || (self.backlog.unpublished && Instant::now() >= self.next_publish);
        if self.backlog.undecided || !is_due {
            return;
        }
        let mut snapshot = self.node.snapshot();
        // A property that systemd has not been told of would come back at its next reload.
        snapshot.released &=
            !self.kernel.as_ref().is_some_and(Kernel::is_systemd_behind) || self.outputs.snapshots.borrow().released;
        let snapshot = Arc::new(snapshot);
        let before = self.outputs.snapshots.send_replace(snapshot.clone());
        log_changes(&before, &snapshot);
        for reply in self.backlog.audits.drain(..) {
            let _gave_up = reply.send(snapshot.clone());
        }
        self.backlog.unpublished = false;
        self.next_publish = Instant::now() + PUBLISH_INTERVAL;
    }
}

fn log_changes(before: &Snapshot, after: &Snapshot) {
    if let Some(allocation) =
        after.allocation.as_ref().filter(|_| before.allocation.is_none() || before.policy != after.policy)
    {
        let policy = crate::publish::policy_name(after.policy);
        tracing::info!(kubelet_policy = policy, reserved = %allocation.reserved, node_pool = %allocation.node_pool, "ready");
    }
    for warning in after.warnings.iter().filter(|warning| !before.warnings.contains(warning)) {
        tracing::warn!("{warning}");
    }
    if after.released && !before.released {
        tracing::info!("release complete: nothing of numapod's is left on this node");
    }
}
