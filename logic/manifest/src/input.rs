//! A user's file as YAML, within limits. Every error starts with the file's name.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, UserMessageFormatter};

pub const MAX_FILE_MIB: usize = 32;
pub const MAX_FILE_BYTES: usize = MAX_FILE_MIB << 20;
const MAX_NESTING: usize = 100;
/// Keys, values, lists and maps, with aliases expanded. Real manifests spend over 10 bytes on each.
const MAX_VALUES: usize = 4_000_000;
const MAX_ALIASED_VALUES: usize = 250_000;

/// A file's name, as messages give it, and its text.
pub struct Input {
    pub name: String,
    pub text: String,
}

impl Input {
    /// The YAML or JSON documents that are not empty. Plain values get the types that kubectl gives them.
    pub fn documents<T: DeserializeOwned>(&self, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<T>> {
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: MAX_NESTING,
                max_nodes: MAX_VALUES,
                max_total_scalar_bytes: 2 * MAX_FILE_BYTES,
                max_recorded_anchor_events: MAX_ALIASED_VALUES,
                // The limits above and the file's size bound all of these.
                max_events: usize::MAX,
                max_documents: usize::MAX,
                max_aliases: usize::MAX,
                max_anchors: usize::MAX,
                max_merge_keys: usize::MAX,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_VALUES },
            duplicate_keys: duplicate_keys,
            legacy_octal_numbers: true,
            emit_comments: false,
            with_snippet: false,
        };
        serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| self.describe(&error))
    }

    fn describe(&self, error: &serde_saphyr::Error) -> anyhow::Error {
        use serde_saphyr::{Error, MessageFormatter};
        let mut innermost = error;
        while let Error::AliasError { error, .. } = innermost {
            innermost = error;
        }
        let cause = match innermost {
            Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
                format!("nested deeper than the limit of {MAX_NESTING} levels")
            }
            Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
                format!("more than the limit of {MAX_VALUES} values")
            }
            Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
                format!("aliases expand past the limit of {MAX_ALIASED_VALUES} values or {} MiB", 2 * MAX_FILE_MIB)
            }
            _ => UserMessageFormatter.format_message(innermost).into_owned(),
        };
        match error.location() {
            Some(place) => {
                let is_template =
                    (1..).zip(self.text.lines()).any(|(at, line)| at == place.line() && line.contains("{{"));
                let hint = if is_template { "; if this is a template, render it first" } else { "" };
                anyhow!("{}: line {}, column {}: {cause}{hint}", self.name, place.line(), place.column())
            }
            None => anyhow!("{}: {cause}", self.name),
        }
    }
}
