//! The node's configuration, as far as it decides what a pod asks of the planner.

use numapod_planner::{CoreKind, IsolatedCpus, Spread};
use serde::{Deserialize, Deserializer, Serialize, de};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rules {
    pub namespaces: Namespaces,
    /// Names of RuntimeClasses whose containers run in a VM, out of reach of the host's cgroups.
    /// Kata's (`kata`, `kata-*`) and gVisor's (`gvisor`, `runsc`, `gvisor-*`, `runsc-*`) need no listing.
    pub vm_runtime_classes: Vec<String>,
    pub defaults: Preferences,
}

impl Rules {
    /// Whether the containers of this class run inside a VM or gVisor, and not in cgroups of their own on the host.
    pub fn is_sandboxed(&self, runtime_class: &str) -> bool {
        self.is_vm(runtime_class) || matches!(runtime_class.split('-').next(), Some("gvisor" | "runsc"))
    }

    pub(crate) fn allows_binding(&self, namespace: &str) -> bool {
        self.defaults.memory == MemoryPolicy::Bind || lists(&self.namespaces.bind_memory, namespace)
    }

    pub(crate) fn is_vm(&self, runtime_class: &str) -> bool {
        runtime_class.split('-').next() == Some("kata") || self.vm_runtime_classes.iter().any(|vm| vm == runtime_class)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Namespaces {
    /// Empty means all, which is too much to read into a key that was left blank.
    pub include: Vec<String>,
    /// Wins over `include`.
    #[serde(deserialize_with = "blank_as_default")]
    pub exclude: Vec<String>,
    /// Where a pod may ask for bound memory, which can get a neighbour OOM-killed. Empty means nowhere.
    #[serde(deserialize_with = "blank_as_default")]
    pub bind_memory: Vec<String>,
}

/// For a key whose entries have all been commented out.
pub fn blank_as_default<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl Namespaces {
    pub fn allows(&self, namespace: &str) -> bool {
        (self.include.is_empty() || lists(&self.include, namespace)) && !self.excludes(namespace)
    }

    /// Whether `exclude` names it.
    pub fn excludes(&self, namespace: &str) -> bool {
        lists(&self.exclude, namespace)
    }
}

fn lists(namespaces: &[String], namespace: &str) -> bool {
    namespaces.iter().any(|name| name == namespace)
}

/// What applies to a pod whose annotations say nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Preferences {
    #[serde(deserialize_with = "refuse_required")]
    pub placement: PlacementPolicy,
    pub alignment: Alignment,
    pub whole_cores: bool,
    pub memory: MemoryPolicy,
    pub spread: Spread,
    pub core_kind: CoreKind,
    pub isolated_cpus: IsolatedCpus,
}

impl Preferences {
    /// For a configuration's `defaults`, which must not keep every pod waiting.
    pub fn deserialize_defaults<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let defaults = blank_as_default::<Self, _>(deserializer)?;
        if defaults.alignment == Alignment::SingleNode && defaults.spread != Spread::Off {
            return Err(de::Error::custom("spread cannot go with alignment single-node; change one of them"));
        }
        Ok(defaults)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PlacementPolicy {
    #[default]
    Preferred,
    Required,
    Off,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Alignment {
    #[default]
    BestEffort,
    SingleNode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryPolicy {
    #[default]
    Local,
    Bind,
}

fn refuse_required<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PlacementPolicy, D::Error> {
    match PlacementPolicy::deserialize(deserializer)? {
        PlacementPolicy::Required => Err(de::Error::custom(
            "`required` cannot be the default, as no ordinary pod could start; annotate the pods that need it",
        )),
        policy => Ok(policy),
    }
}
