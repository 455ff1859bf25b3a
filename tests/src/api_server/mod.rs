//! A scripted Kubernetes API server on a loopback port, for tests and benchmarks.
//!
//! It stores any resource as JSON and follows the real server where clients depend on it: paged lists, selectors,
//! watches, resource versions, generations and subresources. It validates nothing and runs no controller: the test
//! plays the kubelet, and scripts each refusal. A resource is known by its plural alone, whatever its API group.

mod object;
mod patch;
mod request;
mod selector;
mod serve;
mod state;
mod store;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use self::object::Key;
pub use self::request::{Refusal, Request, Verb};
use self::state::{Shared, State};
use crate::loopback::Loopback;

/// Serves until dropped. Its methods are synchronous, and safe to call from asynchronous tests too.
pub struct ApiServer {
    state: Shared,
    server: Loopback,
    directory: tempfile::TempDir,
}

impl ApiServer {
    /// An empty cluster that reports Kubernetes 1.37.
    pub fn start() -> Self {
        let state = Shared(Arc::new(Mutex::new(State { minor_version: 37, ..State::default() })));
        let server = Loopback::serve(axum::Router::new().fallback(serve::handle).with_state(state.clone()));
        let this = Self { state, server, directory: tempfile::tempdir().expect("a temporary directory") };
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "scripted",
            "clusters": [{"name": "scripted", "cluster": {"server": this.url()}}],
            "users": [{"name": "scripted", "user": {}}],
            "contexts": [{"name": "scripted", "context": {"cluster": "scripted", "user": "scripted"}}],
        });
        std::fs::write(this.kubeconfig(), kubeconfig.to_string()).expect("the kubeconfig is written");
        this
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The path of a kubeconfig file for this server.
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory.path().join("kubeconfig")
    }

    /// Creates or replaces an object, status included. It needs `kind` and `metadata.name`, and `metadata.namespace`
    /// if namespaced. A missing UID, creation time or generation is filled in; a changed spec raises the generation.
    pub fn put(&self, object: Value) {
        let key = Key::of(&object);
        self.state.lock().store.write(key, object);
    }

    /// Changes a stored object in one step, as its controller would. `namespace` is empty for cluster-wide resources.
    pub fn edit(&self, plural: &str, namespace: &str, name: &str, change: impl FnOnce(&mut Value)) {
        let key = Key::new(plural, namespace, name);
        let store = &mut self.state.lock().store;
        let mut object = store.read(&key).unwrap_or_else(|| panic!("no {plural} {namespace}/{name} to edit"));
        change(&mut object);
        store.write(key, object);
    }

    pub fn get(&self, plural: &str, namespace: &str, name: &str) -> Option<Value> {
        self.state.lock().store.read(&Key::new(plural, namespace, name))
    }

    /// Every object of a resource, by namespace and name.
    pub fn list(&self, plural: &str) -> Vec<Value> {
        self.state.lock().store.starting_at(&Key::new(plural, "", "")).map(|(_, object)| object.value()).collect()
    }

    pub fn delete(&self, plural: &str, namespace: &str, name: &str) {
        self.state.lock().store.delete(&Key::new(plural, namespace, name));
    }

    /// Every request so far, refused ones included, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().log.clone()
    }

    /// Shows each request to `script`, which may refuse it. The script must not call this server.
    pub fn script(&self, script: impl FnMut(&Request) -> Option<Refusal> + Send + 'static) {
        self.state.lock().scripts.push(Box::new(script));
    }

    /// Refuses the next `times` uses of a verb on a resource, named as in RBAC: `pods`, `pods/resize`.
    pub fn refuse(&self, verb: Verb, resource: &str, mut times: usize, refusal: Refusal) {
        let resource = resource.to_owned();
        self.script(move |request| {
            if !request.is(verb, &resource) {
                return None;
            }
            times = times.checked_sub(1)?;
            Some(refusal.clone())
        });
    }

    /// Passes each resized pod through `admit`, as a mutating webhook would.
    pub fn mutate_resizes(&self, admit: fn(&mut Value)) {
        self.state.lock().admission = Some(admit);
    }

    pub fn clear_scripts(&self) {
        self.state.lock().scripts.clear();
    }

    /// Holds every new request this long before serving it.
    pub fn set_delay(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    /// During an outage every watch is ended and every request gets a 503. The test can still change objects.
    pub fn set_down(&self, down: bool) {
        let mut state = self.state.lock();
        state.down = down;
        if down {
            state.store.end_watches();
        }
    }

    /// Ends every watch and forgets the history, so that a client which missed a change must list again.
    pub fn compact(&self) {
        self.state.lock().store.compact();
    }

    /// Sets the 1.x that `/version` reports.
    pub fn set_minor_version(&self, minor: u32) {
        self.state.lock().minor_version = minor;
    }
}
