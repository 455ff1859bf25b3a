//! Splits a manifest into documents by kubectl's rule: JSON objects one after another, as `jq` prints them, and then YAML.

use std::ops::Range;

use anyhow::Result;
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, Spanned};

use crate::input::Input;
use crate::transcode::Transcoded;

pub(crate) struct Document {
    pub content: Transcoded,
    pub origin: Origin,
}

/// Where to find a document again.
#[derive(Clone)]
pub(crate) struct Origin {
    /// The part of the file that was parsed.
    pub bytes: Range<usize>,
    /// The line within that part, from 1.
    pub line: u64,
}

/// The documents that are not empty.
pub(crate) fn read(input: &Input) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    let mut start = 0;
    while input.text[start..].trim_ascii_start().starts_with('{') {
        let mut objects = serde_json::Deserializer::from_str(&input.text[start..]).into_iter();
        // YAML's maps may start with a brace too, and its parser explains a fault in either.
        let Some(Ok(content)) = objects.next() else { break };
        let end = start + objects.byte_offset();
        documents.push(Document { content, origin: Origin { bytes: start..end, line: 1 } });
        start = end;
    }
    let rest = input.yaml::<Spanned<Transcoded>>(start, DuplicateKeyPolicy::PassThrough, MergeKeyPolicy::AsOrdinary)?;
    documents.extend(rest.into_iter().map(|document| Document {
        content: document.value,
        origin: Origin { bytes: start..input.text.len(), line: document.referenced.line() },
    }));
    Ok(documents)
}
