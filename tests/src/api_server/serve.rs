//! Answers one request from the store.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes};
use axum::extract::State as Extract;
use axum::http::{StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::object::Key;
use super::patch;
use super::request::{Refusal, Request, Verb};
use super::selector::Selector;
use super::state::{Shared, State};
use super::store::Store;

pub(super) async fn handle(Extract(state): Extract<Shared>, head: Parts, body: Bytes) -> Response {
    let request = Request::parse(&head, &body);
    let delay = {
        let mut state = state.lock();
        state.log.push(request.clone());
        state.delay
    };
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let (code, body) = match answer(&mut state.lock(), &request) {
        Ok(body) if request.verb == Verb::Create => (StatusCode::CREATED, body),
        Ok(body) => (StatusCode::OK, body),
        Err(refusal) => {
            (StatusCode::from_u16(refusal.code).expect("an HTTP status"), refusal.status.to_string().into())
        }
    };
    (code, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn answer(state: &mut State, request: &Request) -> Result<Body, Refusal> {
    if state.down {
        return Err(Refusal::new(503, "the server is currently unable to handle the request"));
    }
    if let Some(refusal) = state.scripts.iter_mut().find_map(|script| script(request)) {
        return Err(refusal);
    }
    let store = &mut state.store;
    let key = Key::new(&request.plural, &request.namespace, &request.name);
    let missing = || Refusal::new(404, &format!("{} {:?} not found", request.plural, request.name));
    let object = match request.verb {
        Verb::Get if request.path.trim_end_matches('/') == "/version" => version(state.minor_version),
        Verb::Get => store.read(&key).ok_or_else(missing)?,
        Verb::List => return Ok(list(store, request)?.into()),
        Verb::Watch => {
            let since = request.parameter("resourceVersion").parse().unwrap_or(0);
            return Ok(Body::new(Lines(store.watch(Selector::of(request)?, since))));
        }
        Verb::Create if request.subresource == "binding" => {
            let mut pod = store.read(&key).ok_or_else(missing)?;
            if !pod["spec"]["nodeName"].is_null() {
                return Err(Refusal::new(409, "the pod is already assigned to a node"));
            }
            pod["spec"]["nodeName"] = request.body["target"]["name"].clone();
            store.write(key, pod);
            json!({"apiVersion": "v1", "kind": "Status", "status": "Success", "code": 201})
        }
        Verb::Create => create(store, request)?,
        Verb::Update | Verb::Patch => {
            let mut changed = change(store.read(&key).ok_or_else(missing)?, request)?;
            if let Some(admit) = state.admission.filter(|_| request.subresource == "resize") {
                admit(&mut changed);
            }
            if request.parameter("dryRun").is_empty() { store.write(key, changed) } else { changed }
        }
        Verb::Delete => store.delete(&key).ok_or_else(missing)?,
    };
    Ok(object.to_string().into())
}

fn version(minor: u32) -> Value {
    json!({
        "major": "1", "minor": minor.to_string(), "gitVersion": format!("v1.{minor}.0"), "gitCommit": "",
        "gitTreeState": "clean", "buildDate": "", "goVersion": "", "compiler": "gc", "platform": "linux/amd64",
    })
}

/// One page. The `continue` token holds the first page's version and the next object's key.
fn list(store: &Store, request: &Request) -> Result<String, Refusal> {
    let selector = Selector::of(request)?;
    let limit = request.parameter("limit").parse().ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
    let (version, first) = match request.parameter("continue").splitn(3, '/').collect::<Vec<_>>()[..] {
        [version, namespace, name] => (version.to_owned(), Key::new(&request.plural, namespace, name)),
        _ => (store.version().to_string(), Key::new(&request.plural, &request.namespace, "")),
    };
    let mut matching = store.starting_at(&first).filter(|(key, object)| selector.matches(key, object));
    let items: Vec<&str> = matching.by_ref().take(limit).map(|(_, object)| object.json.as_str()).collect();
    let mut metadata = json!({"resourceVersion": version});
    if let Some((next, _)) = matching.next() {
        metadata["continue"] = format!("{version}/{}/{}", next.namespace, next.name).into();
    }
    Ok(format!(r#"{{"apiVersion":"v1","kind":"List","metadata":{metadata},"items":[{}]}}"#, items.join(",")))
}

fn create(store: &mut Store, request: &Request) -> Result<Value, Refusal> {
    let mut object = request.body.clone();
    let name = match (object["metadata"]["name"].as_str(), object["metadata"]["generateName"].as_str()) {
        (Some(name), _) => name.to_owned(),
        (None, Some(prefix)) => format!("{prefix}{:08}", store.version()),
        (None, None) => return Err(Refusal::new(422, "name or generateName is required")),
    };
    let key = Key::new(&request.plural, &request.namespace, &name);
    if store.read(&key).is_some() {
        let message = format!("{} {name:?} already exists", request.plural);
        return Err(Refusal::new(409, &message).with_reason("AlreadyExists"));
    }
    object["metadata"]["name"] = name.into();
    if !request.namespace.is_empty() {
        object["metadata"]["namespace"] = request.namespace.as_str().into();
    }
    if request.path.starts_with("/apis/events.k8s.io/") {
        store.write(key, core_event(object.clone()));
        return Ok(object);
    }
    Ok(store.write(key, object))
}

/// Both groups of events share one store. This is an event of `events.k8s.io` as the core group shows it.
fn core_event(mut event: Value) -> Value {
    event["apiVersion"] = "v1".into();
    for (new, core) in
        [("regarding", "involvedObject"), ("note", "message"), ("reportingController", "reportingComponent")]
    {
        event[core] = event.as_object_mut().and_then(|fields| fields.remove(new)).unwrap_or_default();
    }
    event
}

/// The object after an update or patch, which changes only the part that its subresource owns.
fn change(mut stored: Value, request: &Request) -> Result<Value, Refusal> {
    for precondition in ["resourceVersion", "uid"] {
        if request.body["metadata"].get(precondition).is_some_and(|sent| *sent != stored["metadata"][precondition]) {
            return Err(Refusal::new(409, "the object has been modified"));
        }
    }
    let mut sent = stored.clone();
    match (request.verb, request.content_type.as_str()) {
        (Verb::Update, _) if request.body.is_object() => sent = request.body.clone(),
        (_, "application/merge-patch+json") => patch::merge(&mut sent, &request.body, false),
        (_, "application/strategic-merge-patch+json") => patch::merge(&mut sent, &request.body, true),
        (_, other) => return Err(Refusal::new(415, &format!("cannot apply a body of type {other:?}"))),
    }
    match request.subresource.as_str() {
        "status" => stored["status"] = sent["status"].take(),
        "resize" => stored["spec"] = sent["spec"].take(),
        // It has no subresource for its status.
        _ if request.plural == "nodeplacements" => stored = sent,
        _ => {
            let status = stored.get_mut("status").map_or(Value::Null, Value::take);
            patch::merge(&mut sent, &json!({"status": null}), false);
            patch::merge(&mut sent, &json!({"status": status}), false);
            stored = sent;
        }
    }
    Ok(stored)
}

/// The body of a watch: one event a line, until the store ends it.
struct Lines(UnboundedReceiver<String>);

impl hyper::body::Body for Lines {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(cx).map(|line| line.map(|line| Ok(Frame::data(line.into()))))
    }
}
