//! The owner's hands: reads and writes of the cgroup tree and of sysfs, as events for the node. Every call blocks.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use numapod_cgroupv2::{CgroupId, CgroupState, Driver, Error, Options, QosClass, Tree, Watcher, WriteError, Writer};
use numapod_config::Paths;
use numapod_node::{Event, Probe, Write, WriteOutcome};
use numapod_topology::read_free_memory;

use crate::health::{Health, Source};
use crate::inbox::{Inbox, Message};
use crate::sources::Feed;

/// A storm of foreign writes is taken in batches, so that it cannot keep the owner from anything else.
const WATCH_PAUSE: Duration = Duration::from_millis(10);
const WATCH_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Kernel {
    tree: Tree,
    writer: Writer,
    sys: PathBuf,
    health: Health,
}

pub(crate) fn open_tree(paths: &Paths) -> Result<Tree, Error> {
    let options = Options { sys: paths.sys.clone(), system_bus: paths.system_bus.clone(), ..Options::default() };
    Tree::open(&paths.cgroup_mount, options)
}

impl Kernel {
    /// Starts watching before anything is read, so that no change falls between the two.
    pub(crate) fn new(tree: Tree, paths: &Paths, feed: Feed) -> Self {
        let Feed { inbox, health, urgency } = feed;
        let watched = Watcher::new(&tree).map_err(|error| error.to_string()).and_then(|watcher| {
            let thread = std::thread::Builder::new().name("inotify".into());
            thread.spawn(move || forward_changes(watcher, &inbox)).map_err(|error| error.to_string())
        });
        if let Err(error) = watched {
            tracing::warn!("{error}; changes to cgroups will be seen only by the periodic audit");
        }
        Self {
            writer: Writer::new(&tree).hurried_when(move || urgency.is_urgent()),
            tree,
            sys: paths.sys.clone(),
            health,
        }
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
                None => apply(Event::TopCgroup(id, Box::new(state))),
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
        let read = |id: CgroupId| self.tree.read(&id).map(|state| Some((id, state?))).transpose();
        let cgroups = self.tree.discover(&uid).and_then(|ids| ids.into_iter().filter_map(read).collect());
        Some(Event::PodCgroups(uid, self.reported(cgroups)?))
    }

    pub(crate) fn read_top(&self) -> impl Iterator<Item = Event> {
        let ids = [CgroupId::Root].into_iter().chain(QosClass::ALL.map(CgroupId::Qos));
        ids.filter_map(|id| self.reported(self.tree.read(&id))?.map(|state| Event::TopCgroup(id, Box::new(state))))
    }

    pub(crate) fn probe(&self, probe: Probe) -> Option<Event> {
        match probe {
            Probe::FreeMemory => {
                let free = read_free_memory(&self.sys).inspect_err(|error| tracing::debug!("{error}"));
                free.ok().map(Event::FreeMemory)
            }
            Probe::Pages(uid) => {
                let pages = self.reported(self.tree.memory_by_node(&CgroupId::Pod(uid.clone())))??;
                Some(Event::Pages(uid, pages))
            }
            Probe::Memory(id) => self.reported(self.tree.memory(&id))?.map(|usage| Event::Memory(id, usage)),
        }
    }

    pub(crate) fn write(&mut self, write: &Write) -> WriteOutcome {
        let (cgroup, file, value) = (&write.cgroup, write.setting.file(), &write.setting);
        let started = std::time::Instant::now();
        match self.writer.write(&self.tree, cgroup, value, write.direct) {
            Ok(state) => {
                tracing::info!(%cgroup, %file, %value, took = ?started.elapsed(), "wrote");
                WriteOutcome::ReadBack(Box::new(state))
            }
            Err(WriteError::Gone) => WriteOutcome::Gone,
            Err(error) => {
                tracing::warn!(%cgroup, %file, %value, "{error}");
                WriteOutcome::Failed(error.to_string())
            }
        }
    }

    /// Checks on systemd and tells it of what it missed.
    pub(crate) fn catch_up(&mut self) {
        if self.tree.driver() != Driver::Systemd {
            return;
        }
        self.writer.catch_up(&self.tree);
        match self.writer.bus_error() {
            None => self.health.up(Source::Systemd),
            Some(error) => {
                let problem =
                    format!("{error}; cgroups are written directly, which a systemd reload undoes for a moment");
                self.health.down(Source::Systemd, problem);
            }
        }
    }

    pub(crate) fn is_systemd_behind(&self) -> bool {
        self.writer.is_behind()
    }

    fn reported<T>(&self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.health.down(Source::Cgroups, error.to_string())).ok()
    }
}

fn forward_changes(mut watcher: Watcher, inbox: &Inbox) {
    let mut had_gap = false;
    while !inbox.is_closed() {
        match watcher.next(WATCH_TIMEOUT) {
            Ok(changes) if changes.is_empty() => {}
            Ok(changes) => drop(inbox.blocking_send(Message::Cgroups(changes))),
            Err(error) => return tracing::warn!("{error}; changes to cgroups will be seen only by the periodic audit"),
        }
        if let Some(gap) = watcher.gap().filter(|_| !had_gap) {
            tracing::warn!("{gap}");
        }
        had_gap = watcher.gap().is_some();
        std::thread::sleep(WATCH_PAUSE);
    }
}
