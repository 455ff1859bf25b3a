//! Notices CPUs that go offline or return.

use std::path::PathBuf;
use std::sync::Arc;

use numapod_topology::{CpuSet, Error, Machine, read_isolated, read_online};

pub(crate) struct Hardware {
    sys: PathBuf,
    online: CpuSet,
}

impl Hardware {
    pub(crate) fn detect(sys: PathBuf) -> Result<(Self, Arc<Machine>), Error> {
        // Read first, so that a change during the detection is seen by the next poll.
        let online = read_online(&sys)?;
        let machine = Machine::detect()?.with_isolated(read_isolated(&sys)?);
        let offline = machine.online() - &online;
        Ok((Self { sys, online }, Arc::new(machine.without(&offline))))
    }

    /// The machine, if its online CPUs have changed.
    pub(crate) fn poll(&mut self) -> Option<Arc<Machine>> {
        read_online(&self.sys).ok().filter(|online| *online != self.online)?;
        let (hardware, machine) = Self::detect(self.sys.clone()).inspect_err(|error| tracing::warn!("{error}")).ok()?;
        tracing::info!(online = %hardware.online, "the online CPUs changed");
        *self = hardware;
        Some(machine)
    }
}
