//! The least that an audit or a scrape can cost: opening and reading the same files, and nothing else.

use std::fs::{self, File, FileTimes};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use nix::time::ClockId;

fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?);
        } else {
            files.push(entry.path());
        }
    }
    Ok(files)
}

/// The files under `folder` that are read while `ask` runs, going by their access times.
pub(crate) fn files_read(folder: &Path, ask: impl FnOnce() -> Result<()>) -> Result<Vec<PathBuf>> {
    let mut files = files_under(folder)?;
    for path in &files {
        File::open(path)?.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH))?;
    }
    ask()?;
    files.retain(|path| fs::metadata(path).and_then(|it| it.accessed()).is_ok_and(|at| at > SystemTime::UNIX_EPOCH));
    ensure!(!files.is_empty(), "{} keeps no access times", folder.display());
    Ok(files)
}

/// The CPU time for one open and one read of each file.
pub(crate) fn cost(files: &[PathBuf]) -> Result<Duration> {
    let now = || anyhow::Ok(Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?));
    let (before, mut buffer) = (now()?, [0; 4096]);
    for path in files {
        std::hint::black_box(File::open(path)?.read(&mut buffer)?);
    }
    Ok(now()? - before)
}
