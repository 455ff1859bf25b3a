//! The words for a [`Reason`].
//!
//! The line goes into a pod condition, so it leaves out the kernel's free memory, which moves all the time.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter, Write, from_fn};

use numapod_topology::{NodeId, NodeSet};

use super::{Cause, Choices, History, MemoryRemark, Note, Reason, Rule, Summary, Verdict};
use crate::bytes::format_bytes_rounded as bytes;
use crate::choices::{CoreKind, IsolatedCpus, Spread};
use crate::page::Page;

/// A line names no more nodes than this. The details name all.
const NODES_IN_LINE: usize = 8;
/// Enough for what is said of one node.
const LINE_BYTES: usize = 96;

impl Reason {
    /// One line for each NUMA node that the last search considered: why it won or lost.
    pub fn details(&self) -> Vec<String> {
        // Formatting is slow, and on a machine of many nodes most of them have the same to say.
        let mut said: Vec<(&Note, String)> = Vec::new();
        let lines = self.notes.iter().map(|note| {
            let known = said.iter().position(|(other, _)| (other.free, other.verdict) == (note.free, note.verdict));
            let index = known.unwrap_or_else(|| {
                let mut text = String::with_capacity(LINE_BYTES);
                let _is_infallible = write!(text, "{note}");
                said.push((note, text));
                said.len() - 1
            });
            let mut line = String::with_capacity("outside any node: ".len() + said[index].1.len());
            let _is_infallible = write!(line, "{}", domain(note.node));
            line.extend([": ", &said[index].1]);
            line
        });
        lines.collect()
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.summary {
            Summary::NeedsNothing => f.write_str("it needs no CPUs of its own"),
            Summary::Placed { cpus: count, nodes: on, history, memory } => {
                write!(f, "{} on {}: ", cpus(*count), nodes(on))?;
                write_history(f, *history, *count)?;
                write_choices(f, self.choices, *history)?;
                memory.fmt(f)
            }
            Summary::Owed { has, asked, cause } => {
                if *has > 0 && has < asked {
                    write!(f, "has {has} of {}: ", cpus(*asked))?;
                }
                write_cause(f, cause, &self.notes)?;
                write_limits(f, self.choices, cause)
            }
        }
    }
}

fn write_history(f: &mut Formatter<'_>, history: History, now: u32) -> fmt::Result {
    match history {
        History::Chosen(rule) => f.write_str(rule.as_winner()),
        History::Resized { from } if from < now => write!(f, "grew from {from} onto the nearest free CPUs"),
        History::Resized { from } if from > now => write!(f, "shrank from {from}, keeping a subset"),
        History::Resized { .. } => f.write_str("resized within the CPUs that it had"),
        History::Adopted => f.write_str("kept as found in its cgroups"),
        History::Mended => f.write_str("kept what was still valid, and took the nearest CPUs for the rest"),
    }
}

fn write_choices(f: &mut Formatter<'_>, choices: Choices, history: History) -> fmt::Result {
    match (choices.spread, history) {
        (Spread::Off, _) | (_, History::Chosen(Rule::EqualParts | Rule::EveryNode)) => {}
        (Spread::Even, History::Chosen(rule)) if !matches!(rule, Rule::OwnDevices | Rule::HomeIsFull) => {
            f.write_str("; spread even: one node holds it")?
        }
        (Spread::Even, _) => f.write_str("; spread even: in equal parts")?,
        (Spread::All, _) => f.write_str("; spread all: in equal parts")?,
    }
    if choices.core_kind == CoreKind::Fastest {
        f.write_str("; core-kind fastest: on performance cores")?;
    }
    f.write_str(match choices.isolated_cpus {
        IsolatedCpus::Auto => "",
        IsolatedCpus::Only => "; isolated-cpus only: its exclusive CPUs are isolated",
        IsolatedCpus::Never => "; isolated-cpus never: none of its CPUs is isolated",
    })
}

/// The choices that narrowed what a cause counts as free.
fn write_limits(f: &mut Formatter<'_>, choices: Choices, cause: &Cause) -> fmt::Result {
    use Cause::{EmptyPool, Isolated, Memory, NotTriedYet, OverBudget, SpreadOnSingleNode};
    if let EmptyPool { .. } | OverBudget { .. } | Isolated { .. } | Memory { .. } | SpreadOnSingleNode | NotTriedYet =
        cause
    {
        return Ok(());
    }
    if choices.is_strict_reservation {
        f.write_str("; strictReservation keeps one more CPU for the node pool")?;
    }
    if choices.core_kind == CoreKind::Fastest {
        f.write_str("; core-kind fastest: only performance cores count")?;
    }
    f.write_str(match choices.isolated_cpus {
        IsolatedCpus::Only if !matches!(cause, Cause::TooFewIsolated { .. }) => {
            "; isolated-cpus only: isolated CPUs count for its exclusive containers, and the others for its pod pool"
        }
        IsolatedCpus::Never => "; isolated-cpus never: isolated CPUs do not count",
        IsolatedCpus::Auto | IsolatedCpus::Only => "",
    })
}

