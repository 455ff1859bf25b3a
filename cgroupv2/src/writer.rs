//! Writes settings straight to their files. A write counts only once it reads back, and `memory.max` is never set
//! below what is in use.

use nix::errno::Errno;
use numapod_topology::CpuSet;

use crate::{
    CgroupId, CgroupState, Error, File, Partition, Record, Setting, Tree, WriteError,
    folder::{Buffer, Folder},
    parse,
    reader::Parent,
};

impl Tree {
    /// Applies one setting, and gives the whole cgroup as it reads afterwards.
    ///
    /// Where the kernel refuses to empty a cpuset, the state returned has every possible CPU or node in it.
    pub fn write(&self, id: &CgroupId, setting: &Setting) -> Result<CgroupState, WriteError> {
        let cgroup = self.locate(id)?.ok_or(WriteError::Gone)?;
        if setting.makes_partition() {
            hand_down_exclusive_cpus(self, &cgroup.outer)?;
        }
        // The tighter of crun's two folders is in force. With the outer one first, the container never has more than
        // the new value, and an inner set is never left to reach outside its parent's.
        let mut state = match (setting, &cgroup.inner) {
            (Setting::OomGroup(_), Some(_)) => read(self, &cgroup.outer)?,
            _ => apply(self, &cgroup.outer, setting)?,
        };
        if let Some(inner) = &cgroup.inner {
            state.merge_inner(match setting {
                // A partition is one cgroup's alone, and covers what lies under it.
                Setting::ExclusiveCpus(_) | Setting::Partition(_) | Setting::Record(_) => read(self, inner)?,
                _ => match apply(self, inner, setting) {
                    // Without the controller, the inner folder is held by the outer one alone.
                    Err(WriteError::Unsupported(_)) if setting.file() != File::OomGroup => read(self, inner)?,
                    result => result?,
                },
            });
        }
        Ok(CgroupState { class: cgroup.class, ..state })
    }

    /// Writes the record that must precede a change.
    pub fn write_record(&self, id: &CgroupId, record: &Record) -> Result<(), WriteError> {
        self.locate(id)?.ok_or(WriteError::Gone)?.outer.set_record(Some(record))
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
    if let Setting::Record(record) = setting {
        return folder.set_record(record.as_deref()).map(|()| CgroupState { record: record.clone(), ..before });
    }
    if setting.file() == File::Partition && before.partition == Partition::Unsupported {
        return Err(WriteError::Unsupported(folder.path().join(&*File::ExclusiveCpus.name())));
    }
    if let Setting::MemoryMax(Some(limit)) = setting {
        folder.check_usage(*limit)?;
    }
    let name = setting.file().name();
    let written = write_or_widen(tree, setting, |setting| folder.write(&name, &setting.to_string()))?;
    let after = read(tree, folder)?;
    match &after.partition {
        _ if after.holds(&written) => Ok(after),
        Partition::Invalid(reason) if setting.makes_partition() => Err(WriteError::InvalidPartition(reason.clone())),
        _ => Err(WriteError::NotReadBack {
            path: folder.path().join(&*name),
            found: Box::new(after.get(setting.file())),
            wanted: Box::new(written),
        }),
    }
}

/// Up to Linux 6.10 a cgroup hands down only the exclusive CPUs that its `cpuset.cpus` lists too, and so none if that is
/// empty. A set of everything confines nothing.
fn hand_down_exclusive_cpus(tree: &Tree, partition: &Folder) -> Result<(), WriteError> {
    let above = Vec::from_iter(partition.path().ancestors().skip(1).take_while(|path| path.starts_with(tree.root())));
    for path in above.into_iter().rev() {
        let folder = Folder::open(path.to_owned())?.ok_or(WriteError::Gone)?;
        let is_empty = |name| folder.read(name, &mut Buffer::default(), |text| Some(text.is_empty()));
        if is_empty("cpuset.cpus")? == Some(true)
            && is_empty("cpuset.cpus.exclusive")? == Some(false)
            && is_empty("cpuset.cpus.exclusive.effective")? == Some(true)
            && let Some(everything) = everything_for(tree, &Setting::Cpus(CpuSet::new()))?
        {
            folder.write("cpuset.cpus", &everything.to_string())?;
        }
    }
    Ok(())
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

/// Every possible CPU or node, if the setting is an empty set of them.
fn everything_for(tree: &Tree, setting: &Setting) -> Result<Option<Setting>, Error> {
    fn possible<T: std::str::FromStr>(tree: &Tree, kind: &str) -> Result<Option<T>, Error> {
        let folder = Folder::open(tree.sys().join("devices/system").join(kind))?;
        folder.map_or(Ok(None), |folder| folder.read("possible", &mut Buffer::default(), parse::value))
    }
    Ok(match setting {
        Setting::Cpus(cpus) if cpus.is_empty() => possible(tree, "cpu")?.map(Setting::Cpus),
        Setting::Mems(nodes) if nodes.is_empty() => possible(tree, "node")?.map(Setting::Mems),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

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
        let tree = Tree::open(host.path(), host.path()).unwrap();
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
