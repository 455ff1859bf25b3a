//! Learns through inotify which cgroups to read again.
//!
//! A new folder is watched before it is listed, and is itself reported as a change. So whatever happens in it is
//! either seen by the read that follows the report, or raises an event of its own.

use std::{
    collections::{BTreeSet, HashMap},
    os::fd::AsFd,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor},
};

use crate::{
    Error, File, QosClass, Tree,
    folder::{Folder, is_absent},
    names::CRUN_INNER,
};

const EVENTS: AddWatchFlags = AddWatchFlags::IN_MODIFY
    .union(AddWatchFlags::IN_CREATE)
    .union(AddWatchFlags::IN_DELETE)
    .union(AddWatchFlags::IN_ONLYDIR);
/// Far above the cgroups of any node.
const MAX_WATCHES: usize = 1 << 17;
/// Reads of the queue for one batch, so that a storm of events still gives an answer.
const MAX_READS: usize = 64;
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// What to read again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Events were lost: anything may have changed.
    Overflow,
    /// The root or a QoS cgroup. Effective sets below it may have changed too, which raises no event.
    Parent,
    /// The pod with this UID or one of its containers was written, created, removed, emptied or populated.
    Pod(Arc<str>),
}

/// What a watched folder is.
#[derive(Clone)]
enum Place {
    /// Watched in case the root is made anew.
    AboveRoot,
    /// The root or a QoS cgroup, by the class of the pods in it.
    Parent(Option<QosClass>),
    Pod(Arc<str>),
    Container(Arc<str>),
    CrunInner(Arc<str>),
}

impl Place {
    fn change(&self) -> Option<Change> {
        match self {
            Self::AboveRoot => None,
            Self::Parent(_) => Some(Change::Parent),
            Self::Pod(uid) | Self::Container(uid) | Self::CrunInner(uid) => Some(Change::Pod(uid.clone())),
        }
    }

    fn child(&self, tree: &Tree, name: &str) -> Option<Self> {
        let names = tree.names();
        match self {
            Self::AboveRoot => tree.root().ends_with(name).then_some(Self::Parent(None)),
            Self::Parent(class) => match names.pod_of(*class, name) {
                Some(uid) => Some(Self::Pod(uid)),
                None => names.class_of(name).filter(|_| class.is_none()).map(|class| Self::Parent(Some(class))),
            },
            Self::Pod(uid) => names.container_of(name).map(|_| Self::Container(uid.clone())),
            Self::Container(uid) => (name == CRUN_INNER).then(|| Self::CrunInner(uid.clone())),
            Self::CrunInner(_) => None,
        }
    }
}

/// Watches every cgroup of a tree. It blocks, so it wants a thread of its own. Create it before the first scan.
pub struct Watcher {
    tree: Tree,
    inotify: Inotify,
    places: HashMap<WatchDescriptor, (Arc<Path>, Place)>,
    watches: HashMap<Arc<Path>, WatchDescriptor>,
    max_watches: usize,
    /// Why some folder is not watched, and when to try again.
    gap: Option<(String, Instant)>,
}

impl Watcher {
    pub fn new(tree: &Tree) -> Result<Self, Error> {
        Self::with_limit(tree, MAX_WATCHES)
    }

