//! The one thread that owns the node and writes cgroups.
//!
//! It may block on the kernel. Nothing that has a deadline runs here: an NRI reply that it is too slow
//! for leaves without it, and the container is pinned when it gets there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use numapod_cgroupv2::{Change, Tree};
use numapod_config::Paths;
use numapod_node::{Admission, Effect, Event, Node, Snapshot, Write, WriteOutcome};
use tokio::sync::{mpsc, oneshot, watch};

use crate::clock::Clock;
use crate::effects::Effects;
use crate::expose::{self, Folders};
use crate::hardware::Hardware;
use crate::health::Source;
use crate::inbox::{self, Hook, Message};
use crate::kernel::{Kernel, open_tree};
use crate::sources::Feed;

const CHORE_INTERVAL: Duration = Duration::from_secs(2);
/// inotify sees every write, so the full pass is only for what raises no event, such as a partition of the host's.
const AUDIT_INTERVAL: Duration = Duration::from_secs(300);
const UNWATCHED_AUDIT_INTERVAL: Duration = Duration::from_secs(10);
/// A runtime that takes a connection and then says nothing does not hold up the agent's start for longer.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(10);
const PUBLISH_INTERVAL: Duration = Duration::from_millis(250);
/// A long list of writes is broken off after this long, and made anew from the latest events.
const WRITE_TIME: Duration = Duration::from_millis(250);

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
    parents: bool,
    pods: BTreeSet<Arc<str>>,
    /// The events that count only once the cgroups which they are about have been read.
    after_reading: Vec<Event>,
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
    exposed: expose::Writer,
    backlog: Backlog,
    next_chores: Instant,
    last_audit: Instant,
    /// `None` once the runtime has answered or failed.
    runtime_deadline: Option<Instant>,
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
            exposed: expose::Writer::new(Folders::new(&paths)),
            node,
            clock,
            paths,
            hardware,
            kernel: None,
            feed,
            outputs,
            backlog: Backlog::default(),
            next_chores: now,
            last_audit: now,
            runtime_deadline: Some(now + RUNTIME_PATIENCE),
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
            self.feed.has_hook.store(false, Ordering::Release);
            batch.extend(std::iter::from_fn(|| messages.try_recv().ok()).take(inbox::CAPACITY));
            batch.drain(..).for_each(|message| self.take(message));
            self.do_chores();
            self.read_backlog();
            self.backlog.undecided |= self.node.next_wake().is_some_and(|wake| wake <= self.clock.now());
            if self.backlog.undecided && self.write_some() {
                self.start_effects();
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
            Message::Event(event @ Event::RuntimeConnected(_)) => {
                self.runtime_deadline = None;
                self.backlog.after_reading.push(event);
            }
            Message::Event(event @ Event::EarlierCallsLanded) => {
                self.backlog.scan = true;
                self.backlog.after_reading.push(event);
            }
            Message::Event(event) => self.apply([event]),
            Message::Cgroups(changes) => changes.into_iter().for_each(|change| match change {
                Change::Overflow => self.backlog.scan = true,
                Change::Parent => self.backlog.parents = true,
                Change::Pod(uid) => drop(self.backlog.pods.insert(uid)),
            }),
            Message::Synchronized(containers) => {
                (self.backlog.scan, self.runtime_deadline) = (true, None);
                self.backlog.after_reading.extend(containers.into_iter().map(Event::Container));
                self.backlog.after_reading.push(Event::RuntimeConnected(true));
            }
            Message::Hook(mut hook) => {
                self.backlog.pods.insert(hook.pod_uid.clone());
                self.backlog.after_reading.extend(hook.container.take().map(Event::Container));
                self.backlog.hooks.retain(|hook| !hook.reply.is_closed());
                self.backlog.hooks.push(hook);
            }
            Message::Exposed(uid, container) => {
                self.backlog.pods.insert(uid.clone());
                self.exposed.add(uid, container);
            }
            Message::Answered(cgroup, answer) => {
                match cgroup.pod_uid() {
                    Some(uid) => drop(self.backlog.pods.insert(uid.clone())),
                    None => self.backlog.parents = true,
                }
                self.backlog.after_reading.push(Event::Answered(cgroup, answer));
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
        let is_watched =
            self.kernel.as_ref().is_some_and(Kernel::is_watched) && self.feed.health.is_up(Source::Cgroups);
        let interval = if is_watched { AUDIT_INTERVAL } else { UNWATCHED_AUDIT_INTERVAL };
        self.backlog.scan |= machine.is_some() || now >= self.last_audit + interval;
        self.apply(machine.map(Event::Machine));
        if self.runtime_deadline.take_if(|deadline| now >= *deadline).is_some() {
            self.apply([Event::RuntimeConnected(false)]);
        }
        if self.kernel.is_none() {
            self.open_kernel().unwrap_or_else(|error| self.feed.health.down(Source::Cgroups, error.to_string()));
        }
    }

    fn open_kernel(&mut self) -> Result<(), Box<dyn std::error::Error>> {
        let tree = open_tree(&self.paths)?;
        let kernel = Kernel::new(tree.clone(), &self.paths, &self.feed)?;
        self.outputs.cgroups.send_replace(Some(tree));
        // Until a call fails, systemd is waited for.
        self.apply(kernel.has_systemd().then_some(Event::SystemdConnected(true)));
        (self.kernel, self.backlog.scan) = (Some(kernel), true);
        Ok(())
    }

    /// Cgroups are read before the runtime's word on them is passed on, as the node knows containers by their cgroups.
    fn read_backlog(&mut self) {
        let Backlog { scan, parents, pods, after_reading, .. } = &mut self.backlog;
        let (scan, parents) = (std::mem::take(scan), std::mem::take(parents));
        let (pods, after_reading) = (std::mem::take(pods), std::mem::take(after_reading));
        let mut events = Vec::new();
        if let Some(kernel) = &self.kernel {
            if scan {
                (self.last_audit, self.backlog.undecided) = (Instant::now(), true);
            }
            if !scan || !kernel.scan(|event| self.node.apply(event, self.clock.now())) {
                events.extend(parents.then(|| kernel.read_parents()).into_iter().flatten());
                events.extend(pods.into_iter().filter_map(|uid| kernel.read_pod(uid)));
            }
        }
        self.apply(events.into_iter().chain(after_reading));
    }

    /// True when there was nothing left to write.
    fn write_some(&mut self) -> bool {
        let Some(kernel) = &self.kernel else {
            answer_hooks(&mut self.backlog.hooks, &self.node);
            return true;
        };
        for event in self.node.probes(self.clock.now()).into_iter().flat_map(|probe| kernel.probe(probe)) {
            self.node.apply(event, self.clock.now());
        }
        if !self.backlog.hooks.is_empty() {
            let awaited = Vec::from_iter(self.backlog.hooks.iter().map(|hook| hook.pod_uid.clone()));
            let writes = self.node.awaited_writes(self.clock.now(), &awaited);
            tell_containers(&mut self.exposed, &mut self.node, &self.clock);
            if !writes.is_empty() {
                write_until(&mut self.node, kernel, &self.clock, writes, || false);
                return false;
            }
            answer_hooks(&mut self.backlog.hooks, &self.node);
        }
        let (writes, started) = (self.node.writes(self.clock.now()), Instant::now());
        tell_containers(&mut self.exposed, &mut self.node, &self.clock);
        let is_done = writes.is_empty();
        self.backlog.unpublished = true;
        answer_hooks(&mut self.backlog.hooks, &self.node);
        let is_wanted = || started.elapsed() > WRITE_TIME || self.feed.has_hook.load(Ordering::Acquire);
        write_until(&mut self.node, kernel, &self.clock, writes, is_wanted);
        is_done
    }

    fn start_effects(&mut self) {
        self.backlog.undecided = false;
        let tree = self.outputs.cgroups.borrow().clone();
        for effect in self.node.effects() {
            match (effect, &self.kernel) {
                (Effect::Probe(probe), Some(kernel)) => self.apply(kernel.probe(probe)),
                (effect, _) => self.outputs.effects.start(effect, tree.as_ref()),
            }
        }
    }

    /// Only between decisions, when the node's findings match what it has read.
    fn publish(&mut self) {
        let is_due =
            !self.backlog.audits.is_empty() || (self.backlog.unpublished && Instant::now() >= self.next_publish);
        if self.backlog.undecided || !is_due {
            return;
        }
        let snapshot = Arc::new(self.node.snapshot());
        let before = self.outputs.snapshots.send_replace(snapshot.clone());
        log_changes(&before, &snapshot);
        // An audit waits the few seconds that it takes to tell drift from a resize.
        for reply in self.backlog.audits.extract_if(.., |reply| !snapshot.is_checking || reply.is_closed()) {
            let _gave_up = reply.send(snapshot.clone());
        }
        self.backlog.unpublished = false;
        self.next_publish = Instant::now() + PUBLISH_INTERVAL;
    }
}

/// Makes at least one write, so that no stream of events can stop them all.
fn write_until(node: &mut Node, kernel: &Kernel, clock: &Clock, writes: Vec<Write>, is_wanted: impl Fn() -> bool) {
    for write in writes {
        let outcome = kernel.write(&write);
        let has_failed = matches!(outcome, WriteOutcome::Gone | WriteOutcome::Failed(_));
        node.apply(Event::Wrote(Box::new(write), outcome), clock.now());
        if has_failed || is_wanted() {
            break;
        }
    }
}

fn tell_containers(exposed: &mut expose::Writer, node: &mut Node, clock: &Clock) {
    exposed.update(node).into_iter().for_each(|event| node.apply(event, clock.now()));
}

fn answer_hooks(hooks: &mut Vec<Hook>, node: &Node) {
    for hook in std::mem::take(hooks) {
        match node.admission(&hook.pod_uid) {
            Admission::Undecided(_) if hook.awaits_decision && !hook.reply.is_closed() => hooks.push(hook),
            admission => drop(hook.reply.send(admission)),
        }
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
}
