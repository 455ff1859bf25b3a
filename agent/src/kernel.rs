//! The owner's hands: reads and writes of the cgroup tree and of sysfs, as events for the node. Every call blocks, but
//! none waits for systemd.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use numapod_cgroupv2::{CgroupId, CgroupState, Driver, Error, File, QosClass, Tree, Watcher, WriteError};
use numapod_config::Paths;
use numapod_node::{Action, Event, Probe, Write, WriteOutcome};
use numapod_topology::read_free_memory;
use tokio::sync::mpsc;

use crate::health::{Health, Source};
use crate::inbox::{Inbox, Message};
use crate::sources::Feed;
use crate::systemd::{self, Call};

/// A storm of foreign writes is taken in batches, so that it cannot keep the owner from anything else.
const WATCH_PAUSE: Duration = Duration::from_millis(10);
const WATCH_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Kernel {
    tree: Tree,
    /// `None` under the cgroupfs driver.
    systemd: Option<mpsc::Sender<Call>>,
    /// Whether inotify covers every cgroup.
    is_watched: Arc<AtomicBool>,
    sys: PathBuf,
    health: Health,
}

pub(crate) fn open_tree(paths: &Paths) -> Result<Tree, Error> {
    Tree::open(&paths.cgroup_mount, &paths.sys)
}

impl Kernel {
    /// Starts watching before anything is read, so that no change falls between the two.
    pub(crate) fn new(tree: Tree, paths: &Paths, feed: &Feed) -> std::io::Result<Self> {
        let spawn = || systemd::spawn(paths.system_bus.clone(), tree.clone(), feed.clone());
        let systemd = (tree.driver() == Driver::Systemd).then(spawn).transpose()?;
        let is_watched = Arc::<AtomicBool>::default();
        match Watcher::new(&tree) {
            Ok(watcher) => {
                let (inbox, is_watched) = (feed.inbox.clone(), is_watched.clone());
                is_watched.store(watcher.gap().is_none(), Ordering::Relaxed);
                let thread = std::thread::Builder::new().name("inotify".into());
                thread.spawn(move || forward_changes(watcher, &inbox, &is_watched))?;
            }
            Err(error) => tracing::warn!("{error}; changes to cgroups will be seen only by the periodic audit"),
        }
        Ok(Self { tree, systemd, is_watched, sys: paths.sys.clone(), health: feed.health.clone() })
    }

    pub(crate) fn has_systemd(&self) -> bool {
        self.systemd.is_some()
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.is_watched.load(Ordering::Relaxed)
    }

    /// Reads every cgroup, and holds only one pod's at a time. False if it could not get through.
    pub(crate) fn scan(&self, mut apply: impl FnMut(Event)) -> bool {
        let mut found = HashSet::new();
        let mut pod: Vec<(CgroupId, CgroupState)> = Vec::new();
        let mut finish = |pod: Vec<(CgroupId, CgroupState)>| {
            let uid = pod.first()?.0.pod_uid()?.clone();
            found.insert(uid.clone());
            Some(Event::PodCgroups(uid, pod))
        };
        let scanned = self.tree.scan_each(|id, state| {
            if !matches!(id, CgroupId::Container(..)) {
                finish(std::mem::take(&mut pod)).map(&mut apply);
            }
            match id.pod_uid() {
                Some(_) => pod.push((id, state)),
                None => apply(Event::ParentCgroup(id, Box::new(state))),
            }
        });
        if self.reported(scanned).is_none() {
            return false;
        }
        finish(pod).map(&mut apply);
        apply(Event::Scanned(found));
        self.health.up(Source::Cgroups);
        true
    }

    pub(crate) fn read_pod(&self, uid: Arc<str>) -> Option<Event> {
        let cgroups = self.reported(self.tree.read_pod(&uid))?;
        Some(Event::PodCgroups(uid, cgroups))
    }

    pub(crate) fn read_parents(&self) -> impl Iterator<Item = Event> {
        let ids = [CgroupId::Root].into_iter().chain(QosClass::ALL.map(CgroupId::Qos));
        ids.filter_map(|id| self.reported(self.tree.read(&id))?.map(|state| Event::ParentCgroup(id, Box::new(state))))
    }

    pub(crate) fn probe(&self, probe: Probe) -> Vec<Event> {
        let event = match probe {
            Probe::FreeMemory => {
                let free = read_free_memory(&self.sys).inspect_err(|error| tracing::debug!("{error}"));
                free.ok().map(Event::FreeMemory)
            }
            Probe::Pages(uid) => {
                let pages = self.reported(self.tree.memory_by_node(&CgroupId::Pod(uid.clone()))).flatten();
                pages.map(|pages| Event::Pages(uid, pages))
            }
            Probe::Memory(id) => self.reported(self.tree.memory(&id)).flatten().map(|usage| Event::Memory(id, usage)),
            Probe::PodCgroups(uid) => self.read_pod(uid),
            Probe::ParentCgroups => return self.read_parents().collect(),
        };
        event.into_iter().collect()
    }

    pub(crate) fn write(&self, Write { cgroup, record, action, .. }: &Write) -> WriteOutcome {
        let started = Instant::now();
        let recorded = record.as_ref().map_or(Ok(()), |record| self.tree.write_record(cgroup, record));
        let written = recorded.and_then(|()| match action {
            Action::File(value) => {
                let (state, file) = (self.tree.write(cgroup, value)?, value.file());
                if file != File::Record {
                    tracing::info!(%cgroup, %file, %value, took = ?started.elapsed(), "wrote");
                }
                Ok(WriteOutcome::ReadBack(Box::new(state)))
            }
            Action::Call(settings) => {
                let call = (cgroup.clone(), settings.clone());
                let is_sent = self.systemd.as_ref().is_some_and(|calls| calls.try_send(call).is_ok());
                Ok(if is_sent {
                    WriteOutcome::Sent
                } else {
                    WriteOutcome::Failed("no call to systemd can be made".into())
                })
            }
        });
        written.unwrap_or_else(|error| match error {
            WriteError::Gone => WriteOutcome::Gone,
            error => {
                tracing::warn!(%cgroup, "{error}");
                WriteOutcome::Failed(error.to_string())
            }
        })
    }

    fn reported<T>(&self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.health.down(Source::Cgroups, error.to_string())).ok()
    }
}

fn forward_changes(mut watcher: Watcher, inbox: &Inbox, is_watched: &AtomicBool) {
    let mut had_gap = false;
    while !inbox.is_closed() {
        match watcher.next(WATCH_TIMEOUT) {
            Ok(changes) if changes.is_empty() => {}
            Ok(changes) => drop(inbox.blocking_send(Message::Cgroups(changes))),
            Err(error) => {
                is_watched.store(false, Ordering::Relaxed);
                return tracing::warn!("{error}; changes to cgroups will be seen only by the periodic audit");
            }
        }
        if let Some(gap) = watcher.gap().filter(|_| !had_gap) {
            tracing::warn!("{gap}");
        }
        had_gap = watcher.gap().is_some();
        is_watched.store(!had_gap, Ordering::Relaxed);
        std::thread::sleep(WATCH_PAUSE);
    }
}
