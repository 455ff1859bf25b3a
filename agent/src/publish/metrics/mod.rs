//! The Prometheus page, computed from the current snapshot at each scrape. `docs/metrics.md` is its reference.

mod activity;
mod capacity;
mod findings;
mod noise;
mod page;
mod pods;
#[cfg(test)]
mod tests;
mod usage;

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use numapod_node::Snapshot;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;

use super::trust::Trust;
use crate::handle::Handle;
use crate::health::SourceStatus;
use noise::Noise;
use page::Page;
use usage::Usage;

pub(super) use prometheus_text::CONTENT_TYPE;

/// Blocks while it reads the cgroups.
pub(super) fn scrape(handle: &Handle) -> Result<String, fmt::Error> {
    let (snapshot, sources, is_alive) = (handle.snapshot(), handle.health.sources(), handle.is_alive());
    // A clone, so that the channel is not locked during the reads.
    let tree = handle.cgroups.borrow().clone();
    let read = |tree| {
        let usage = Usage::read(&tree, Trust::new(&snapshot, &sources, is_alive).measured_pods);
        (usage, Noise::read(&tree, &snapshot, handle.interrupts.read()))
    };
    let (usage, noise) = tree.map(read).unwrap_or_default();
    Scrape { snapshot, sources, is_alive, usage, noise, now: Timestamp::now() }.into_text()
}

/// All that one page is made from.
#[derive(Debug)]
struct Scrape {
    snapshot: Arc<Snapshot>,
    sources: Vec<SourceStatus>,
    is_alive: bool,
    usage: Usage,
    noise: Noise,
    now: Timestamp,
}

impl Scrape {
    fn into_text(self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("numapod");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (page, trust) = (&mut Page(encoder), Trust::new(&self.snapshot, &self.sources, self.is_alive));
        capacity::sums(page, trust.capacity)?;
        capacity::numa(page, trust.allocation)?;
        capacity::room(page, trust.allocation)?;
        pods::write(page, &self.snapshot.pods, &trust, self.now)?;
        findings::write(page, &self.snapshot, &trust)?;
        activity::counters(page, &self.snapshot.counters)?;
        activity::agent(page, &self.snapshot, &self.sources)?;
        // Without the allocation it is not known who has which CPUs.
        self.noise.write(page, trust.allocation.map_or(&[], |_| trust.measured_pods))?;
        self.usage.write(page, trust.measured_pods)
    }
}
