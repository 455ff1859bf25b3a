//! The pods that are owed CPUs, in the order in which room is offered to them.
//!
//! Waiting pods that ask for the same CPUs stand in one line. Where one of them does not fit, none behind it would, so
//! a retry costs little however many wait.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use numapod_topology::NodeSet;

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

/// Ordinary bytes, hugepages, and where a running pod has them.
type Memory = (u64, BTreeMap<u64, u64>, NodeSet);

#[derive(Clone, Debug, Default)]
struct Line {
    turns: BTreeSet<Turn>,
    /// How many of its pods ask for each.
    memory: BTreeMap<Memory, usize>,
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
    next: BTreeMap<Turn, Option<usize>>,
    last: Option<(Turn, usize)>,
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
        *line.memory.entry(memory(&claim.demand)).or_default() += 1;
    }

    pub(crate) fn remove(&mut self, key: &str, claim: &Claim) {
        if claim.state == State::Placed || self.apart.remove(&Turn::of(key, claim)) {
            return;
        }
        let (shape, memory) = (shape(&claim.demand), memory(&claim.demand));
        let Some(line) = self.lines.get_mut(&shape) else { return };
        line.turns.remove(&Turn::of(key, claim));
        match line.memory.get_mut(&memory) {
            Some(pods @ 2..) => *pods -= 1,
            _ => drop(line.memory.remove(&memory)),
        }
        if line.turns.is_empty() {
            self.lines.remove(&shape);
        }
    }

    pub(crate) fn retry(&self) -> Retry {
        let apart = self.apart.iter().map(|turn| (turn.clone(), None));
        let firsts = self.lines.values().filter_map(|line| Some((line.turns.first()?.clone(), Some(0))));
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
        let speaks_for_all = line.memory.len() == 1 || !claim.reason.blames_memory();
        refusals += usize::from(claim.state == State::Waiting && speaks_for_all);
        if let Some(next) = line.turns.range((Excluded(turn), Unbounded)).next().filter(|_| refusals < REFUSALS) {
            self.next.insert(next.clone(), Some(refusals));
        }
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

/// A demand without its memory, and without the names that have no bearing on whether it fits.
fn shape(demand: &Demand) -> Demand {
    let mut shape = Demand { memory_bytes: 0, hugepages: BTreeMap::new(), near: NodeSet::new(), ..demand.clone() };
    if shape.container_device_nodes.is_empty() {
        shape.exclusive.iter_mut().for_each(|(name, _)| name.clear());
    }
    shape
}

fn memory(demand: &Demand) -> Memory {
    (demand.memory_bytes, demand.hugepages.clone(), demand.near.clone())
}
