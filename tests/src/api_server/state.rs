//! What the test and the server's handler share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;

use super::request::{Refusal, Request};
use super::store::Store;

pub(super) type Script = Box<dyn FnMut(&Request) -> Option<Refusal> + Send>;

#[derive(Default)]
pub(super) struct State {
    pub(super) store: Store,
    pub(super) log: Vec<Request>,
    pub(super) scripts: Vec<Script>,
    pub(super) admission: Option<fn(&mut Value)>,
    pub(super) delay: Duration,
    pub(super) down: bool,
    pub(super) minor_version: u32,
}

#[derive(Clone)]
pub(super) struct Shared(pub(super) Arc<Mutex<State>>);

impl Shared {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
