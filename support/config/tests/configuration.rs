//! Keeps docs/configuration.md, the chart's values and its schema true to `Config` and to each other.

use std::collections::BTreeMap;

use numapod_config::Config;
use serde_json::Value;

const MANUAL: &str = include_str!("../../../docs/configuration.md");
const VALUES: &str = include_str!("../../../daemonset/chart/values.yaml");
const SCHEMA: &str = include_str!("../../../daemonset/chart/values.schema.json");
const MANIFEST: &str = include_str!("../../../daemonset/numapod.yaml");

/// Defaults by dotted key, such as `paths.socket`.
type Defaults = BTreeMap<String, Value>;

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// The first two columns of the table under a heading. A default is YAML in backticks, or the word none.
fn documented(heading: &str) -> Defaults {
    let section = MANUAL.split("\n## ").find(|section| section.starts_with(heading)).expect("the heading exists");
    let row = |line: &str| {
        let (key, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        let default = match rest.split_once(" |")?.0 {
            "none" => Value::Null,
            code => yaml(code.trim_matches('`')),
        };
        Some((key.to_owned(), default))
    };
    section.lines().filter_map(row).collect()
}

/// Splits nested maps into dotted keys, stopping at the keys that `is_whole` accepts.
fn flatten(value: &Value, is_whole: &impl Fn(&str) -> bool) -> Defaults {
    let mut flat = Defaults::new();
    let mut pending = vec![(String::new(), value)];
    while let Some((key, value)) = pending.pop() {
        match value.as_object() {
            Some(fields) if !fields.is_empty() && !is_whole(&key) => {
                let prefix = if key.is_empty() { key } else { key + "." };
                pending.extend(fields.iter().map(|(name, field)| (format!("{prefix}{name}"), field)));
            }
            _ => {
                flat.insert(key, value.clone());
            }
        }
    }
    flat
}

fn agent_defaults() -> Defaults {
    flatten(&serde_json::to_value(Config::default()).expect("a Config is JSON"), &|_| false)
}

/// The dotted keys that a schema spells out.
fn schema_keys(schema: &Value, prefix: &str) -> Vec<String> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .flat_map(|(name, property)| match property.get("properties") {
            Some(_) => schema_keys(property, &format!("{prefix}{name}.")),
            None => vec![format!("{prefix}{name}")],
        })
        .collect()
}

/// What the manual says of the chart: its own table, and the agent's keys but for the paths, which the chart sets.
fn documented_chart_values() -> Defaults {
    let mut values = documented("Chart values");
    for (key, default) in documented("Agent keys").into_iter().filter(|(key, _)| !key.starts_with("paths.")) {
        // Helm drops a null, so values.yaml writes "no default" as an empty string.
        values.insert(key, if default.is_null() { "".into() } else { default });
    }
    values
}

#[test]
fn the_manual_lists_every_agent_key_with_its_default() {
    assert_eq!(documented("Agent keys"), agent_defaults());
}

#[test]
fn the_manual_lists_every_chart_value_with_its_default() {
    let documented = documented_chart_values();
    assert_eq!(documented, flatten(&yaml(VALUES), &|key| documented.contains_key(key)));
}

#[test]
fn the_schema_allows_exactly_the_documented_values() {
    let mut allowed = schema_keys(&serde_json::from_str(SCHEMA).unwrap(), "");
    // Helm passes `global` to every chart that is a dependency of another.
    allowed.retain(|key| key != "global");
    allowed.sort();
    assert_eq!(allowed, documented_chart_values().into_keys().collect::<Vec<_>>());
}

#[test]
fn the_manifest_configures_the_agent_with_paths_that_it_mounts() {
    let objects: Vec<Value> = MANIFEST.split("\n---\n").skip(1).map(yaml).collect();
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let config: Config = serde_saphyr::from_str(of_kind("ConfigMap")["data"]["config.yaml"].as_str().unwrap()).unwrap();
    assert_eq!(config.mode, Some(numapod_node::Mode::Enforce));

    let mounts = of_kind("DaemonSet")["spec"]["template"]["spec"]["containers"][0]["volumeMounts"].as_array().unwrap();
    let paths = config.paths;
    for path in [paths.cgroup_mount, paths.nri_socket, paths.pod_resources_socket, paths.system_bus, paths.socket] {
        let is_mounted = mounts.iter().any(|mount| path.starts_with(mount["mountPath"].as_str().unwrap()));
        assert!(is_mounted, "{} is under no mount", path.display());
    }
}
