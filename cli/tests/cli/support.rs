//! Runs the binary, and writes manifests briefly.

use std::io::{Seek, Write};
use std::process::Command;

use numapod_topology::CpuSet;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// One NUMA node with CPUs 0-7.
pub(crate) const SINGLE: &str = "pack:1 [numa(memory=16GiB)] core:8 pu:1";
/// Two NUMA nodes, with CPUs 0-7 and 8-15.
pub(crate) const DUAL: &str = "pack:2 [numa(memory=16GiB)] core:8 pu:1";

#[derive(Debug, PartialEq)]
pub(crate) struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub(crate) fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_numapod"));
    command.args(args).env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
    command
}

pub(crate) fn numapod(args: &[&str], stdin: impl AsRef<[u8]>) -> Run {
    let mut input = file(stdin).into_file();
    input.rewind().unwrap();
    let output = command(args).stdin(input).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub(crate) fn file(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    file
}

pub(crate) fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

/// The JSON of `numapod plan`, and its exit code.
#[derive(Debug, PartialEq)]
pub(crate) struct Plan {
    pub code: i32,
    pub json: Value,
}

impl Plan {
    pub(crate) fn with_args(args: &[&str], manifest: impl AsRef<[u8]>) -> Self {
        let run = numapod(&[&["plan", "-o", "json", "-"], args].concat(), manifest);
        assert!(run.code < 2, "{}", run.stderr);
        Self { code: run.code, json: serde_json::from_str(&run.stdout).unwrap() }
    }

    pub(crate) fn of_text(machine: &str, manifest: impl AsRef<[u8]>) -> Self {
        Self::with_args(&["--synthetic", machine], manifest)
    }

    pub(crate) fn of(machine: &str, objects: &[Value]) -> Self {
        Self::of_text(machine, documents(objects))
    }

    pub(crate) fn pod(&self, name: &str) -> &Value {
        self.json["pods"].as_array().unwrap().iter().find(|pod| pod["name"] == name).unwrap()
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        column(&self.json["pods"], "name")
    }

    pub(crate) fn outcomes(&self) -> Vec<&str> {
        column(&self.json["steps"], "outcome")
    }

    pub(crate) fn step(&self, index: usize) -> &Value {
        &self.json["steps"][index]
    }
}

pub(crate) fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a str> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap()).collect()
}

/// The `cpus` of a pod, container or step.
pub(crate) fn cpus(of: &Value) -> CpuSet {
    of["cpus"].as_str().unwrap().parse().unwrap()
}

pub(crate) fn reason(of: &Value) -> &str {
    of["reason"].as_str().unwrap()
}

pub(crate) fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// A container whose requests equal its limits, or that has no resources if `cpu` is `-`.
pub(crate) fn container(name: &str, cpu: &str) -> Value {
    match cpu {
        "-" => json!({"name": name}),
        _ => json!({"name": name, "resources": {"limits": {"cpu": cpu, "memory": "128Mi"}}}),
    }
}

pub(crate) fn pod(name: &str, containers: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers}})
}

/// A Guaranteed pod with one container.
pub(crate) fn guaranteed(name: &str, cpu: &str) -> Value {
    pod(name, &[container("app", cpu)])
}

pub(crate) fn annotated(mut pod: Value, key: &str, value: &str) -> Value {
    pod["metadata"]["annotations"][format!("numapod.io/{key}")] = value.into();
    pod
}

pub(crate) fn single_node(name: &str, cpu: &str) -> Value {
    annotated(guaranteed(name, cpu), "alignment", "single-node")
}

pub(crate) fn deleted(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "deletionTimestamp": "2026-01-01T00:00:00Z"}})
}
