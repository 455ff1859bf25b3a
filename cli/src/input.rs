//! Users' files as text and as YAML, within limits. Every error starts with the file's name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use numapod_agent::Config;
use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, UserMessageFormatter};

const MAX_FILE_MIB: usize = 32;
const MAX_FILE_BYTES: usize = MAX_FILE_MIB << 20;
const MAX_NESTING: usize = 100;
/// Keys, values, lists and maps, with aliases expanded. Real manifests spend over 10 bytes on each.
const MAX_VALUES: usize = 4_000_000;
const MAX_ALIASED_VALUES: usize = 250_000;

/// A file's name, as messages give it, and its text.
pub(crate) struct Input {
    pub name: String,
    pub text: String,
}

impl Input {
    /// Reads a file, or standard input for `-`. It is UTF-8 unless a byte-order mark says otherwise.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
        let bytes = if is_stdin { read_bounded(io::stdin()) } else { File::open(path).and_then(read_bounded) };
        let bytes = bytes.with_context(|| name.clone())?;
        ensure!(bytes.len() <= MAX_FILE_BYTES, "{name}: larger than the limit of {MAX_FILE_MIB} MiB");
        Ok(Self { name, text: encoding_rs::UTF_8.decode(&bytes).0.into_owned() })
    }

    /// The YAML or JSON documents that are not empty. Plain values get the types that kubectl gives them.
    pub(crate) fn documents<T: DeserializeOwned>(&self, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<T>> {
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

/// Reads one byte past the limit, which shows that there is more.
fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads the agent's configuration. An empty file gives the defaults.
pub(crate) fn load_config(path: &Path) -> Result<Config> {
    let input = Input::read(path)?;
    let mut documents = input.documents(DuplicateKeyPolicy::Error)?;
    if documents.len() > 1 {
        bail!("{}: a configuration is one YAML document, and this file has {}", input.name, documents.len());
    }
    Ok(documents.pop().unwrap_or_default())
}
