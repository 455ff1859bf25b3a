//! Asks for a pod's DRA claims, and names the devices that its CPUs are not aligned with.

use jiff::SignedDuration;
use numapod_topology::NodeSet;

use crate::clock::Clock;
use crate::effect::{Effect, PodRef};
use crate::history::PodHistory;
use crate::observed::Pod;

pub(super) const NOT_ALIGNED: &str = " Not aligned: ";
const ASK_AGAIN: SignedDuration = SignedDuration::from_secs(30);
/// While a placement waits for the answer.
const ASK_AGAIN_SOON: SignedDuration = SignedDuration::from_secs(1);
const MOST_NAMED: usize = 4;

pub(super) fn ask_for_claims(
    (uid, pod): (&str, &Pod),
    is_awaited: bool,
    history: &mut PodHistory,
    clock: &Clock,
    effects: &mut Vec<Effect>,
) {
    let Some(facts) = pod.facts().filter(|_| !pod.is_ending()) else { return };
    let unread = facts.resource_claims.iter().filter(|claim| pod.devices.of(&claim.name).is_none_or(Result::is_err));
    let read = |claim: String| Effect::ReadClaim { pod: PodRef::of(facts), key: uid.into(), claim };
    let reads = Vec::from_iter(unread.map(|claim| read(claim.name.clone())));
    let wait = if is_awaited { ASK_AGAIN_SOON } else { ASK_AGAIN };
    if !reads.is_empty() && history.claims_asked.is_none_or(|asked| clock.passed(asked, wait)) {
        effects.extend(reads);
        history.claims_asked = Some(clock.now);
        clock.passed(clock.now, wait);
    }
}

/// A sentence for the pod's condition. Empty if every device is on one of `nodes`.
pub(super) fn not_aligned(pod: &Pod, nodes: &NodeSet) -> String {
    let mut parts = Vec::new();
    for claim in pod.facts().into_iter().flat_map(|facts| &facts.resource_claims) {
        match pod.devices.of(&claim.name) {
            Some(Ok(devices)) => parts.extend(devices.iter().filter_map(|device| match device.node {
                Some(node) if nodes.contains(node) => None,
                Some(node) => Some(format!("device {} is on NUMA node {node}", device.allocated.id)),
                None => Some(format!("the NUMA node of device {} is not known", device.allocated.id)),
            })),
            Some(Err(cause)) => parts.push(format!("resource claim {} cannot be read ({cause})", claim.name)),
            None => parts.push(format!("resource claim {} could not be read yet", claim.name)),
        }
    }
    let more = parts.len().saturating_sub(MOST_NAMED);
    parts.truncate(MOST_NAMED);
    parts.extend((more > 0).then(|| format!("and {more} more")));
    if parts.is_empty() { String::new() } else { format!("{NOT_ALIGNED}{}.", parts.join("; ")) }
}
