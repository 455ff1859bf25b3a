//! Names the reads that the next decision needs.

use jiff::SignedDuration;

use super::state::Observed;
use crate::clock::Clock;
use crate::effect::Probe;

const FREE_MEMORY_AGE: SignedDuration = SignedDuration::from_secs(1);
/// With no pod here that needs the figures, the scheduler may still have one.
const PUBLISHED_FREE_MEMORY_AGE: SignedDuration = SignedDuration::from_secs(30);
const PAGES_AGE: SignedDuration = SignedDuration::from_secs(30);
/// For a pod that is not placed, while its programs start and take most of their memory.
const YOUNG_PAGES_AGE: SignedDuration = SignedDuration::from_secs(2);
/// No event tells when a partition outside `kubepods` gives its CPUs back.
const HOST_PARTITION_AGE: SignedDuration = SignedDuration::from_secs(2);

pub(crate) fn probes(observed: &mut Observed, clock: &Clock) -> Vec<Probe> {
    let mut probes = Vec::new();
    let mut needs_free_memory = false;
    for (uid, pod) in &mut observed.pods {
        if pod.cgroup.as_ref().is_some_and(|own| pod.missing_since > Some(own.last_read)) {
            probes.push(Probe::PodCgroups(uid.clone()));
        }
        let Some(demand) = pod.spec.as_ref().and_then(|spec| spec.intent.demand.as_ref()) else { continue };
        needs_free_memory |= demand.bind_memory || !demand.hugepages.is_empty();
        let is_young = pod.facts().is_some_and(|facts| facts.condition.is_none())
            && pod.cgroups().any(|cgroup| !clock.is_stale(Some(cgroup.first_seen), PAGES_AGE));
        if clock.is_stale(pod.pages_asked, if is_young { YOUNG_PAGES_AGE } else { PAGES_AGE }) && pod.has_started() {
            pod.pages_asked = Some(clock.now);
            probes.push(Probe::Pages(uid.clone()));
        }
    }
    let age = if needs_free_memory { FREE_MEMORY_AGE } else { PUBLISHED_FREE_MEMORY_AGE };
    if clock.is_stale(observed.free_memory_asked, age) {
        observed.free_memory_asked = Some(clock.now);
        probes.push(Probe::FreeMemory);
    }
    let root_read = observed.root().map(|root| root.last_read);
    if !observed.host_partitions().is_empty() && clock.is_stale(root_read, HOST_PARTITION_AGE) {
        probes.push(Probe::ParentCgroups);
    }
    probes
}
