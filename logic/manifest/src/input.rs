//! A user's file as YAML, within limits. Every error starts with the file's name.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy, UserMessageFormatter};

pub const MAX_FILE_MIB: usize = 32;
pub const MAX_FILE_BYTES: usize = MAX_FILE_MIB << 20;
pub(crate) const MAX_NESTING: usize = 100;
const MAX_ALIASED_VALUES: usize = 250_000;

/// A file's name, as messages give it, and its text.
pub struct Input {
    pub name: String,
    pub text: String,
}

impl Input {
    /// The YAML or JSON documents that are not empty. A key that comes twice is an error.
    pub fn documents<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.yaml(0, DuplicateKeyPolicy::Error, MergeKeyPolicy::Merge)
    }

    pub(crate) fn lines_before(&self, byte: usize) -> u64 {
        self.text[..byte].matches('\n').count() as u64
    }

    /// The documents from the byte `start` on. Plain values get the types that kubectl gives them.
    pub(crate) fn yaml<T: DeserializeOwned>(
        &self,
        start: usize,
        duplicate_keys: DuplicateKeyPolicy,
        merge_keys: MergeKeyPolicy,
    ) -> Result<Vec<T>> {
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: MAX_NESTING,
                max_total_scalar_bytes: 2 * MAX_FILE_BYTES,
                max_recorded_anchor_events: MAX_ALIASED_VALUES,
                // The limits above and the file's size bound all of these.
                max_nodes: usize::MAX,
                max_events: usize::MAX,
                max_documents: usize::MAX,
                max_aliases: usize::MAX,
                max_anchors: usize::MAX,
                max_merge_keys: usize::MAX,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_VALUES },
            duplicate_keys: duplicate_keys,
            merge_keys: merge_keys,
            // A commit's hash such as 1234e5678 is text.
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            legacy_octal_numbers: true,
            emit_comments: false,
            with_snippet: false,
        };
        serde_saphyr::from_multiple_with_options(&self.text[start..], options)
            .map_err(|error| self.describe(&error, self.lines_before(start)))
    }

    fn describe(&self, error: &serde_saphyr::Error, lines_before: u64) -> anyhow::Error {
        use serde_saphyr::{Error, MessageFormatter};
        let mut innermost = error;
        while let Error::AliasError { error, .. } = innermost {
            innermost = error;
        }
        let cause = match innermost {
            Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
                format!("nested deeper than the limit of {MAX_NESTING} levels")
            }
            Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
                format!("aliases expand past the limit of {MAX_ALIASED_VALUES} values or {} MiB", 2 * MAX_FILE_MIB)
            }
            _ => UserMessageFormatter.format_message(innermost).into_owned(),
        };
        match error.location() {
            Some(place) => {
                let number = lines_before + place.line();
                let is_template = (1..).zip(self.text.lines()).any(|(at, line)| at == number && line.contains("{{"));
                let hint = if is_template { "; if this is a template, render it first" } else { "" };
                anyhow!("{}: line {number}, column {}: {cause}{hint}", self.name, place.column())
            }
            None => anyhow!("{}: {cause}", self.name),
        }
    }
}
