//! irqbalance's socket. It takes one command for each connection, in one write, and closes after any reply.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use numapod_topology::CpuSet;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::mask;

/// It answers between its scans, which take long on a large machine.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 1 << 20;
/// One that is killed leaves its socket behind.
const MAX_SOCKETS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Setup {
    pub socket: PathBuf,
    pub instance: String,
    pub banned_cpus: CpuSet,
    /// Those that the administrator has taken out of its hands.
    pub banned_interrupts: BTreeSet<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Irqbalance {
    Running(Setup),
    Absent,
    /// The folder is a mount whose source has been removed, as systemd does when it stops the service.
    FolderRemoved,
    /// It may be running. This has the cause.
    Unreachable(String),
}

pub(super) fn ask(folder: &Path) -> Irqbalance {
    find(folder).unwrap_or_else(|error| Irqbalance::Unreachable(error.to_string()))
}

fn find(folder: &Path) -> io::Result<Irqbalance> {
    match fs::metadata(folder) {
        // With no parent either, it is the mount that is missing.
        Err(error) if is_gone(&error) && folder.parent().is_some_and(Path::exists) => return Ok(Irqbalance::Absent),
        Ok(found) if found.nlink() == 0 => return Ok(Irqbalance::FolderRemoved),
        found => found?,
    };
    let mut sockets = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        let is_named =
            entry.file_name().to_str().is_some_and(|it| it.starts_with("irqbalance") && it.ends_with(".sock"));
        if let Some(found) = entry.metadata().ok().filter(|found| is_named && found.file_type().is_socket()) {
            sockets.push(((found.mtime(), found.mtime_nsec(), found.ino()), entry.path()));
        }
    }
    sockets.sort();
    for ((seconds, nanoseconds, inode), socket) in sockets.into_iter().rev().take(MAX_SOCKETS) {
        let reply = match call(&socket, "setup") {
            Err(error) if is_gone(&error) => continue,
            reply => reply?,
        };
        let (banned_cpus, banned_interrupts) =
            parse_setup(&reply).ok_or_else(|| io::Error::other("its answer has no mask of banned CPUs"))?;
        let instance = format!("{inode}@{seconds}.{nanoseconds:09}");
        return Ok(Irqbalance::Running(Setup { socket, instance, banned_cpus, banned_interrupts }));
    }
    Ok(Irqbalance::Absent)
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

/// As in `SLEEP 10 IRQ 24 LOAD 0 DIFF 0 CLASS 0 BANNED 0000000c`.
fn parse_setup(reply: &str) -> Option<(CpuSet, BTreeSet<u32>)> {
    let (interrupts, cpus) = reply.rsplit_once("BANNED ")?;
    let numbers = interrupts.split("IRQ ").skip(1).filter_map(|fields| fields.split(' ').next()?.parse().ok());
    Some((mask::parse(cpus)?, numbers.collect()))
}

/// Replaces the whole ban.
pub(super) fn ban(socket: &Path, cpus: &CpuSet) -> io::Result<()> {
    let list = if cpus.is_empty() { "NULL".into() } else { cpus.to_string() };
    // Version 1.8 copies the list with no NUL, and reads on until a space.
    call(socket, &format!("settings cpus {list} ")).map(drop)
}

fn call(path: &Path, command: &str) -> io::Result<String> {
    let mut socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // This bounds the connecting too, which waits while the backlog of one is full.
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect(&SockAddr::unix(path)?)?;
    socket.write_all(command.as_bytes())?;
    let (mut reply, mut buffer, started) = (Vec::new(), [0; 4096], Instant::now());
    while reply.len() < MAX_REPLY_BYTES && started.elapsed() < PATIENCE {
        match socket.read(&mut buffer) {
            Ok(0) => return Ok(String::from_utf8_lossy(&reply).into_owned()),
            Ok(len) => reply.extend(&buffer[..len]),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("it gives no whole answer"))
}
