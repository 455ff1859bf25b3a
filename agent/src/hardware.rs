//! Notices CPUs that go offline or return, and hugepages that are set aside or given back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use numapod_topology::{CpuSet, Error, Machine, NodeId, read_hugepages, read_isolated, read_online};

pub(crate) struct Hardware {
    sys: PathBuf,
    seen: Changeable,
}

#[derive(PartialEq)]
struct Changeable {
    online: CpuSet,
    hugepages: BTreeMap<NodeId, BTreeMap<u64, u64>>,
}

impl Changeable {
    fn read(sys: &Path) -> Result<Self, Error> {
        Ok(Self { online: read_online(sys)?, hugepages: read_hugepages(sys)? })
    }
}

impl Hardware {
    pub(crate) fn detect(sys: PathBuf) -> Result<(Self, Arc<Machine>), Error> {
        // Read first, so that a change during the detection is seen by the next poll.
        let seen = Changeable::read(&sys)?;
        let machine = Machine::detect()?.with_isolated(read_isolated(&sys)?);
        let offline = machine.online() - &seen.online;
        Ok((Self { sys, seen }, Arc::new(machine.without(&offline))))
    }

    /// The machine, if it has changed.
    pub(crate) fn poll(&mut self) -> Option<Arc<Machine>> {
        Changeable::read(&self.sys).ok().filter(|now| *now != self.seen)?;
        let (hardware, machine) = Self::detect(self.sys.clone()).inspect_err(|error| tracing::warn!("{error}")).ok()?;
        tracing::info!(online = %hardware.seen.online, "the online CPUs or the hugepages changed");
        *self = hardware;
        Some(machine)
    }
}
