//! The objects, their recent history, and the watches on them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::object::{Key, Object};
use super::request::Refusal;
use super::selector::Selector;

/// Changes kept for watches that start in the past.
const HISTORY: usize = 10_000;

struct Change {
    version: u64,
    key: Key,
    before: Option<Arc<Object>>,
    after: Arc<Object>,
    deleted: bool,
}

struct Watch {
    selector: Selector,
    lines: UnboundedSender<String>,
}

impl Watch {
    fn send(&self, kind: &str, json: &str) {
        // A closed watch is dropped at the next change.
        self.lines.send(format!("{{\"type\":\"{kind}\",\"object\":{json}}}\n")).ok();
    }

    fn tell(&self, change: &Change) {
        let matched = change.before.as_ref().is_some_and(|before| self.selector.matches(&change.key, before));
        let matches = !change.deleted && self.selector.matches(&change.key, &change.after);
        match (matched, matches) {
            (false, false) => {}
            (false, true) => self.send("ADDED", &change.after.json),
            (true, true) => self.send("MODIFIED", &change.after.json),
            (true, false) => self.send("DELETED", &change.after.json),
        }
    }
}

#[derive(Default)]
pub(super) struct Store {
    objects: BTreeMap<Key, Arc<Object>>,
    changes: u64,
    history: VecDeque<Change>,
    watches: Vec<Watch>,
}

impl Store {
    /// Never 0, which means "any version" to a client.
    pub(super) fn version(&self) -> u64 {
        self.changes + 1
    }

    pub(super) fn read(&self, key: &Key) -> Option<Value> {
        self.objects.get(key).map(|object| object.value())
    }

    /// The objects of `first`'s resource, from `first` on.
    pub(super) fn starting_at<'a>(&'a self, first: &'a Key) -> impl Iterator<Item = (&'a Key, &'a Object)> {
        self.objects
            .range(first..)
            .take_while(|(key, _)| key.plural == first.plural)
            .map(|(key, object)| (key, &**object))
    }

    /// Stores an object with the metadata that the server owns. Writing what is there already is no change.
    pub(super) fn write(&mut self, key: Key, mut object: Value) -> Value {
        let old = self.read(&key).unwrap_or_default();
        let defaults = [
            ("uid", json!(format!("00000000-0000-4000-8000-{:012x}", self.version()))),
            ("creationTimestamp", json!("2025-01-01T00:00:00Z")),
            ("generation", json!(1)),
        ];
        for (name, default) in defaults {
            if object["metadata"][name].is_null() {
                object["metadata"][name] = old["metadata"].get(name).cloned().unwrap_or(default);
            }
        }
        let generation = |object: &Value| object["metadata"]["generation"].as_i64().unwrap_or_default();
        if !old.is_null() && old["spec"] != object["spec"] && generation(&object) == generation(&old) {
            object["metadata"]["generation"] = json!(generation(&old) + 1);
        }
        object["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"].clone();
        if object != old {
            self.record(key, &mut object, false);
        }
        object
    }

    pub(super) fn delete(&mut self, key: &Key) -> Option<Value> {
        let mut object = self.read(key)?;
        self.record(key.clone(), &mut object, true);
        Some(object)
    }

    fn record(&mut self, key: Key, object: &mut Value, deleted: bool) {
        self.changes += 1;
        object["metadata"]["resourceVersion"] = self.version().to_string().into();
        let after = Object::new(object);
        let before = if deleted { self.objects.remove(&key) } else { self.objects.insert(key.clone(), after.clone()) };
        let change = Change { version: self.version(), key, before, after, deleted };
        self.watches.retain(|watch| !watch.lines.is_closed());
        self.watches.iter().for_each(|watch| watch.tell(&change));
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(change);
    }

    /// The lines of a watch on changes after version `since`; from 0, each present object comes first.
    pub(super) fn watch(&mut self, selector: Selector, since: u64) -> UnboundedReceiver<String> {
        let (lines, receiver) = unbounded_channel();
        let watch = Watch { selector, lines };
        if since == 0 {
            let present = self.objects.iter().filter(|(key, object)| watch.selector.matches(key, object));
            present.for_each(|(_, object)| watch.send("ADDED", &object.json));
        } else if since < self.version() - self.history.len() as u64 {
            watch.send("ERROR", &Refusal::new(410, "too old resource version").status.to_string());
            return receiver;
        } else {
            self.history.iter().filter(|change| change.version > since).for_each(|change| watch.tell(change));
        }
        self.watches.push(watch);
        receiver
    }

    pub(super) fn end_watches(&mut self) {
        self.watches.clear();
    }

    pub(super) fn compact(&mut self) {
        self.end_watches();
        self.history.clear();
    }
}
