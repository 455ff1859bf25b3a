//! The agent's process, and the ways to ask it.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use procfs::net::TcpState;
use procfs::process::{FDTarget, Process, Status};

use super::setup::PATIENCE;
use crate::lab::Metrics;

/// How much of the log a failed test shows.
const LOG_LINES: usize = 60;

/// Dropping it kills the process.
pub struct Agent {
    pub(super) child: Child,
    pub(super) log: PathBuf,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().expect("numapod runs");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Agent {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub(super) fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Stops every thread, until [`Self::resume`].
    pub fn pause(&self) {
        kill(self.pid(), Signal::SIGSTOP).expect("the agent is there to pause");
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.pid()), flags).expect("the agent pauses");
    }

    pub fn resume(&self) {
        kill(self.pid(), Signal::SIGCONT).expect("the agent is there to resume");
    }

    /// A figure of the process's status, such as `|status| status.vmrss`.
    pub fn memory_kib(&self, figure: fn(&Status) -> Option<u64>) -> Result<u32> {
        Ok(figure(&self.process()?.status()?).context("the agent has no memory, so it has ended")?.try_into()?)
    }

    fn process(&self) -> Result<Process> {
        Ok(Process::new(self.pid().as_raw())?)
    }

    /// The kernel chooses it, so that agents can run side by side.
    fn port(&self) -> Result<u16> {
        let process = self.process()?;
        let open: Vec<FDTarget> = process.fd()?.flatten().map(|file| file.target).collect();
        let mut listening = process.tcp()?.into_iter().filter(|socket| socket.state == TcpState::Listen);
        let own = listening
            .find(|socket| open.iter().any(|file| matches!(file, FDTarget::Socket(inode) if *inode == socket.inode)));
        Ok(own.context("the agent does not listen")?.local_address.port())
    }

    /// The body of a page, whatever its status.
    pub fn get(&self, path: &str) -> Result<String> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()?))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: agent\r\n\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        Ok(answer.split_once("\r\n\r\n").context("no HTTP answer")?.1.to_owned())
    }

    pub fn metrics(&self) -> Result<Metrics> {
        self.get("/metrics").map(Metrics)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _has_ended = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(LOG_LINES);
            log.lines().skip(skipped).for_each(|line| eprintln!("agent: {line:.400}"));
        }
    }
}
