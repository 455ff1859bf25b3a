//! Reading the file.

use serde::Deserialize;

use crate::Config;

/// The dotted key whose value keeps `yaml` from being read as a [`Config`], since the parser's errors give only a line.
pub fn key_at_fault(yaml: &str) -> Option<String> {
    let mut track = serde_path_to_error::Track::new();
    serde_saphyr::with_deserializer_from_str(yaml, |yaml| {
        Config::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    })
    .err()?;
    let path = track.path();
    let is_key = |segment: &serde_path_to_error::Segment| !matches!(segment, serde_path_to_error::Segment::Unknown);
    (path.iter().len() > 0 && path.iter().all(is_key)).then(|| path.to_string())
}
