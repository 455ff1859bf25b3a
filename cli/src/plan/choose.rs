//! The node that numapod's scheduler would give a pod.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use numapod_fleet::{Arrival, points, score};
use numapod_manifest::Spec;
use numapod_podspec::Requests;

use super::site::Site;
use crate::output::counted;

/// A refusal gives no more reasons than this, the commonest first.
const MAX_REASONS: usize = 3;

/// Of equally good nodes the first, where the scheduler takes any.
pub(super) fn choose(sites: &[Site], spec: &Spec, now: Timestamp) -> Option<usize> {
    let (mut arrival, requests) = (Arrival::new(&spec.facts), Requests::of(&spec.facts));
    let of_site = |(index, site): (usize, &Site)| {
        if site.room.refusal(&requests).is_some() || site.refusal(&spec.pod).is_some() {
            return None;
        }
        let verdict = arrival.judge(site.published(), now);
        let requested = site.allocatable.saturating_sub(site.room.left()).saturating_add(requests.resources);
        let points = points(if arrival.wants_cpus() { score(verdict) } else { 0 }, site.allocatable, requested);
        (verdict.is_ok() || !arrival.is_required()).then_some((points, Reverse(index)))
    };
    sites.iter().enumerate().filter_map(of_site).max().map(|(_, Reverse(index))| index)
}

/// For a pod that [`choose`] found no node for.
pub(super) fn why_none(sites: &[Site], spec: &Spec, now: Timestamp) -> String {
    let (mut arrival, mut nodes_by_reason) = (Arrival::new(&spec.facts), BTreeMap::<String, Vec<&str>>::new());
    let requests = Requests::of(&spec.facts);
    for site in sites {
        let reason = site.refusal(&spec.pod).or_else(|| Some(site.room.refusal(&requests)?.to_string()));
        let reason = reason.or_else(|| arrival.why_refused(site.published(), now)).unwrap_or_default();
        nodes_by_reason.entry(reason).or_default().push(&site.name);
    }
    let mut reasons = Vec::from_iter(nodes_by_reason);
    reasons.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
    let others: usize = reasons.iter().skip(MAX_REASONS).map(|(_, nodes)| nodes.len()).sum();
    let part = |(reason, nodes): &(String, Vec<&str>)| match nodes[..] {
        [node] => format!("{node}: {reason}."),
        _ => format!("{}: {reason}.", counted(nodes.len(), "node")),
    };
    let others = (others > 0).then(|| format!("{} more for other reasons.", counted(others, "node")));
    format!("no node takes it. {}", Vec::from_iter(reasons.iter().take(MAX_REASONS).map(part).chain(others)).join(" "))
}
