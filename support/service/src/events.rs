//! Kubernetes events, within the limits at which `events.k8s.io` would refuse them.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{self, EventType, Recorder, Reporter};

const MAX_NOTE_BYTES: usize = 1024;
const MAX_INSTANCE_BYTES: usize = 128;
/// An event is named after its object, with a dot and 16 digits, and a name may have 253 bytes.
const MAX_NAME_BYTES: usize = 236;
/// The API requires one. What happened is in the reason.
const ACTION: &str = "Reconcile";

pub struct Event {
    pub regarding: ObjectReference,
    pub related: Option<ObjectReference>,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

/// `component` is the program, and `instance` its node or replica.
pub async fn publish(client: &Client, component: &str, instance: &str, event: Event) -> kube::Result<()> {
    let Event { mut regarding, related, is_warning, reason, mut message } = event;
    if message.len() > MAX_NOTE_BYTES {
        message = format!("{}...", prefix(&message, MAX_NOTE_BYTES - "...".len()));
    }
    // The UID still identifies the object.
    if let Some(name) = regarding.name.as_mut().filter(|name| name.len() > MAX_NAME_BYTES) {
        *name = prefix(name, MAX_NAME_BYTES).trim_end_matches(['-', '.']).to_owned();
    }
    let type_ = if is_warning { EventType::Warning } else { EventType::Normal };
    let event = events::Event { type_, reason, note: Some(message), action: ACTION.into(), secondary: related };
    let instance = Some(prefix(instance, MAX_INSTANCE_BYTES).to_owned());
    // A recorder that is kept counts a later event of the same reason as a repeat, and drops its message. Ours differ
    // in their messages, such as the sizes of two resizes, so each gets a new one.
    Recorder::new(client.clone(), Reporter { controller: component.into(), instance }).publish(&event, &regarding).await
}

/// A pod, as `regarding` or `related`.
pub fn pod(namespace: &str, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}

fn prefix(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