impl Rule {
    fn as_winner(self) -> &'static str {
        match self {
            Self::Devices => "beside its devices",
            Self::OwnDevices => "each container beside its own devices",
            Self::KubeletMemory => "beside the memory that the kubelet gave it",
            Self::HomeIsFull => "the nearest room to its devices or memory, whose nodes could not hold it",
            Self::OnlyNode => "the only node that holds it",
            Self::FewestNodes => "no one node holds it; these are the fewest, and nearest together",
            Self::EqualParts => "spread even: the fewest nodes, in equal parts",
            Self::EveryNode => "spread all: equal parts of every node",
            Self::Nearest => "the nearest to its memory",
            Self::WholeCores => "the most whole cores",
            Self::FewestL3 => "the fewest L3 groups",
            Self::CoreKind => "the fastest cores of one kind",
            Self::FreeDevices => "it leaves CPUs for the free devices of another node",
            Self::TightestFit => "the tightest fit",
            Self::LowestId => "the lowest id among equally good nodes",
        }
    }

    fn as_loser(self) -> &'static str {
        match self {
            Self::Devices | Self::OwnDevices | Self::KubeletMemory | Self::HomeIsFull | Self::Nearest => {
                "is farther away"
            }
            Self::OnlyNode | Self::FewestNodes => "would add a node",
            Self::EqualParts | Self::EveryNode => "is not needed for equal parts, or has too few for one",
            Self::FreeDevices => "its free devices would be left without CPUs",
            Self::WholeCores => "has fewer whole cores to give",
            Self::FewestL3 => "would take more L3 groups",
            Self::CoreKind => "has slower or mixed cores",
            Self::TightestFit => "is a looser fit",
            Self::LowestId => "is no better, and has a higher id",
        }
    }
}

impl Display for MemoryRemark {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => Ok(()),
            Self::Elsewhere(mems) => write!(f, "; its memory is planned on {}", nodes(mems)),
            Self::Spilled(mems) => write!(f, "; despite single-node, its memory needs {}", nodes(mems)),
            Self::Unplanned { page, bytes } => write!(f, "; {} found no room to be planned in", memory(*page, *bytes)),
        }
    }
}

fn write_cause(f: &mut Formatter<'_>, cause: &Cause, notes: &[Note]) -> fmt::Result {
    const BEST_EFFORT: &str = "set numapod.io/alignment to best-effort";
    const SPLIT_CORES: &str = "set numapod.io/whole-cores to false";
    match cause {
        Cause::EmptyPool { budget } => write!(
            f,
            "the pod pool would be empty: exclusive containers take the whole budget of {}; \
             raise the budget by 1 CPU for the other containers",
            cpus(*budget)
        ),
        Cause::OverBudget { budget, exclusive } => {
            write!(f, "exclusive containers ask for {}, over the budget of {budget}; raise it", cpus(*exclusive))
        }
        Cause::TooLarge { asked, most } => write!(
            f,
            "it needs {}, and beside reserved and isolated CPUs this machine has {most}; ask for fewer, or use a larger machine",
            cpus(*asked)
        ),
        Cause::TooFewIsolated { asked, most } => write!(
            f,
            "isolated-cpus only: it needs {}, and this machine has {most} that are isolated; \
             boot it with more in isolcpus, or set numapod.io/isolated-cpus to auto",
            cpus(*asked)
        ),
        Cause::SpreadOnSingleNode => {
            write!(f, "spread cannot go with single-node; set numapod.io/spread to off, or {BEST_EFFORT}")
        }
        Cause::Uneven { spread, container, cpus: count, kept } => {
            let (rule, on) = if *spread == Spread::All { ("all", " on every NUMA node") } else { ("even", "") };
            let who = container.as_ref().map_or_else(|| "the pod pool".into(), |name| format!("container {name}"));
            write!(f, "spread {rule}: {who} cannot have {} in equal parts{on}", cpus(*count))?;
            if *kept > 0 {
                write!(f, " and keep the {kept} that it has on one node")?;
            }
            let or_again = if *kept > 0 { " re-create the pod," } else { "" };
            write!(f, " ({}); free more, change the count,{or_again} or set numapod.io/spread to off", roomiest(notes))
        }
        Cause::NeverWhole { container, cpus: count, widths } => {
            let widths = widths.iter().map(u32::to_string).collect::<Vec<_>>().join(" or ");
            write!(
                f,
                "whole-cores: container {container} asks for {}, which the usable cores of {widths} threads do not add up to; \
                 change the count, or {SPLIT_CORES}",
                cpus(*count)
            )
        }
        Cause::Isolated { container } => write!(
            f,
            "container {container} is on an isolated CPU, which only a one-CPU container can use; re-create the pod to grow it"
        ),
        Cause::Cpus { lacking, free } => {
            write!(f, "it needs {} and the machine has {free}; free {} more", free_cpus(*lacking), lacking - free)
        }
        Cause::WholeCores { lacking, free } => write!(
            f,
            "whole-cores: it needs exactly {} in free whole cores, which hold {free}; wait for cores to free up, or {SPLIT_CORES}",
            cpus(*lacking)
        ),
        Cause::Memory { page, bytes } => {
            write!(f, "it needs {}, more than the NUMA nodes have available; free that much", memory(*page, *bytes))?;
            f.write_str(if *page == Page::Ordinary {
                ", or set numapod.io/memory to local"
            } else {
                ", or ask for less"
            })
        }
        Cause::SingleNode { cpus: count, memory: needs, largest } => {
            write!(f, "single-node: no NUMA node can give it {}", cpus(*count))?;
            needs.iter().try_for_each(|&(page, bytes)| write!(f, " and {}", memory(page, bytes)))?;
            write!(f, " ({}); ", roomiest(notes))?;
            if count > largest {
                write!(f, "ask for at most {}, or {BEST_EFFORT}", cpus(*largest))
            } else {
                write!(f, "free that much on one node, or {BEST_EFFORT}")
            }
        }
        Cause::OwnNodeFull { lacking, nodes: own, free, whole } => write!(
            f,
            "single-node: it needs {}{} on {}, which has {}; free some there, or {BEST_EFFORT}",
            free_cpus(*lacking),
            if *whole { " in whole cores" } else { "" },
            nodes(own),
            free_cpus(*free)
        ),
        Cause::NotTriedYet => {
            f.write_str("it was found without all its CPUs; it gets more once every running pod is adopted")
        }
    }
}

