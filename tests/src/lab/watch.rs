//! Follows the effective CPUs of some cgroups on the node itself, to catch a state that is too brief for a `View`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use numapod_topology::CpuSet;

use super::{Cgroup, Lab, eventually};

const LOG: &str = "/run/lab-watch.log";

#[derive(Debug)]
pub struct Change {
    /// By the node's clock.
    pub at: Duration,
    pub path: String,
    /// Empty once the cgroup is gone.
    pub cpus: CpuSet,
}

/// Only one runs at a time.
pub struct Watch<'a> {
    lab: &'a Lab,
    lines_seen: usize,
}

impl<'a> Watch<'a> {
    pub fn start<'c>(lab: &'a Lab, cgroups: impl IntoIterator<Item = &'c Cgroup>) -> Result<Self> {
        let paths = Vec::from_iter(cgroups.into_iter().map(|cgroup| cgroup.path.as_str()));
        lab.write_file("/run/lab-watch.sh", include_bytes!("watch.sh"))?;
        lab.ssh(&format!(
            ": >{LOG}; systemd-run -q --collect --unit lab-watch -p StandardOutput=append:{LOG} -p StandardError=null \
             bash /run/lab-watch.sh {}",
            paths.join(" ")
        ))?;
        eventually("the watch has read each cgroup", || {
            ensure!(lab.ssh(&format!("cat {LOG}"))?.lines().count() >= paths.len(), "it has not");
            Ok(Self { lab, lines_seen: paths.len() })
        })
    }

    /// The changes since the last call, or since the start.
    pub fn changes(&mut self) -> Result<Vec<Change>> {
        let log = self.lab.ssh(&format!("cat {LOG}"))?;
        let parse = |line: &str| {
            let (at, rest) = line.split_once(' ').context("no time")?;
            let (path, cpus) = rest.split_once(' ').context("no cgroup")?;
            Ok(Change { at: Duration::from_micros(at.parse()?), path: path.into(), cpus: cpus.parse()? })
        };
        let changes: Vec<_> = log.lines().skip(self.lines_seen).map(parse).collect::<Result<_>>()?;
        self.lines_seen += changes.len();
        Ok(changes)
    }

    /// Gives the last changes. It fails if the watch had ended by itself, as its silence would prove nothing.
    pub fn stop(mut self) -> Result<Vec<Change>> {
        self.lab.ssh("systemctl is-active lab-watch; systemctl stop lab-watch")?;
        self.changes()
    }
}