    fn with_limit(tree: &Tree, max_watches: usize) -> Result<Self, Error> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)
            .map_err(|errno| Error::io("start inotify (see fs.inotify.max_user_instances) for", tree.root(), errno))?;
        let (places, watches) = Default::default();
        let mut watcher = Self { tree: tree.clone(), inotify, places, watches, max_watches, gap: None };
        watcher.watch_all();
        Ok(watcher)
    }

    /// Why some cgroups are not watched, while that is so. Changes to them show only in a scan.
    pub fn gap(&self) -> Option<&str> {
        self.gap.as_ref().map(|(cause, _)| cause.as_str())
    }

    /// Waits for changes, and gives each once. It gives none when `timeout` has passed.
    pub fn next(&mut self, timeout: Duration) -> Result<Vec<Change>, Error> {
        let started = Instant::now();
        let mut changes = BTreeSet::new();
        loop {
            if self.gap.as_ref().is_some_and(|(_, retry_at)| Instant::now() >= *retry_at) {
                self.watch_all();
                changes.insert(Change::Overflow);
            }
            self.drain(&mut changes).map_err(|errno| Error::io("watch", self.tree.root(), errno))?;
            let left = timeout.saturating_sub(started.elapsed());
            if !changes.is_empty() || left.is_zero() {
                return Ok(changes.into_iter().collect());
            }
            let wait = PollTimeout::try_from(left.clamp(Duration::from_millis(1), RETRY_INTERVAL));
            match poll(&mut [PollFd::new(self.inotify.as_fd(), PollFlags::POLLIN)], wait.unwrap_or(PollTimeout::MAX)) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(Error::io("watch", self.tree.root(), errno)),
            }
        }
    }

    fn drain(&mut self, changes: &mut BTreeSet<Change>) -> nix::Result<()> {
        for _ in 0..MAX_READS {
            match self.inotify.read_events() {
                Ok(events) => changes.extend(events.iter().filter_map(|event| self.handle(event))),
                Err(Errno::EAGAIN | Errno::EINTR) => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: &InotifyEvent) -> Option<Change> {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            self.watch_all();
            return Some(Change::Overflow);
        }
        let (parent, place) = self.places.get(&event.wd)?;
        let name = event.name.as_ref()?.to_str()?;
        if !event.mask.contains(AddWatchFlags::IN_ISDIR) {
            // Other files are noise: `memory.events` fires all the time in a cgroup whose cache fills its limit.
            let matters = File::from_name(name).is_some() || matches!(name, "cgroup.events" | "cgroup.subtree_control");
            return place.change().filter(|_| matters);
        }
        let (path, child) = (parent.join(name), place.child(&self.tree, name)?);
        if event.mask.contains(AddWatchFlags::IN_CREATE) {
            self.watch(&path, &child);
        } else {
            self.unwatch(&path);
        }
        // Pods may have come with a new root or QoS cgroup before it was watched.
        if matches!(child, Place::Parent(_)) { Some(Change::Overflow) } else { child.change() }
    }

    /// Brings the watches in line with the folders that exist.
    fn watch_all(&mut self) {
        let removed: Vec<_> = self.watches.keys().filter(|path| !path.exists()).cloned().collect();
        removed.iter().for_each(|path| self.unwatch(path));
        let tree = self.tree.clone();
        self.gap = None;
        self.watch(tree.root().parent().unwrap_or(tree.root()), &Place::AboveRoot);
    }

    /// Watches a folder and those under it. A failure leaves a gap, and the rest keeps working.
    fn watch(&mut self, path: &Path, place: &Place) {
        match self.watch_one(path, place) {
            Ok(names) => {
                for name in names {
                    if let Some(child) = place.child(&self.tree, &name) {
                        self.watch(&path.join(name), &child);
                    }
                }
            }
            Err(cause) => {
                self.gap.get_or_insert((cause, Instant::now() + RETRY_INTERVAL));
            }
        }
    }

    /// Gives the names of the folders in it.
    fn watch_one(&mut self, path: &Path, place: &Place) -> Result<Vec<String>, String> {
        let has_room = self.watches.len() < self.max_watches || self.watches.contains_key(path);
        let watch = match if has_room { self.inotify.add_watch(path, EVENTS) } else { Err(Errno::ENOSPC) } {
            Ok(watch) => watch,
            Err(errno) if is_absent(errno) => return Ok(Vec::new()),
            Err(Errno::ENOSPC) => return Err("out of inotify watches: raise fs.inotify.max_user_watches".to_owned()),
            Err(errno) => return Err(Error::io("watch", path, errno).to_string()),
        };
        if self.watches.get(path) != Some(&watch) {
            // Any other watch by this path is on an earlier folder of the same name.
            self.unwatch(path);
            let path = Arc::<Path>::from(path);
            self.watches.insert(path.clone(), watch);
            self.places.insert(watch, (path, place.clone()));
        }
        let folders = Folder::open(path.to_owned()).and_then(|folder| folder.map_or(Ok(Vec::new()), |it| it.folders()));
        folders.map_err(|error| error.to_string())
    }

    /// A removed cgroup may keep its watch, unlike an ordinary folder, and would use up the allowance in time.
    fn unwatch(&mut self, path: &Path) {
        if let Some(watch) = self.watches.remove(path) {
            self.places.remove(&watch);
            // This fails only if the kernel has dropped the watch by itself.
            let _ = self.inotify.rm_watch(watch);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn running_out_of_watches_is_told_survived_and_mended() {
        let mount = tempfile::tempdir().unwrap();
        let root = mount.path().join("kubepods");
        fs::write(mount.path().join("cgroup.controllers"), "").unwrap();
        fs::create_dir_all(root.join("poda")).unwrap();
        let mut watcher = Watcher::with_limit(&Tree::open(mount.path(), mount.path()).unwrap(), 3).unwrap();
        let next = |watcher: &mut Watcher| watcher.next(Duration::from_secs(30)).unwrap();
        assert_eq!(watcher.gap(), None);

        fs::create_dir(root.join("podb")).unwrap();
        assert_eq!(next(&mut watcher), [Change::Pod("b".into())]);
        assert!(watcher.gap().unwrap().contains("max_user_watches"));

        fs::remove_dir(root.join("poda")).unwrap();
        assert_eq!(next(&mut watcher), [Change::Pod("a".into())]);
        watcher.gap.as_mut().unwrap().1 = Instant::now();
        assert_eq!(next(&mut watcher), [Change::Overflow]);
        assert_eq!(watcher.gap(), None);
        fs::write(root.join("podb/cpu.max"), "max 100000").unwrap();
        assert_eq!(next(&mut watcher), [Change::Pod("b".into())]);
    }
}
