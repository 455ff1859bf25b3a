//! The fewest pods whose leaving would get a waiting or short pod its CPUs.

use std::cmp::Reverse;

use numapod_planner::{Allocator, Claim, Page, State};
use numapod_topology::NumaNode;

use crate::node::Node;

/// How many more sets are tried, smallest first, to beat the greedy answer.
const MAX_TRIALS: usize = 3000;

impl Node {
    /// By UID. `None` if the pod is owed nothing, or nobody's leaving would do.
    pub fn fewest_to_move(&self, uid: &str) -> Option<Vec<String>> {
        let allocator = self.allocator();
        allocator.claim(uid).filter(|claim| claim.state != State::Placed)?;
        // Another pod that is owed CPUs may be in the way too, by taking the room first.
        let others = Vec::from_iter(allocator.claims().filter(|&(other, _)| other != uid));
        let is_enough = |leaving: &[&str]| is_placed_without(allocator.clone(), uid, leaving);

        let regions = allocator.machine().nodes().iter().map(Some).chain([None]);
        let orders =
            regions.flat_map(|region| [false, true].map(|by_memory| largest_first(&others, region, by_memory)));
        let mut best = orders.filter_map(|order| shortest_start(&order, is_enough)).min_by_key(Vec::len)?;

        let (all, mut trials) = (Vec::from_iter(others.iter().map(|&(uid, _)| uid)), MAX_TRIALS);
        if let Some(fewer) = (1..best.len()).find_map(|size| any_set(&all, size, Vec::new(), &mut trials, &is_enough)) {
            best = fewer;
        }
        Some(best.into_iter().map(Into::into).collect())
    }
}

fn is_placed_without(mut allocator: Allocator, uid: &str, leaving: &[&str]) -> bool {
    for other in leaving {
        allocator.expect_memory_of(other);
        allocator.release(other);
    }
    allocator.retry();
    allocator.claim(uid).is_some_and(|claim| claim.state == State::Placed)
}

/// By what each holds of one NUMA node, or of the machine.
fn largest_first<'a>(claims: &[(&'a str, &Claim)], region: Option<&NumaNode>, by_memory: bool) -> Vec<&'a str> {
    let size = |claim: &Claim| {
        let cpus = region.map_or(claim.held().len(), |node| claim.held().intersection_len(&node.cpus)) as u64;
        let charges = claim.placement.iter().flat_map(|placement| &placement.memory);
        let charges = charges.filter(|charge| region.is_none_or(|node| node.id == charge.node));
        let bytes = charges.map(|it| (it.page != Page::Ordinary, it.bytes)).max().unwrap_or_default();
        if by_memory { (bytes, cpus) } else { ((false, cpus), bytes.1) }
    };
    let mut claims = claims.to_vec();
    claims.sort_by_cached_key(|(_, claim)| Reverse(size(claim)));
    claims.into_iter().map(|(uid, _)| uid).collect()
}

/// The first few of `order` that are enough, less those that turn out not to be needed.
fn shortest_start<'a>(order: &[&'a str], is_enough: impl Fn(&[&str]) -> bool) -> Option<Vec<&'a str>> {
    let lengths = Vec::from_iter(0..=order.len());
    let mut set = order.get(..lengths.partition_point(|&length| !is_enough(&order[..length])))?.to_vec();
    for index in (0..set.len()).rev() {
        let spared = set.remove(index);
        if !is_enough(&set) {
            set.insert(index, spared);
        }
    }
    Some(set)
}

fn any_set<'a>(
    rest: &[&'a str],
    lacking: usize,
    chosen: Vec<&'a str>,
    trials: &mut usize,
    is_enough: &impl Fn(&[&str]) -> bool,
) -> Option<Vec<&'a str>> {
    *trials = trials.checked_sub(1)?;
    if lacking == 0 {
        return is_enough(&chosen).then_some(chosen);
    }
    (0..rest.len())
        .find_map(|at| any_set(&rest[at + 1..], lacking - 1, [&chosen[..], &[rest[at]]].concat(), trials, is_enough))
}
