//! Counts the interrupts of each exclusive container.
//!
//! The kernel's counters are read at each scrape and whenever CPUs change hands, so that each interrupt goes to the
//! container that had its CPU then.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use numapod_cgroupv2::CgroupId;
use numapod_node::{PodReport, Snapshot};
use numapod_noise::{InterruptCounts, InterruptTotals};
use numapod_podspec::Role;
use numapod_topology::CpuSet;
use tokio::sync::watch;

/// A pod's running exclusive containers, with their names and CPUs. Under mode audit, a plan gives nobody any.
pub(crate) fn exclusive_containers<'a>(
    snapshot: &Snapshot,
    pod: &'a PodReport,
) -> impl Iterator<Item = (&'a str, &'a CgroupId, &'a CpuSet)> + use<'a> {
    let is_real = pod.applied || snapshot.allocation.as_ref().is_some_and(|allocation| allocation.is_in_force);
    let exclusive = pod.view.containers.iter().filter(move |container| is_real && container.role == Role::Exclusive);
    exclusive.filter_map(|container| {
        let (name, cgroup) = pod.containers.iter().find(|(name, _)| *name == container.name)?;
        Some((name.as_str(), cgroup, &container.cpus))
    })
}

fn holders(snapshot: &Snapshot) -> BTreeMap<CgroupId, CpuSet> {
    let containers = snapshot.pods.iter().flat_map(|pod| exclusive_containers(snapshot, pod));
    containers.map(|(_, cgroup, cpus)| (cgroup.clone(), cpus.clone())).collect()
}

#[derive(Clone)]
pub(crate) struct Interrupts {
    sys: PathBuf,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    totals: Arc<Mutex<InterruptTotals<CgroupId>>>,
}

impl Interrupts {
    pub(crate) fn new(sys: PathBuf, snapshots: watch::Receiver<Arc<Snapshot>>) -> Self {
        Self { sys, snapshots, totals: Arc::default() }
    }

    /// The totals by container; none if the kernel's counters cannot be read. It blocks.
    pub(crate) fn read(&self) -> BTreeMap<CgroupId, u64> {
        let mut totals = self.totals.lock().unwrap_or_else(PoisonError::into_inner);
        // Taken under the lock, so that an older snapshot never follows a newer one.
        let snapshot = self.snapshots.borrow().clone();
        let holders = holders(&snapshot);
        let counts = if holders.is_empty() { Ok(InterruptCounts::default()) } else { InterruptCounts::read(&self.sys) };
        let Ok(counts) = counts else { return BTreeMap::new() };
        let containers = Vec::from_iter(holders.keys().cloned());
        totals.advance(counts, holders);
        containers.into_iter().filter_map(|cgroup| totals.get(&cgroup).map(|total| (cgroup, total))).collect()
    }

    /// Ends with the snapshots.
    pub(crate) async fn follow(mut self) {
        let mut last = BTreeMap::new();
        while self.snapshots.changed().await.is_ok() {
            let now = holders(&self.snapshots.borrow());
            if now != last {
                let interrupts = self.clone();
                let _totals = tokio::task::spawn_blocking(move || interrupts.read()).await;
                last = now;
            }
        }
    }
}
