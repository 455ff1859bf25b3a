//! The task that talks to systemd. It has a thread of its own, so neither an NRI reply nor a file write waits for it.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use numapod_cgroupv2::{CgroupId, Setting, Tree};
use numapod_node::{Answer, Event};
use numapod_systemd::{Bus, Error, set_unit};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::health::Source;
use crate::inbox::Message;
use crate::sources::Feed;

/// Above the number of calls that the node has in flight.
const QUEUE: usize = 64;
/// A reload holds up every call, and takes seconds on a busy node.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const RECONNECT_AFTER: Duration = Duration::from_secs(2);

pub(crate) type Call = (CgroupId, Vec<Setting>);

/// Each call that is accepted is answered in the inbox. The task ends when the sender is dropped.
pub(crate) fn spawn(socket: PathBuf, tree: Tree, feed: Feed) -> std::io::Result<mpsc::Sender<Call>> {
    let (sender, calls) = mpsc::channel(QUEUE);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let peer = Peer { socket, tree, feed, is_down: Cell::new(false) };
    std::thread::Builder::new().name("systemd".into()).spawn(move || runtime.block_on(peer.run(calls)))?;
    Ok(sender)
}

struct Peer {
    socket: PathBuf,
    tree: Tree,
    feed: Feed,
    is_down: Cell<bool>,
}

impl Peer {
    async fn run(self, mut calls: mpsc::Receiver<Call>) {
        while !calls.is_closed() {
            match Bus::connect(&self.socket, TIME_LIMIT).await {
                Ok(bus) => self.serve(&bus, &mut calls).await,
                Err(error) => self.report_outage(&error).await,
            }
            let again = Instant::now() + RECONNECT_AFTER;
            while let Ok(Some((cgroup, _))) = timeout_at(again, calls.recv()).await {
                self.send(Message::Answered(cgroup, Answer::Unreachable)).await;
            }
        }
    }

    /// Returns once systemd is lost, and every call that was begun has ended.
    async fn serve(&self, bus: &Bus, calls: &mut mpsc::Receiver<Call>) {
        self.is_down.set(false);
        self.feed.health.up(Source::Systemd);
        // To connect takes an answer from systemd, which takes messages in their order.
        self.send(Message::Event(Event::EarlierCallsLanded)).await;
        self.send(Message::Event(Event::SystemdConnected(true))).await;
        let (mut running, mut next_ping) = (FuturesUnordered::new(), Instant::now() + PING_INTERVAL);
        loop {
            let is_up = tokio::select! {
                call = calls.recv() => call.map(|call| running.push(self.call(bus, call))).is_some(),
                Some(is_up) = running.next() => is_up,
                () = sleep_until(next_ping), if running.is_empty() => {
                    next_ping = Instant::now() + PING_INTERVAL;
                    self.is_answered(bus.ping().await.err()).await
                }
            };
            if !is_up {
                return running.for_each(async |_| {}).await;
            }
        }
    }

    /// False if systemd is lost.
    async fn call(&self, bus: &Bus, (cgroup, settings): Call) -> bool {
        let in_flight = self.feed.calls_in_flight.begin().await;
        let (started, values) =
            (Instant::now(), Vec::from_iter(settings.iter().map(|it| format!("{}={it}", it.file()))));
        let result = set_unit(bus, &self.tree, &cgroup, settings).await;
        drop(in_flight);
        tracing::debug!(%cgroup, ?values, took = ?started.elapsed(), error = ?result.as_ref().err(), "called systemd");
        let (answer, error) = match result {
            Ok(settings) => (Answer::Acknowledged(settings), None),
            Err(error @ Error::Refused(_)) => (Answer::Refused, Some(error)),
            Err(error @ Error::Unreachable(_)) => (Answer::Unreachable, Some(error)),
        };
        let is_up = self.is_answered(error).await;
        self.send(Message::Answered(cgroup, answer)).await;
        is_up
    }

    async fn is_answered(&self, error: Option<Error>) -> bool {
        let Some(error @ Error::Unreachable(_)) = error else {
            self.feed.health.heard(Source::Systemd);
            return true;
        };
        self.report_outage(&error).await;
        false
    }

    async fn report_outage(&self, error: &Error) {
        let socket = self.socket.display();
        let effect = "cgroups are written directly, which a systemd reload undoes for a moment";
        self.feed.health.down(Source::Systemd, format!("cannot reach systemd through {socket}: {error}; {effect}"));
        if !self.is_down.replace(true) {
            self.send(Message::Event(Event::SystemdConnected(false))).await;
        }
    }

    async fn send(&self, message: Message) {
        let _stopping = self.feed.inbox.send(message).await;
    }
}
