//! The `numapod.io/` annotations. What is kept of them is bounded by the pod's containers, however long they are.

use std::collections::{BTreeMap, BTreeSet};

use crate::ContainerFacts;
use crate::rules::{Alignment, MemoryPolicy, PlacementPolicy, Preferences};
use crate::text::quoted;

const PREFIX: &str = "numapod.io/";
pub(crate) const PRIMARY: &str = "numapod.io/primary";
pub(crate) const PLACEMENT: &str = "numapod.io/placement";
const ALIGNMENT: &str = "numapod.io/alignment";
const WHOLE_CORES: &str = "numapod.io/whole-cores";
pub(crate) const MEMORY: &str = "numapod.io/memory";

const PLACEMENTS: [(&str, PlacementPolicy); 3] =
    [("preferred", PlacementPolicy::Preferred), ("required", PlacementPolicy::Required), ("off", PlacementPolicy::Off)];
const ALIGNMENTS: [(&str, Alignment); 2] =
    [("best-effort", Alignment::BestEffort), ("single-node", Alignment::SingleNode)];
const BOOLEANS: [(&str, bool); 2] = [("false", false), ("true", true)];
const MEMORY_POLICIES: [(&str, MemoryPolicy); 2] = [("local", MemoryPolicy::Local), ("bind", MemoryPolicy::Bind)];

/// Each warning becomes an event.
pub(crate) const MAX_WARNINGS: usize = 8;

/// Whether these annotations forbid the pod to start unplaced. For when nothing else is known of it.
pub fn is_required<'a>(mut annotations: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
    annotations.any(|(key, value)| key == PLACEMENT && look_up(&PLACEMENTS, value) == Some(PlacementPolicy::Required))
}

/// What a pod's annotations ask for. [`PodFacts::intent`](crate::PodFacts::intent) gives their effect.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Annotations {
    pub(crate) primary: Option<Primary>,
    pub(crate) placement: Option<PlacementPolicy>,
    alignment: Option<Alignment>,
    whole_cores: Option<bool>,
    memory: Option<MemoryPolicy>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Primary {
    /// For each container, whether it is named.
    named: Vec<bool>,
    /// The first name that belongs to no container, quoted.
    pub(crate) unknown: Option<String>,
}

impl Primary {
    fn read(value: &str, containers: &[ContainerFacts]) -> Option<Self> {
        let mut names: BTreeSet<&str> = value.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
        if names.is_empty() {
            return None;
        }
        let named = containers.iter().map(|container| names.remove(container.name.as_str())).collect();
        Some(Self { named, unknown: names.first().map(|name| quoted(name)) })
    }

    pub(crate) fn names(&self, container: usize) -> bool {
        self.named.get(container) == Some(&true)
    }
}

impl Annotations {
    pub(crate) fn read(annotations: Option<&BTreeMap<String, String>>, containers: &[ContainerFacts]) -> Self {
        let mut read = Self::default();
        for (key, value) in annotations.into_iter().flatten().filter(|(key, _)| key.starts_with(PREFIX)) {
            match key.as_str() {
                PRIMARY => {
                    read.primary = Primary::read(value, containers);
                    if read.primary.is_none() {
                        read.warn(format!("{PRIMARY} is ignored: it names no container"));
                    }
                }
                PLACEMENT => read.placement = read.choose(key, value, &PLACEMENTS),
                ALIGNMENT => read.alignment = read.choose(key, value, &ALIGNMENTS),
                WHOLE_CORES => read.whole_cores = read.choose(key, value, &BOOLEANS),
                MEMORY => read.memory = read.choose(key, value, &MEMORY_POLICIES),
                _ => read.warn(format!(
                    "unknown annotation {} is ignored; the keys are primary, placement, alignment, whole-cores and memory",
                    quoted(key)
                )),
            }
        }
        read
    }

    pub(crate) fn over(&self, defaults: Preferences) -> Preferences {
        Preferences {
            placement: self.placement.unwrap_or(defaults.placement),
            alignment: self.alignment.unwrap_or(defaults.alignment),
            whole_cores: self.whole_cores.unwrap_or(defaults.whole_cores),
            memory: self.memory.unwrap_or(defaults.memory),
        }
    }

    /// Whether the pod's author evidently expects it to be placed.
    pub(crate) fn expect_placement(&self) -> bool {
        self.primary.is_some()
            || self.placement.is_some_and(|placement| placement != PlacementPolicy::Off)
            || self.alignment == Some(Alignment::SingleNode)
            || self.whole_cores == Some(true)
            || self.memory == Some(MemoryPolicy::Bind)
    }

    fn choose<T: Copy>(&mut self, key: &str, value: &str, choices: &[(&str, T)]) -> Option<T> {
        let choice = look_up(choices, value);
        if choice.is_none() {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            self.warn(format!("{key}: {} is not one of {}; the default applies", quoted(value), names.join(", ")));
        }
        choice
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(warning);
        }
    }
}

fn look_up<T: Copy>(choices: &[(&str, T)], value: &str) -> Option<T> {
    choices.iter().find(|(name, _)| *name == value.trim()).map(|&(_, choice)| choice)
}
