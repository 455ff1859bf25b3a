//! The real `numapod scheduler`, with the test as its kube-scheduler.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::lab::eventually;

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _has_ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Dropping it kills the process.
pub struct Extender {
    process: Process,
    connection: BufReader<TcpStream>,
}

impl Extender {
    /// Waits until it has listed the cluster.
    pub fn start(binary: &Path, kubeconfig: &Path) -> Result<Self> {
        let (log, mut command) = (NamedTempFile::new()?, Command::new(binary));
        command.args(["scheduler", "--extender-address=127.0.0.1:0", "--metrics-address=127.0.0.1:0", "--kubeconfig"]);
        // As in the image.
        command.arg(kubeconfig).env("MALLOC_ARENA_MAX", "1").stdin(Stdio::null()).stderr(log.reopen()?);
        let process = Process(command.spawn()?);
        let stream = eventually("it listens", || {
            let log = std::fs::read_to_string(log.path())?;
            let first: Value = serde_json::from_str(log.lines().next().unwrap_or_default()).context(log.clone())?;
            Ok(TcpStream::connect(first["extender"].as_str().context("its first line has no address")?)?)
        })?;
        stream.set_nodelay(true)?;
        let mut this = Self { process, connection: BufReader::new(stream) };
        eventually("it has listed the cluster", || {
            let reply: Value = serde_json::from_slice(&this.call("filter", br#"{"Pod": {}, "NodeNames": []}"#)?)?;
            ensure!(reply["Error"].is_null(), "{reply}");
            Ok(())
        })?;
        Ok(this)
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// Gives the reply's body, which is the error if the status is not 200.
    pub fn call(&mut self, verb: &str, body: &[u8]) -> Result<Vec<u8>> {
        let head = format!("POST /{verb} HTTP/1.1\r\nHost: extender\r\nContent-Length: {}\r\n\r\n", body.len());
        self.connection.get_mut().write_all(&[head.as_bytes(), body].concat())?;
        let lines = (&mut self.connection).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).context("no reply")?;
        let mut reply = vec![0; length.parse()?];
        self.connection.read_exact(&mut reply)?;
        ensure!(head[0].contains(" 200 "), "{}: {}", head[0], String::from_utf8_lossy(&reply));
        Ok(reply)
    }
}
