//! What an agent publishes. A reader passes over fields that it does not know, so a newer agent may add some.

use jiff::{SignedDuration, Timestamp};
use numapod_podspec::Rules;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use crate::claims::Claims;
use crate::layout::Layout;
use crate::packed::Packed;

/// An agent writes this often when nothing changes.
pub const HEARTBEAT: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// When it was written, by the node's clock.
    pub heartbeat: Timestamp,
    /// The agent wrote this as it ended.
    #[serde(default)]
    pub stopped: bool,
    pub mode: String,
    pub kubelet_policy: String,
    /// Whether numapod gives pods their CPUs there. Otherwise the claims are a plan, or the kubelet's.
    pub places: bool,
    pub counts: Counts,
    pub machine: Layout,
    #[serde(deserialize_with = "known_rules")]
    pub rules: Rules,
    pub claims: Claims,
    /// The first few. The report has them in full.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// What the agent cannot judge now.
    #[serde(default)]
    pub unjudged: Vec<String>,
    /// All that only people read: every pod, container and reason. It repeats itself, and would be most of the object.
    #[serde(default)]
    pub report: Packed,
}

/// In a configuration file an unknown key is a typo. Here it is a newer agent's.
fn known_rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Rules, D::Error> {
    fn keep_known(value: &mut Value, known: &Value) {
        let Some(fields) = value.as_object_mut() else { return };
        fields.retain(|name, field| known.get(name).inspect(|known| keep_known(field, known)).is_some());
    }
    let mut rules = Value::deserialize(deserializer)?;
    keep_known(&mut rules, &serde_json::to_value(Rules::default()).map_err(de::Error::custom)?);
    Rules::deserialize(rules).map_err(de::Error::custom)
}

/// For `kubectl get` and `numapod nodes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub free_cpus: u32,
    pub largest_fit_cpus: u32,
    pub placed: usize,
    pub waiting: usize,
    pub short: usize,
    pub lost_cpus: usize,
    pub findings: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub kind: String,
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub file: String,
}
