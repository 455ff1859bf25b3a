//! JSON merge patch, and as much of strategic merge patch as pods need.

use serde_json::{Value, json};

/// The field that identifies an item, for the lists that a strategic patch merges item by item.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "conditions" => Some("type"),
        "containers" | "initContainers" | "ephemeralContainers" => Some("name"),
        _ => None,
    }
}

pub(super) fn merge(target: &mut Value, patch: &Value, strategic: bool) {
    let Value::Object(changes) = patch else {
        *target = patch.clone();
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    let Value::Object(fields) = target else { return };
    for (name, change) in changes {
        match (fields.get_mut(name), change, merge_key(name)) {
            (_, Value::Null, _) => drop(fields.remove(name)),
            (Some(Value::Array(items)), Value::Array(changes), Some(key)) if strategic => {
                merge_items(items, changes, key);
            }
            _ => merge(fields.entry(name).or_insert(Value::Null), change, strategic),
        }
    }
}

fn merge_items(items: &mut Vec<Value>, changes: &[Value], key: &str) {
    for change in changes {
        if change["$patch"] == "delete" {
            items.retain(|item| item[key] != change[key]);
        } else if let Some(item) = items.iter_mut().find(|item| item[key] == change[key]) {
            merge(item, change, true);
        } else {
            items.push(change.clone());
        }
    }
}
