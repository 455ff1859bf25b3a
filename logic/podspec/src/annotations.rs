//! The `numapod.io/` annotations. What is kept of them is bounded by the pod's containers, however long they are.

use std::collections::{BTreeMap, BTreeSet};

use numapod_planner::{CoreKind, IsolatedCpus, Spread};

use crate::ContainerFacts;
use crate::rules::{Alignment, MemoryPolicy, PlacementPolicy, Preferences};
use crate::text::quoted;

const PREFIX: &str = "numapod.io/";
pub(crate) const PRIMARY: &str = "numapod.io/primary";
pub(crate) const PLACEMENT: &str = "numapod.io/placement";
const ALIGNMENT: &str = "numapod.io/alignment";
const WHOLE_CORES: &str = "numapod.io/whole-cores";
pub(crate) const MEMORY: &str = "numapod.io/memory";
const SPREAD: &str = "numapod.io/spread";
const CORE_KIND: &str = "numapod.io/core-kind";
const ISOLATED_CPUS: &str = "numapod.io/isolated-cpus";
const LOAD_BALANCING: &str = "numapod.io/load-balancing";
const EXPOSE: &str = "numapod.io/expose";
const SCALE_DOWN_GRACE: &str = "numapod.io/scale-down-grace-seconds";
const KEYS: &[&str] = &[
    PRIMARY,
    PLACEMENT,
    ALIGNMENT,
    WHOLE_CORES,
    MEMORY,
    SPREAD,
    CORE_KIND,
    ISOLATED_CPUS,
    LOAD_BALANCING,
    EXPOSE,
    SCALE_DOWN_GRACE,
];

const PLACEMENTS: [(&str, PlacementPolicy); 3] =
    [("preferred", PlacementPolicy::Preferred), ("required", PlacementPolicy::Required), ("off", PlacementPolicy::Off)];
const ALIGNMENTS: [(&str, Alignment); 2] =
    [("best-effort", Alignment::BestEffort), ("single-node", Alignment::SingleNode)];
const BOOLEANS: [(&str, bool); 2] = [("false", false), ("true", true)];
const MEMORY_POLICIES: [(&str, MemoryPolicy); 2] = [("local", MemoryPolicy::Local), ("bind", MemoryPolicy::Bind)];
const SPREADS: [(&str, Spread); 3] = [("off", Spread::Off), ("even", Spread::Even), ("all", Spread::All)];
const CORE_KINDS: [(&str, CoreKind); 2] = [("any", CoreKind::Any), ("fastest", CoreKind::Fastest)];
const ISOLATIONS: [(&str, IsolatedCpus); 3] =
    [("auto", IsolatedCpus::Auto), ("only", IsolatedCpus::Only), ("never", IsolatedCpus::Never)];
const SWITCHES: [(&str, bool); 2] = [("on", true), ("off", false)];
/// As in KEP-6122. The scheduler counts the CPUs as free meanwhile, so another pod may be waiting for them.
const MAX_GRACE_SECONDS: u8 = 10;

/// Each warning becomes an event.
pub(crate) const MAX_WARNINGS: usize = 8;

/// Whether these annotations forbid the pod to start unplaced. For when nothing else is known of it.
pub fn is_required<'a>(mut annotations: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
    annotations.any(|(key, value)| key == PLACEMENT && look_up(&PLACEMENTS, value) == Some(PlacementPolicy::Required))
}

/// Whether these annotations ask for the folder `/run/numapod`. A mistyped grace period does too, since its program
/// expects the folder.
pub fn is_exposed<'a>(mut annotations: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
    annotations
        .any(|(key, value)| key == SCALE_DOWN_GRACE || (key == EXPOSE && look_up(&BOOLEANS, value) == Some(true)))
}

/// What a pod's annotations ask for. [`PodFacts::intent`](crate::PodFacts::intent) gives their effect.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Annotations {
    pub(crate) primary: Option<Primary>,
    pub(crate) placement: Option<PlacementPolicy>,
    alignment: Option<Alignment>,
    whole_cores: Option<bool>,
    memory: Option<MemoryPolicy>,
    spread: Option<Spread>,
    core_kind: Option<CoreKind>,
    isolated_cpus: Option<IsolatedCpus>,
    pub(crate) load_balancing: Option<bool>,
    pub(crate) scale_down_grace_seconds: u8,
    pub(crate) is_exposed: bool,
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
                SPREAD => read.spread = read.choose(key, value, &SPREADS),
                CORE_KIND => read.core_kind = read.choose(key, value, &CORE_KINDS),
                ISOLATED_CPUS => read.isolated_cpus = read.choose(key, value, &ISOLATIONS),
                LOAD_BALANCING => read.load_balancing = read.choose(key, value, &SWITCHES),
                EXPOSE => read.is_exposed |= read.choose(key, value, &BOOLEANS) == Some(true),
                SCALE_DOWN_GRACE => read.read_grace(value),
                _ => {
                    let keys = Vec::from_iter(KEYS.iter().map(|key| &key[PREFIX.len()..])).join(", ");
                    read.warn(format!("unknown annotation {} is ignored; the keys are {keys}", quoted(key)));
                }
            }
        }
        read
    }

    pub(crate) fn over(&self, mut defaults: Preferences) -> Preferences {
        // The two rule each other out, so an annotation for one sets aside a default for the other.
        if self.spreads() {
            defaults.alignment = Alignment::BestEffort;
        } else if self.alignment == Some(Alignment::SingleNode) {
            defaults.spread = Spread::Off;
        }
        Preferences {
            placement: self.placement.unwrap_or(defaults.placement),
            alignment: self.alignment.unwrap_or(defaults.alignment),
            whole_cores: self.whole_cores.unwrap_or(defaults.whole_cores),
            memory: self.memory.unwrap_or(defaults.memory),
            spread: self.spread.unwrap_or(defaults.spread),
            core_kind: self.core_kind.unwrap_or(defaults.core_kind),
            isolated_cpus: self.isolated_cpus.unwrap_or(defaults.isolated_cpus),
        }
    }

    fn spreads(&self) -> bool {
        self.spread.is_some_and(|spread| spread != Spread::Off)
    }

    /// Whether the pod's author evidently expects it to be placed.
    pub(crate) fn expect_placement(&self) -> bool {
        self.primary.is_some()
            || self.placement.is_some_and(|placement| placement != PlacementPolicy::Off)
            || self.alignment == Some(Alignment::SingleNode)
            || self.whole_cores == Some(true)
            || self.memory == Some(MemoryPolicy::Bind)
            || self.spreads()
            || self.core_kind == Some(CoreKind::Fastest)
            || self.isolated_cpus == Some(IsolatedCpus::Only)
            || self.load_balancing == Some(false)
    }

    fn read_grace(&mut self, value: &str) {
        self.is_exposed = true;
        match value.trim().parse() {
            Ok(seconds @ 0..=MAX_GRACE_SECONDS) => self.scale_down_grace_seconds = seconds,
            _ => self.warn(format!(
                "{SCALE_DOWN_GRACE}: {} is not a whole number from 0 to {MAX_GRACE_SECONDS}; the default, 0, applies",
                quoted(value)
            )),
        }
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
