//! The pods that are owed CPUs, in the order in which room is offered to them.
//!
//! Waiting pods that differ only in their ordinary memory stand in one line. Where one of them does not fit, none behind
//! it would unless it asks for less, so a retry costs little however many wait.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::demand::Demand;
use crate::placement::{Claim, State};

/// How many pods of a line are refused before a retry passes over the rest, whose reasons keep their older counts.
const REFUSALS: usize = 8;

/// Short pods come first; within each state, priority and then the longest wait.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    is_waiting: bool,
    priority: Reverse<i32>,
    since: u64,
    key: String,
}

#[derive(Clone, Debug, Default)]
struct Line {
    turns: BTreeSet<Turn>,
    /// The same, by the bytes that they ask for.
    by_memory: BTreeMap<u64, BTreeSet<Turn>>,
}

/// What a pass has learned of one line.
#[derive(Clone, Copy)]
struct Refusals {
    count: usize,
    /// No pod that asks for this much memory, or more, can fit.
    too_much_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    /// Those that every retry tries: each that holds CPUs is a case of its own, and an untried one has no reason yet.
    apart: BTreeSet<Turn>,
    /// By [`shape`].
    lines: BTreeMap<Demand, Line>,
}

/// One pass over a queue.
pub(crate) struct Retry {
    /// All that stand apart, and the next of each line, with the refusals that its line has had.
    next: BTreeMap<Turn, Option<Refusals>>,
    last: Option<(Turn, Refusals)>,
}

impl Queue {
    pub(crate) fn insert(&mut self, key: &str, claim: &Claim) {
        if claim.state == State::Placed {
            return;
        } else if !claim.held().is_empty() || claim.reason.is_untried() {
            self.apart.insert(Turn::of(key, claim));
            return;
        }
        let line = self.lines.entry(shape(&claim.demand)).or_default();
        line.turns.insert(Turn::of(key, claim));
        line.by_memory.entry(claim.demand.memory_bytes).or_default().insert(Turn::of(key, claim));
    }

    pub(crate) fn remove(&mut self, key: &str, claim: &Claim) {
        if claim.state == State::Placed || self.apart.remove(&Turn::of(key, claim)) {
            return;
        }
        let (shape, turn, bytes) = (shape(&claim.demand), Turn::of(key, claim), claim.demand.memory_bytes);
        let Some(line) = self.lines.get_mut(&shape) else { return };
        line.turns.remove(&turn);
        if line.by_memory.get_mut(&bytes).is_some_and(|turns| turns.remove(&turn) && turns.is_empty()) {
            line.by_memory.remove(&bytes);
        }
        if line.turns.is_empty() {
            self.lines.remove(&shape);
        }
    }

    pub(crate) fn retry(&self) -> Retry {
        let apart = self.apart.iter().map(|turn| (turn.clone(), None));
        let none = Refusals { count: 0, too_much_bytes: u64::MAX };
        let firsts = self.lines.values().filter_map(|line| Some((line.turns.first()?.clone(), Some(none))));
        Retry { next: apart.chain(firsts).collect(), last: None }
    }
}

impl Retry {
    /// The next key to try. Its outcome must be [noted](Self::note) before the one after it is asked for.
    pub(crate) fn next_key(&mut self) -> Option<String> {
        let (turn, refusals) = self.next.pop_first()?;
        let key = turn.key.clone();
        self.last = refusals.map(|refusals| (turn, refusals));
        Some(key)
    }

    pub(crate) fn note(&mut self, queue: &Queue, claim: &Claim) {
        let Some((turn, mut refusals)) = self.last.take() else { return };
        let Some(line) = queue.lines.get(&shape(&claim.demand)) else { return };
        if claim.state == State::Waiting {
            let bytes = if claim.reason.blames_memory() { claim.demand.memory_bytes } else { 0 };
            refusals = Refusals { count: refusals.count + 1, too_much_bytes: refusals.too_much_bytes.min(bytes) };
        }
        let behind = |turns: &BTreeSet<Turn>| turns.range((Excluded(&turn), Unbounded)).next().cloned();
        let next = if refusals.count < REFUSALS {
            behind(&line.turns)
        } else {
            line.by_memory.range(..refusals.too_much_bytes).filter_map(|(_, turns)| behind(turns)).min()
        };
        self.next.extend(next.map(|next| (next, Some(refusals))));
    }
}

impl Turn {
    fn of(key: &str, Claim { state, rank, .. }: &Claim) -> Self {
        Self {
            is_waiting: *state != State::Short,
            priority: Reverse(rank.priority),
            since: rank.since,
            key: key.into(),
        }
    }
}

/// A demand without its ordinary memory, and without the names that have no bearing on whether it fits.
fn shape(demand: &Demand) -> Demand {
    let mut shape = Demand { memory_bytes: 0, ..demand.clone() };
    if shape.container_device_nodes.is_empty() {
        shape.exclusive.iter_mut().for_each(|(name, _)| name.clear());
    }
    shape
}
