//! One open cgroup folder, and the only system calls that read and write its files.
//!
//! Files are opened relative to the folder, so that the kernel walks one path component, and are never created.

use std::{
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use nix::{
    dir::{Dir, Type},
    errno::Errno,
    fcntl::{OFlag, open, openat},
    sys::stat::Mode,
    unistd,
};
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};

use crate::{
    Error, WriteError, parse,
    record::{ATTRIBUTE, Record},
};

/// Not `O_PATH`, through which no extended attribute can be read.
const FOLDER: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);
/// The longest file, `memory.numa_stat`, has some 500 bytes for each NUMA node.
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_ATTRIBUTE_BYTES: usize = 1 << 16;

/// Room for a file's text, reused from one read to the next.
pub(crate) struct Buffer(Vec<u8>);

impl Default for Buffer {
    fn default() -> Self {
        Self(vec![0; 4096])
    }
}

pub(crate) struct Folder {
    fd: OwnedFd,
    path: PathBuf,
}

impl Folder {
    /// `None` if there is no such folder.
    pub(crate) fn open(path: PathBuf) -> Result<Option<Self>, Error> {
        Self::opened(open(&path, FOLDER, Mode::empty()), path)
    }

    pub(crate) fn child(&self, name: &str) -> Result<Option<Self>, Error> {
        Self::opened(openat(&self.fd, name, FOLDER, Mode::empty()), self.path.join(name))
    }

    fn opened(fd: nix::Result<OwnedFd>, path: PathBuf) -> Result<Option<Self>, Error> {
        match fd {
            Ok(fd) => Ok(Some(Self { fd, path })),
            Err(errno) if is_absent(errno) => Ok(None),
            Err(errno) => Err(Error::io("open", path, errno)),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Tells a removed cgroup from one that lacks a controller: files are missing in both.
    pub(crate) fn is_gone(&self) -> bool {
        !self.path.exists()
    }

    /// The names of the folders in this one, in no order.
    pub(crate) fn folders(&self) -> Result<Vec<String>, Error> {
        self.entries(Type::Directory)
    }

    pub(crate) fn files(&self) -> Result<Vec<String>, Error> {
        self.entries(Type::File)
    }

    fn entries(&self, wanted: Type) -> Result<Vec<String>, Error> {
        let list = || -> nix::Result<Vec<String>> {
            let mut names = Vec::new();
            for entry in Dir::openat(&self.fd, c".", FOLDER, Mode::empty())? {
                let entry = entry?;
                if entry.file_type() == Some(wanted)
                    && let Ok(name) = entry.file_name().to_str()
                    && !matches!(name, "." | "..")
                {
                    names.push(name.to_owned());
                }
            }
            Ok(names)
        };
        match list() {
            Err(errno) if is_absent(errno) => Ok(Vec::new()),
            result => result.map_err(|errno| Error::io("list", &self.path, errno)),
        }
    }

    /// Parses a file's text, less surrounding white space. `None` if there is no such file.
    pub(crate) fn read<T>(
        &self,
        name: &str,
        buffer: &mut Buffer,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let bytes = match self.read_bytes(name, &mut buffer.0) {
            Ok(bytes) => bytes.trim_ascii(),
            // Pressure files refuse to be read on kernels booted without pressure accounting.
            Err(errno) if is_absent(errno) || errno == Errno::EOPNOTSUPP => return Ok(None),
            Err(errno) => return Err(Error::io("read", self.path.join(name), errno)),
        };
        str::from_utf8(bytes).ok().and_then(parse).map(Some).ok_or_else(|| Error::Malformed {
            path: self.path.join(name),
            text: String::from_utf8_lossy(bytes).chars().take(80).collect(),
        })
    }

    fn read_bytes<'a>(&self, name: &str, buffer: &'a mut Vec<u8>) -> nix::Result<&'a [u8]> {
        let file = openat(&self.fd, name, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        let mut len = 0;
        loop {
            len += unistd::read(&file, &mut buffer[len..])?;
            // The kernel renders these files whole, so a short read is the end, with no second call to confirm it.
            if len < buffer.len() {
                return Ok(&buffer[..len]);
            }
            if len >= MAX_FILE_BYTES {
                return Err(Errno::EFBIG);
            }
            buffer.resize(len * 2, 0);
        }
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> Result<(), WriteError> {
        // The newline is what makes an empty text a write at all.
        let line = format!("{text}\n");
        let written = openat(&self.fd, name, OFlag::O_WRONLY | OFlag::O_TRUNC | OFlag::O_CLOEXEC, Mode::empty())
            .and_then(|file| unistd::write(&file, line.as_bytes()));
        match written {
            Ok(_) => Ok(()),
            Err(_) if self.is_gone() => Err(WriteError::Gone),
            Err(errno) if is_absent(errno) => Err(WriteError::Unsupported(self.path.join(name))),
            Err(errno) => {
                Err(WriteError::Refused { path: self.path.join(name), text: text.to_owned(), cause: errno.into() })
            }
        }
    }

    /// The kernel meets a `memory.max` below usage by killing processes.
    pub(crate) fn check_usage(&self, limit: u64) -> Result<(), WriteError> {
        match self.read("memory.current", &mut Buffer::default(), parse::value::<u64>)? {
            // Usage is in whole pages, so a limit that covers it still does when the kernel has rounded it down.
            Some(usage) if limit < usage => Err(WriteError::BelowUsage { limit, usage }),
            Some(_) => Ok(()),
            None if self.is_gone() => Err(WriteError::Gone),
            None => Err(WriteError::Unsupported(self.path.join("memory.current"))),
        }
    }

    /// `None` also for one that cannot be read or understood.
    pub(crate) fn record(&self, Buffer(buffer): &mut Buffer) -> Option<Box<Record>> {
        let mut read = fgetxattr(&self.fd, ATTRIBUTE, &mut buffer[..]);
        if read == Err(rustix::io::Errno::RANGE) {
            buffer.resize(buffer.len().max(MAX_ATTRIBUTE_BYTES), 0);
            read = fgetxattr(&self.fd, ATTRIBUTE, &mut buffer[..]);
        }
        Record::parse(buffer.get(..read.ok()?)?).map(Box::new)
    }

    /// Where there are no such attributes, as before Linux 5.7, it succeeds: the agent then keeps records in memory.
    pub(crate) fn set_record(&self, record: Option<&Record>) -> Result<(), WriteError> {
        let text = record.map(Record::to_json).unwrap_or_default();
        let written = match record {
            Some(_) => fsetxattr(&self.fd, ATTRIBUTE, text.as_bytes(), XattrFlags::empty()),
            None => fremovexattr(&self.fd, ATTRIBUTE),
        };
        match written {
            Ok(()) | Err(rustix::io::Errno::NODATA | rustix::io::Errno::OPNOTSUPP) => Ok(()),
            Err(_) if self.is_gone() => Err(WriteError::Gone),
            Err(errno) => Err(WriteError::Refused { path: self.path.join(ATTRIBUTE), text, cause: errno.into() }),
        }
    }
}

/// `ENODEV` comes from a file that was removed while open.
pub(crate) fn is_absent(errno: Errno) -> bool {
    matches!(errno, Errno::ENOENT | Errno::ENODEV | Errno::ENOTDIR)
}