/// The nodes that come closest to fitting a pod, and what each has.
fn roomiest(notes: &[Note]) -> impl Display {
    let mut notes: Vec<&Note> = notes.iter().filter(|note| note.verdict != Verdict::NoCpus).collect();
    let left_out = notes.len().saturating_sub(NODES_IN_LINE);
    notes.sort_by_key(|note| (note.verdict == Verdict::AwayFromHome, Reverse(note.free)));
    notes.truncate(NODES_IN_LINE);
    notes.sort_by_key(|note| note.node);
    from_fn(move |f| {
        for (position, note) in notes.iter().enumerate() {
            write!(f, "{}{}: {}", if position > 0 { ", " } else { "" }, domain(note.node), free_cpus(note.free))?;
            match note.verdict {
                Verdict::TooLittleMemory { page: Page::Ordinary, .. } => f.write_str(" but too little memory")?,
                Verdict::TooLittleMemory { .. } => f.write_str(" but too few hugepages")?,
                Verdict::NoWholeCores => f.write_str(" but not in whole cores")?,
                Verdict::AwayFromHome => f.write_str(" but away from its devices or memory")?,
                _ => {}
            }
        }
        if left_out > 0 { write!(f, ", and {left_out} more") } else { Ok(()) }
    })
}

/// Without the name of its node.
impl Display for Note {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let free = free_cpus(self.free);
        match self.verdict {
            Verdict::Chosen => write!(f, "chosen, with {free}"),
            Verdict::Lost(rule) => write!(f, "{free}, but {}", rule.as_loser()),
            Verdict::NoCpus => write!(f, "has no CPUs"),
            Verdict::AwayFromHome => write!(f, "{free}, but away from the pod's devices or memory"),
            Verdict::NotANode => write!(f, "{free}, but single-node needs a NUMA node"),
            Verdict::NotOwn => write!(f, "{free}, but the pod grows where it is, or nearest to there"),
            Verdict::TooFewCpus { needed } => write!(f, "{free}, of {needed} needed"),
            // Rounding must not make it read as if there were room.
            Verdict::TooLittleMemory { page, room, needed } if bytes(room) == bytes(needed) => {
                let lacking = bytes(needed.saturating_sub(room));
                write!(f, "{free}, but {lacking} short of the {} needed", memory(page, needed))
            }
            Verdict::TooLittleMemory { page, room, needed } => {
                write!(f, "{free}, but room for {} of the {} needed", bytes(room), memory(page, needed))
            }
            Verdict::NoWholeCores => write!(f, "{free}, but its whole cores do not add up"),
        }
    }
}

fn cpus(count: u32) -> impl Display {
    from_fn(move |f| write!(f, "{count} CPU{}", if count == 1 { "" } else { "s" }))
}

fn free_cpus(count: u32) -> impl Display {
    from_fn(move |f| write!(f, "{count} free CPU{}", if count == 1 { "" } else { "s" }))
}

fn domain(node: Option<NodeId>) -> impl Display {
    from_fn(move |f| match node {
        Some(node) => write!(f, "node {node}"),
        None => f.write_str("outside any node"),
    })
}

fn nodes(nodes: &NodeSet) -> impl Display {
    from_fn(move |f| match nodes.len() {
        0 => f.write_str("no NUMA node"),
        1 => write!(f, "NUMA node {nodes}"),
        _ => write!(f, "NUMA nodes {nodes}"),
    })
}

fn memory(page: Page, amount: u64) -> impl Display {
    from_fn(move |f| match page {
        Page::Ordinary => write!(f, "{} of memory", bytes(amount)),
        Page::Huge(size) => write!(f, "{} of {} hugepages", bytes(amount), bytes(size)),
    })
}
