//! The chart's CRD and the manual's example stay true to the code.

use std::path::Path;

use kube::CustomResourceExt;
use serde_json::Value;

use super::PodResizePolicy;

const HEADER: &str = "# Generated from controller/src/crd. To update: UPDATE_CRD=1 cargo test -p numapod-controller\n";

/// The `CustomResourceDefinition`, as the chart ships it.
fn definition() -> Result<Value, serde_json::Error> {
    let mut definition = serde_json::to_value(PodResizePolicy::crd())?;
    drop_unsigned_formats(&mut definition);
    Ok(definition)
}

/// The API server knows no unsigned formats, and warns about each one.
fn drop_unsigned_formats(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, value| name != "format" || !value.as_str().is_some_and(|it| it.starts_with("uint")));
            fields.values_mut().for_each(drop_unsigned_formats);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_unsigned_formats),
        _ => {}
    }
}

#[test]
fn the_chart_ships_the_definition_in_the_code() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../daemonset/chart/files/crd.yaml");
    let definition = definition().unwrap();
    if std::env::var_os("UPDATE_CRD").is_some() {
        std::fs::write(&path, HEADER.to_owned() + &serde_saphyr::to_string(&definition).unwrap()).unwrap();
    }
    let shipped: Value = serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    assert!(shipped == definition, "crd.yaml is out of date: run this test with UPDATE_CRD=1");
}

#[test]
fn the_manual_has_a_valid_example_and_every_field() {
    let manual = include_str!("../../../../docs/controller.md");
    let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let policy: PodResizePolicy = serde_saphyr::from_str(example).unwrap();
    for field in serde_json::to_value(policy.spec).unwrap().as_object().unwrap().keys() {
        assert!(manual.contains(&format!("`{field}`")), "docs/controller.md lacks `{field}`");
    }
}
