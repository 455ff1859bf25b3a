//! A stored object, and its key.
//!
//! Objects are kept as text beside the few values that selectors read, so a list only copies bytes.

use std::sync::Arc;

use serde_json::Value;

/// What a field selector may name.
pub(super) const FIELDS: [&str; 11] = [
    "metadata.name",
    "metadata.namespace",
    "spec.nodeName",
    "spec.schedulerName",
    "status.phase",
    "reason",
    "type",
    "involvedObject.kind",
    "involvedObject.name",
    "involvedObject.namespace",
    "involvedObject.uid",
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) plural: String,
    pub(super) namespace: String,
    pub(super) name: String,
}

impl Key {
    pub(super) fn new(plural: &str, namespace: &str, name: &str) -> Self {
        Self { plural: plural.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub(super) fn of(object: &Value) -> Self {
        let kind = object["kind"].as_str().expect("an object has a kind").to_lowercase();
        let plural = match kind.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None if kind.ends_with('s') => format!("{kind}es"),
            None => format!("{kind}s"),
        };
        let name = object["metadata"]["name"].as_str().expect("an object has a name");
        Self::new(&plural, object["metadata"]["namespace"].as_str().unwrap_or_default(), name)
    }
}

pub(super) struct Object {
    pub(super) json: String,
    labels: Value,
    fields: [String; FIELDS.len()],
}

impl Object {
    pub(super) fn new(value: &Value) -> Arc<Self> {
        let field = |path: &str| path.split('.').fold(value, |value, name| &value[name]).as_str().map(str::to_owned);
        let fields = FIELDS.map(|path| field(path).unwrap_or_default());
        Arc::new(Self { json: value.to_string(), labels: value["metadata"]["labels"].clone(), fields })
    }

    pub(super) fn value(&self) -> Value {
        serde_json::from_str(&self.json).expect("stored objects are JSON")
    }

    pub(super) fn label(&self, name: &str) -> Option<&str> {
        self.labels[name].as_str()
    }

    pub(super) fn field(&self, name: &str) -> &str {
        FIELDS.iter().zip(&self.fields).find(|(field, _)| **field == name).map_or("", |(_, value)| value)
    }
}
