//! The node's configuration, as far as it decides what a pod asks of the planner.

use serde::{Deserialize, Deserializer, Serialize, de};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rules {
    pub namespaces: Namespaces,
    /// Names of RuntimeClasses whose containers run in a VM, out of reach of the host's cgroups.
    /// Kata's (`kata`, `kata-*`) need no listing.
    pub vm_runtime_classes: Vec<String>,
    pub defaults: Preferences,
}

impl Rules {
    pub(crate) fn is_vm(&self, runtime_class: &str) -> bool {
        runtime_class.split('-').next() == Some("kata") || self.vm_runtime_classes.iter().any(|vm| vm == runtime_class)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Namespaces {
    /// Empty means all.
    pub include: Vec<String>,
    /// Wins over `include`.
    pub exclude: Vec<String>,
}

impl Namespaces {
    pub fn allows(&self, namespace: &str) -> bool {
        let lists = |names: &[String]| names.iter().any(|name| name == namespace);
        (self.include.is_empty() || lists(&self.include)) && !lists(&self.exclude)
    }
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
