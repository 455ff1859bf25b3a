//! Reads a folder's files into a [`CgroupState`].
//!
//! A scan's cost is the number of files it opens. So where the parent's state is known, a file whose content
//! follows from it by the kernel's rules is not opened.

use std::borrow::Cow;

use crate::{
    CgroupState, Error, File, Hugetlb, Partition,
    folder::{Buffer, Folder},
    parse, values,
};

/// The hugetlb limits of a machine, each with the name of its file.
pub(crate) type HugetlbFiles = Vec<(Hugetlb, Cow<'static, str>)>;

/// The hugetlb limit files that this folder has, by page size.
pub(crate) fn hugetlb_files(folder: &Folder) -> Result<HugetlbFiles, Error> {
    let mut files = HugetlbFiles::new();
    for name in folder.files()? {
        if let Some(File::HugetlbMax(hugetlb)) = File::from_name(&name) {
            files.push((hugetlb, name.into()));
        }
    }
    files.sort();
    Ok(files)
}

/// What is known of the cgroup above the one being read.
#[derive(Clone, Copy)]
pub(crate) enum Parent<'a> {
    /// Every file is read.
    Unknown,
    OfPod(&'a CgroupState),
    OfContainer(&'a CgroupState),
}

pub(crate) struct Reader<'a> {
    hugetlb: &'a HugetlbFiles,
    buffer: Buffer,
    missed_a_file: bool,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(hugetlb: &'a HugetlbFiles) -> Self {
        Self { hugetlb, buffer: Buffer::default(), missed_a_file: false }
    }

    /// The state of this folder alone, with no `class`. `None` if it was removed meanwhile.
    pub(crate) fn state(&mut self, folder: &Folder, parent: Parent<'_>) -> Result<Option<CgroupState>, Error> {
        self.missed_a_file = false;
        let mut state = CgroupState::default();
        self.read_cpuset(folder, parent, &mut state)?;
        self.read_limits(folder, &mut state)?;
        state.oom_group = self.file(folder, &File::OomGroup.name(), parse::flag)?.unwrap_or_default();
        state.swap_max = folder.read(&File::SwapMax.name(), &mut self.buffer, parse::limit)?;
        state.record = folder.record(&mut self.buffer);
        state.populated = self.file(folder, "cgroup.events", parse::populated)?.unwrap_or_default();
        Ok((!(self.missed_a_file && folder.is_gone())).then_some(state))
    }

    /// The state of a container's folder, merged with that of crun's sub-cgroup if it has one.
    pub(crate) fn merged_state(
        &mut self,
        outer: &Folder,
        inner: Option<&Folder>,
        parent: Parent<'_>,
    ) -> Result<Option<CgroupState>, Error> {
        let Some(mut state) = self.state(outer, parent)? else { return Ok(None) };
        if let Some(inner) = inner {
            let parent = if matches!(parent, Parent::Unknown) { parent } else { Parent::OfContainer(&state) };
            match self.state(inner, parent)? {
                Some(inner) => state.merge_inner(inner),
                // The limits went with it, and the outer folder is about to follow.
                None => return Ok(None),
            }
        }
        Ok(Some(state))
    }

    fn read_cpuset(&mut self, folder: &Folder, parent: Parent<'_>, state: &mut CgroupState) -> Result<(), Error> {
        let cpus = self.file(folder, &File::Cpus.name(), parse::value)?;
        let mems = self.file(folder, &File::Mems.name(), parse::value)?;
        let has_controller = cpus.is_some();
        state.cpus = cpus.unwrap_or_default();
        state.mems = mems.unwrap_or_default();

        // A partition needs exclusive CPUs on every ancestor. A pod with a set of its own is looked at regardless,
        // since it may be left as an invalid partition when an ancestor loses them.
        let (parent, may_be_partition) = match parent {
            Parent::Unknown => (None, true),
            Parent::OfPod(parent) => (Some(parent), offers_partitions(parent) || !state.cpus.is_empty()),
            Parent::OfContainer(parent) => (Some(parent), offers_partitions(parent)),
        };
        let parent = parent.filter(|_| has_controller);
        match parent {
            Some(CgroupState { partition: Partition::Unsupported, .. }) => state.partition = Partition::Unsupported,
            Some(_) if !may_be_partition => {}
            _ => self.read_partition(folder, state)?,
        }

        // A cgroup that asks for nothing has exactly its parent's effective set.
        state.cpus_effective = match parent {
            Some(parent) if state.cpus.is_empty() && state.cpus_exclusive.is_empty() => parent.cpus_effective.clone(),
            _ => self.file(folder, "cpuset.cpus.effective", parse::value)?.unwrap_or_default(),
        };
        state.mems_effective = match parent {
            Some(parent) if state.mems.is_empty() => parent.mems_effective.clone(),
            _ => self.file(folder, "cpuset.mems.effective", parse::value)?.unwrap_or_default(),
        };
        Ok(())
    }

    fn read_partition(&mut self, folder: &Folder, state: &mut CgroupState) -> Result<(), Error> {
        match self.file(folder, &File::ExclusiveCpus.name(), parse::value)? {
            Some(cpus) => {
                state.cpus_exclusive = cpus;
                state.partition = self.file(folder, &File::Partition.name(), parse::partition)?.unwrap_or_default();
            }
            None => state.partition = Partition::Unsupported,
        }
        Ok(())
    }

    fn read_limits(&mut self, folder: &Folder, state: &mut CgroupState) -> Result<(), Error> {
        state.cpu_max = self.file(folder, &File::CpuMax.name(), parse::cpu_max)?.unwrap_or_default();
        state.cpu_weight = self.file(folder, &File::CpuWeight.name(), parse::value)?.unwrap_or(values::DEFAULT_WEIGHT);
        state.memory_max = self.file(folder, &File::MemoryMax.name(), parse::limit)?.flatten();
        state.hugetlb_max.reserve_exact(self.hugetlb.len());
        for (hugetlb, name) in self.hugetlb {
            if let Some(limit) = self.file(folder, name, parse::limit)? {
                // Some kernels show a limit that was never set as a huge number, not as `max`.
                let limit = limit.and_then(|bytes| values::finite_limit(bytes, hugetlb.page_bytes));
                state.hugetlb_max.push((*hugetlb, limit));
            }
        }
        Ok(())
    }

    fn file<T>(&mut self, folder: &Folder, name: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>, Error> {
        let value = folder.read(name, &mut self.buffer, parse)?;
        self.missed_a_file |= value.is_none();
        Ok(value)
    }
}

fn offers_partitions(parent: &CgroupState) -> bool {
    !parent.cpus_exclusive.is_empty() || parent.partition.is_asked_for()
}
