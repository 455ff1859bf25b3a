//! The files that systemd writes whenever it applies a unit, whichever property was set.
//!
//! It writes them from the unit's properties. So it resets each value that went straight into a file, such as the
//! `memory.oom.group` that runc sets for the kubelet.

use crate::{
    CgroupId, Error, Tree, WriteError,
    folder::{Buffer, Folder},
};

/// The first line of each holds its whole setting, or for `io` the default one.
const NAMES: [&str; 15] = [
    "memory.oom.group",
    "memory.max",
    "memory.high",
    "memory.low",
    "memory.min",
    "memory.swap.max",
    "memory.zswap.max",
    "memory.zswap.writeback",
    "cpu.idle",
    "cpu.weight",
    "cpu.max",
    "cpuset.cpus",
    "cpuset.mems",
    "pids.max",
    "io.weight",
];

/// What those files of one unit held at one moment.
pub struct UnitFiles {
    folder: Folder,
    texts: Vec<(&'static str, String)>,
}

impl Tree {
    /// The name of the cgroup's unit, under the systemd driver. `None` if it is gone.
    pub fn unit(&self, id: &CgroupId) -> Result<Option<String>, Error> {
        Ok(self.locate(id)?.map(|cgroup| cgroup.outer.name().to_owned()))
    }

    /// `None` if the cgroup is gone.
    pub fn unit_files(&self, id: &CgroupId) -> Result<Option<UnitFiles>, Error> {
        let Some(cgroup) = self.locate(id)? else { return Ok(None) };
        Ok(Some(UnitFiles { texts: read(&cgroup.outer)?, folder: cgroup.outer }))
    }
}

impl UnitFiles {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.texts.iter().find(|(file, _)| *file == name).map(|(_, text)| text.as_str())
    }

    /// The files that hold something else by now. An empty cpuset is left out: no reset can have filled it.
    pub fn changed(&self) -> Result<Vec<&'static str>, Error> {
        let differs = |(name, text): &(&str, String)| self.text(name).is_some_and(|was| was != text && !was.is_empty());
        Ok(read(&self.folder)?.into_iter().filter(differs).map(|(name, _)| name).collect())
    }

    pub fn restore(&self, name: &str) -> Result<(), WriteError> {
        let Some(text) = self.text(name) else { return Ok(()) };
        if let ("memory.max", Ok(limit)) = (name, text.parse()) {
            self.folder.check_usage(limit)?;
        }
        self.folder.write(name, text)
    }
}

fn read(folder: &Folder) -> Result<Vec<(&'static str, String)>, Error> {
    let (mut buffer, mut texts) = (Buffer::default(), Vec::new());
    for name in NAMES {
        let first_line = |text: &str| Some(text.lines().next().unwrap_or_default().to_owned());
        texts.extend(folder.read(name, &mut buffer, first_line)?.map(|text| (name, text)));
    }
    Ok(texts)
}
