//! All that can be set on the cgroups under `kubepods`. Files are found by their mode, so that none is forgotten.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

/// The extended attribute that numapod puts on each cgroup that it changes.
pub const RECORD: &str = "user.numapod.v1";
/// Stands among a cgroup's files for the BPF programs that decide which devices it may open.
pub const DEVICE_PROGRAMS: &str = "device programs";

/// Writable files that read as a measurement or as a list of members, and not as what was written.
fn is_measurement(file: &str) -> bool {
    ["cgroup.procs", "cgroup.threads"].contains(&file)
        || file.ends_with(".peak")
        || (file.ends_with(".pressure") && file != "cgroup.pressure")
}

/// By cgroup folder, and then by the name of the file or attribute. The lines of a value are joined by `; `.
#[derive(Debug, Default)]
pub struct Settings(pub BTreeMap<String, BTreeMap<String, String>>);

impl Settings {
    /// Reads what `settings.sh` prints.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let parts: [&str; 4] = Vec::from_iter(text.split("---\n")).try_into().ok().context("not four parts")?;
        let [files, attributes, attached, programs] = parts;
        let mut settings = Self::default();
        for line in files.lines() {
            let (path, value) = line.split_once(':').with_context(|| format!("no path in {line:?}"))?;
            let (folder, file) = path.rsplit_once('/').with_context(|| format!("no folder in {line:?}"))?;
            if !is_measurement(file) {
                settings.add(folder, file, value);
            }
        }
        let mut folder = "";
        for line in attributes.lines() {
            if let Some(path) = line.strip_prefix("# file: ") {
                folder = path;
            } else if let Some((name, value)) = line.split_once('=') {
                settings.add(folder, name, value);
            }
        }
        settings.add_device_programs(serde_json::from_str(attached)?, serde_json::from_str(programs)?)?;
        Ok(settings)
    }

    /// A program is given by its tag, a hash of its instructions, since its id differs with each load. systemd's is
    /// given by its name, and last, since a reload changes its tag while its rules stay the same.
    fn add_device_programs(&mut self, cgroups: Vec<Value>, programs: Vec<Value>) -> Result<()> {
        for cgroup in cgroups {
            let mut names = Vec::new();
            for attached in cgroup["programs"].as_array().into_iter().flatten() {
                let program = programs.iter().find(|program| program["id"] == attached["id"]);
                let program = program.with_context(|| format!("the program {attached} has gone"))?;
                if program["type"] == "cgroup_device" {
                    let field = if program["name"] == "sd_devices" { "name" } else { "tag" };
                    names.push(program[field].as_str().with_context(|| format!("{program} has no {field}"))?);
                }
            }
            names.sort();
            let folder = cgroup["cgroup"].as_str().context("bpftool names no cgroup")?;
            names.iter().for_each(|name| self.add(folder, DEVICE_PROGRAMS, name));
        }
        Ok(())
    }

    fn add(&mut self, folder: &str, name: &str, line: &str) {
        let value = self.0.entry(folder.into()).or_default().entry(name.into());
        value.and_modify(|lines| *lines = format!("{lines}; {line}")).or_insert_with(|| line.into());
    }
}
