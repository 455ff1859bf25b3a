//! Reads users' files, up to a limit. Every error starts with the file's name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use numapod_config::Config;
use numapod_manifest::{Input, MAX_FILE_BYTES, MAX_FILE_MIB};
use serde_saphyr::DuplicateKeyPolicy;

/// Reads a file, or standard input for `-`. It is UTF-8 unless a byte-order mark says otherwise.
pub(crate) fn read(path: &Path) -> Result<Input> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
    let bytes = if is_stdin { read_bounded(io::stdin()) } else { File::open(path).and_then(read_bounded) };
    let bytes = bytes.with_context(|| name.clone())?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "{name}: larger than the limit of {MAX_FILE_MIB} MiB");
    Ok(Input { name, text: encoding_rs::UTF_8.decode(&bytes).0.into_owned() })
}

/// Reads one byte past the limit, which shows that there is more.
fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads the agent's configuration. An empty file gives the defaults.
pub(crate) fn load_config(path: &Path) -> Result<Config> {
    let input = read(path)?;
    let mut documents = input.documents(DuplicateKeyPolicy::Error).map_err(|error| {
        let key = numapod_config::key_at_fault(&input.text).map(|key| format!(" (key: {key})"));
        anyhow!("{error}{}", key.unwrap_or_default())
    })?;
    if documents.len() > 1 {
        bail!("{}: a configuration is one YAML document, and this file has {}", input.name, documents.len());
    }
    Ok(documents.pop().unwrap_or_default())
}
