//! The order in which changes reach the allocator. The agent and `numapod plan` both go through here.
//!
//! The scheduler and the controller book one pod at a time on a copy of a node's claims. There is no order to choose
//! then, and only that node's agent may settle a resize or retry a waiting pod, so they call `request` alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::allocator::Allocator;
use crate::demand::{Demand, Rank};
use crate::placement::Claim;

/// An arrival, a resize or a departure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    /// `None` releases all that the pod holds, at once.
    pub demand: Option<Demand>,
    pub rank: Rank,
}

impl Allocator {
    /// Room goes to resizes, then to the pods that are owed CPUs, and last to arrivals; within each, by priority and
    /// then age. Of several changes to one key the last counts.
    ///
    /// `has_left` tells whether a pod is off its draining CPUs, which then go back to the node. Returns the keys that a
    /// retry moved, each once.
    pub fn apply(&mut self, changes: Vec<Change>, has_left: impl Fn(&str, &Claim) -> bool) -> Vec<String> {
        let latest: BTreeMap<_, _> = changes.into_iter().map(|it| (it.key, (it.demand, it.rank))).collect();
        let mut requests = Vec::new();
        for (key, (demand, rank)) in latest {
            match demand {
                Some(demand) => requests.push((key, demand, rank)),
                None => self.release(&key),
            }
        }
        requests.sort_by_key(|(_, _, rank)| (Reverse(rank.priority), rank.since));
        let (resizes, arrivals): (Vec<_>, Vec<_>) =
            requests.into_iter().partition(|(key, ..)| self.claim(key).is_some());

        for (key, demand, rank) in resizes {
            self.request(&key, demand, rank);
        }
        let moved = self.settle_and_retry(has_left);
        for (key, demand, rank) in arrivals {
            self.request(&key, demand, rank);
        }
        moved
    }

    /// A short pod that gets its new size may give CPUs up, and those may serve another. This ends, as only a pod that
    /// stops being owed can do so.
    fn settle_and_retry(&mut self, has_left: impl Fn(&str, &Claim) -> bool) -> Vec<String> {
        let (mut moved, mut listed) = (Vec::new(), BTreeSet::new());
        loop {
            let left = self.draining_claims().filter(|(key, claim)| has_left(key, claim));
            for key in Vec::from_iter(left.map(|(key, _)| key.to_owned())) {
                self.settle(&key);
            }
            let retried = self.retry();
            if retried.is_empty() {
                return moved;
            }
            moved.extend(retried.into_iter().filter(|key| listed.insert(key.clone())));
        }
    }
}
