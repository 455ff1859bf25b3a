//! Reads users' files, up to a limit. Every error starts with the file's name.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use numapod_config::Config;
use numapod_manifest::{Input, MAX_FILE_BYTES, MAX_FILE_MIB};

/// Reads each file, and for a folder the files that kubectl would take from it.
pub(crate) fn read_manifests(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        let is_folder = path != Path::new("-") && path.is_dir();
        for file in if is_folder { manifests_in(path)? } else { vec![path.clone()] } {
            let mut input = read(&file)?;
            // Joining files that Windows saved leaves a byte-order mark at the start of each.
            input.text.retain(|character| character != '\u{feff}');
            inputs.push(input);
        }
    }
    Ok(inputs)
}

fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| folder.display().to_string())?;
    files.retain(|file| {
        file.is_file() && file.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
    });
    ensure!(!files.is_empty(), "{}: the folder has no .yaml, .yml or .json file", folder.display());
    files.sort();
    Ok(files)
}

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

/// Reads the agent's configuration.
pub(crate) fn load_config(path: &Path) -> Result<Config> {
    let input = read(path)?;
    let mut documents = input.documents().map_err(|error| {
        let key = numapod_config::key_at_fault(&input.text).map(|key| format!(" (key: {key})"));
        anyhow!("{error}{}", key.unwrap_or_default())
    })?;
    if documents.len() > 1 {
        bail!("{}: a configuration is one YAML document, and this file has {}", input.name, documents.len());
    }
    // A failed export leaves an empty file, and the defaults would then give an answer about some other agent.
    documents.pop().with_context(|| format!("{}: the configuration is empty; write {{}} for the defaults", input.name))
}
