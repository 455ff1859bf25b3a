//! Puts settings into force. A write counts only once it reads back.
//!
//! systemd undoes a direct write whenever it applies a unit again, so under its driver the unit's property is set
//! first. The file is written when that did not do the job. `memory.max` is never set below what is in use.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use nix::errno::Errno;

use crate::{
    CgroupId, CgroupState, Driver, Error, File, Partition, Setting, Tree, WriteError,
    folder::{Buffer, Folder},
    parse,
    reader::Parent,
    systemd::{self, Bus, Outcome},
    tree::Located,
};

/// One catch-up starts no call after this long, so that a backlog does not hold up new writes.
const CATCH_UP_TIME: Duration = Duration::from_millis(100);

/// The one writer of a tree. Its calls block, and must not be made on a thread that runs async tasks.
pub struct Writer {
    /// `None` under the cgroupfs driver.
    bus: Option<Bus>,
    /// Settings that are in their files, but that systemd could not be told of.
    owed: BTreeMap<(CgroupId, File), Setting>,
}

impl Writer {
    /// Connects to the bus only when it is first needed.
    pub fn new(tree: &Tree) -> Self {
        Self { bus: (tree.driver() == Driver::Systemd).then(|| Bus::new(tree.options())), owed: BTreeMap::new() }
    }

    /// While `is_urgent` holds, a slow systemd is not waited for: its call is left on its way, and the file written.
    /// Otherwise waiting is the safer course, as systemd may undo a direct write before it gets to the call.
    #[must_use]
    pub fn hurried_when(mut self, is_urgent: impl Fn() -> bool + Send + 'static) -> Self {
        if let Some(bus) = &mut self.bus {
            bus.is_urgent = Box::new(is_urgent);
        }
        self
    }

    /// Whether systemd has yet to confirm a setting that is in its file.
    pub fn is_behind(&self) -> bool {
        !self.owed.is_empty()
    }

    /// Applies one setting, and gives the whole cgroup as it reads afterwards.
    ///
    /// `direct` leaves systemd out. It is for containers that hold devices, whose access systemd can revoke when it
    /// applies their unit again.
    ///
    /// Where the kernel refuses to empty a cpuset, the state returned has every possible CPU or node in it.
    pub fn write(
        &mut self,
        tree: &Tree,
        id: &CgroupId,
        setting: &Setting,
        direct: bool,
    ) -> Result<CgroupState, WriteError> {
        let cgroup = tree.locate(id)?.ok_or(WriteError::Gone)?;
        if let Setting::MemoryMax(Some(limit)) = setting {
            check_usage(&cgroup.outer, *limit)?;
        }
        let key = (id.clone(), setting.file());
        self.owed.remove(&key);
        let is_owed = !direct && self.tell_systemd(&cgroup, setting) == Outcome::Unreachable;

        // The tighter of crun's two folders is in force. With the outer one first, the container never has more than
        // the new value, and an inner set is never left to reach outside its parent's.
        let mut state = apply(tree, &cgroup.outer, setting)?;
        if is_owed {
            self.owed.insert(key, setting.clone());
        }
        // A partition is one cgroup's alone, and covers what lies under it.
        if let Some(inner) = &cgroup.inner {
            let inner_state = match setting {
                Setting::ExclusiveCpus(_) | Setting::Partition(_) => read(tree, inner)?,
                _ => match apply(tree, inner, setting) {
                    // Without the controller, the inner folder is held by the outer one alone.
                    Err(WriteError::Unsupported(_)) => read(tree, inner)?,
                    result => result?,
                },
            };
            state.merge_inner(inner_state);
        }
        Ok(CgroupState { class: cgroup.class, ..state })
    }

    /// Whether systemd answered the last call. Never under the cgroupfs driver, which needs no bus.
    pub fn bus_connected(&self) -> bool {
        self.bus.as_ref().is_some_and(Bus::is_connected)
    }

    /// Why systemd cannot be reached, while that is so.
    pub fn bus_error(&self) -> Option<&str> {
        self.bus.as_ref()?.outage_cause()
    }

    /// Checks on the bus, and tells systemd of what was written while it was down. Call it every few seconds. Gives
    /// the number of settings still owed.
    pub fn catch_up(&mut self, tree: &Tree) -> usize {
        if self.bus.as_mut().is_none_or(|bus| bus.ping() == Outcome::Unreachable) {
            self.owed.retain(|(id, _), _| !matches!(tree.locate(id), Ok(None)));
            return self.owed.len();
        }
        let started = Instant::now();
        while let Some((key, setting)) = self.owed.pop_first() {
            // What the file no longer holds is out of date, after a resize perhaps, and must not be brought back.
            if let Ok(Some(cgroup)) = tree.locate(&key.0)
                && read(tree, &cgroup.outer).is_ok_and(|state| is_in_force(tree, &state, &setting))
                && self.tell_systemd(&cgroup, &setting) == Outcome::Unreachable
            {
                self.owed.insert(key, setting);
                break;
            }
            if started.elapsed() >= CATCH_UP_TIME {
                break;
            }
        }
        self.owed.len()
    }

    fn tell_systemd(&mut self, cgroup: &Located, setting: &Setting) -> Outcome {
        match (&mut self.bus, systemd::properties(setting)) {
            (Some(bus), Some(properties)) => bus.set(cgroup.outer.name(), &properties),
            _ => Outcome::Done,
        }
    }
}

fn read(tree: &Tree, folder: &Folder) -> Result<CgroupState, WriteError> {
    tree.reader().state(folder, Parent::Unknown)?.ok_or(WriteError::Gone)
}

/// Makes one folder hold a setting, writing its file unless it already does.
fn apply(tree: &Tree, folder: &Folder, setting: &Setting) -> Result<CgroupState, WriteError> {
    let before = read(tree, folder)?;
    if before.holds(setting) {
        return Ok(before);
    }
    if setting.file() == File::Partition && before.partition == Partition::Unsupported {
        return Err(WriteError::Unsupported(folder.path().join(&*File::ExclusiveCpus.name())));
    }
    // Usage may have grown while systemd was waited for.
    if let Setting::MemoryMax(Some(limit)) = setting {
        check_usage(folder, *limit)?;
    }
    let name = setting.file().name();
    let written = write_or_widen(tree, setting, |setting| folder.write(&name, &setting.to_string()))?;
    let after = read(tree, folder)?;
    match (&after.partition, setting) {
        _ if after.holds(&written) => Ok(after),
        (Partition::Invalid(reason), Setting::Partition(true)) => Err(WriteError::InvalidPartition(reason.clone())),
        _ => Err(WriteError::NotReadBack {
            path: folder.path().join(&*name),
            found: Box::new(after.get(setting.file())),
            wanted: Box::new(written),
        }),
    }
}

/// Gives what was written. Older kernels answer `ENOSPC` to emptying the cpuset of a cgroup that has processes; a
/// set of everything has the same effect, also after a hotplug.
fn write_or_widen(
    tree: &Tree,
    setting: &Setting,
    mut write: impl FnMut(&Setting) -> Result<(), WriteError>,
) -> Result<Setting, WriteError> {
    match write(setting) {
        Err(error) if error.is_refusal(Errno::ENOSPC) => {
            let everything = everything_for(tree, setting)?.ok_or(error)?;
            write(&everything).map(|()| everything)
        }
        result => result.map(|()| setting.clone()),
    }
}

fn is_in_force(tree: &Tree, state: &CgroupState, setting: &Setting) -> bool {
    state.holds(setting) || matches!(everything_for(tree, setting), Ok(Some(everything)) if state.holds(&everything))
}

/// Every possible CPU or node, if the setting is an empty set of them.
fn everything_for(tree: &Tree, setting: &Setting) -> Result<Option<Setting>, Error> {
    fn possible<T: std::str::FromStr>(tree: &Tree, kind: &str) -> Result<Option<T>, Error> {
        let folder = Folder::open(tree.options().sys.join("devices/system").join(kind))?;
        folder.map_or(Ok(None), |folder| folder.read("possible", &mut Buffer::default(), parse::value))
    }
    Ok(match setting {
        Setting::Cpus(cpus) if cpus.is_empty() => possible(tree, "cpu")?.map(Setting::Cpus),
        Setting::Mems(nodes) if nodes.is_empty() => possible(tree, "node")?.map(Setting::Mems),
        _ => None,
    })
}

/// The kernel meets a limit below usage by killing processes.
fn check_usage(folder: &Folder, limit: u64) -> Result<(), WriteError> {
    match folder.read("memory.current", &mut Buffer::default(), parse::value::<u64>)? {
        // Usage is in whole pages, so a limit that covers it still does when the kernel has rounded it down.
        Some(usage) if limit < usage => Err(WriteError::BelowUsage { limit, usage }),
        Some(_) => Ok(()),
        None if folder.is_gone() => Err(WriteError::Gone),
        None => Err(WriteError::Unsupported(folder.path().join("memory.current"))),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Options;

    /// No ordinary file refuses an empty line and takes a longer one, so the kernel's part is played by a closure.
    #[test]
    fn a_set_that_cannot_be_emptied_gets_everything_possible() {
        let host = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("cgroup.controllers", ""),
            ("kubepods/cgroup.events", ""),
            ("devices/system/cpu/possible", "0-63\n"),
            ("devices/system/node/possible", "0-1\n"),
        ] {
            let path = host.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let options = Options { sys: host.path().into(), system_bus: host.path().join("bus"), ..Options::default() };
        let tree = Tree::open(host.path(), options).unwrap();
        let no_space = || WriteError::Refused { path: "file".into(), text: String::new(), cause: Errno::ENOSPC.into() };
        let old_kernel = |setting: &Setting| if setting.to_string().is_empty() { Err(no_space()) } else { Ok(()) };

        let written = |setting| write_or_widen(&tree, &setting, old_kernel).unwrap().to_string();
        assert_eq!(written(Setting::Cpus(Default::default())), "0-63");
        assert_eq!(written(Setting::Mems(Default::default())), "0-1");
        assert_eq!(written(Setting::Cpus("2".parse().unwrap())), "2");
        let pinned = write_or_widen(&tree, &Setting::Cpus("2".parse().unwrap()), |_| Err(no_space()));
        assert!(pinned.unwrap_err().is_refusal(Errno::ENOSPC));
    }
}
