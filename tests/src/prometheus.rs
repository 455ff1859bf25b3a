//! A scripted Prometheus on a loopback port. It evaluates nothing: a test says what each query returns.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{Method, StatusCode, header, request::Parts};
use serde_json::{Value, json};

use crate::loopback::{Loopback, form_fields};

#[derive(Clone, Debug)]
pub struct Query {
    pub text: String,
    pub is_post: bool,
    pub path: String,
    pub url_parameters: BTreeMap<String, String>,
    pub authorization: Option<String>,
}

#[derive(Clone)]
pub enum Answer {
    /// A value for each `pod` label, this old.
    Samples(Vec<(String, f64)>, Duration),
    /// An HTTP status and body.
    Raw(u16, String),
}

#[derive(Default)]
struct Script {
    answers: BTreeMap<String, Answer>,
    log: Vec<Query>,
}

pub struct Prometheus {
    script: Arc<Mutex<Script>>,
    server: Loopback,
}

impl Prometheus {
    pub fn start() -> Self {
        let script = Arc::<Mutex<Script>>::default();
        let server = Loopback::serve(axum::Router::new().fallback(handle).with_state(script.clone()));
        Self { script, server }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Sets the answer to queries that contain `fragment`. Any other query finds no series.
    pub fn answer(&self, fragment: &str, answer: Answer) {
        lock(&self.script).answers.insert(fragment.to_owned(), answer);
    }

    /// Answers with a fresh value for each pod.
    pub fn set(&self, fragment: &str, values: &[(&str, f64)]) {
        let samples = values.iter().map(|&(pod, value)| (pod.to_owned(), value)).collect();
        self.answer(fragment, Answer::Samples(samples, Duration::ZERO));
    }

    /// Every query so far, oldest first.
    pub fn queries(&self) -> Vec<Query> {
        lock(&self.script).log.clone()
    }
}

fn lock(script: &Mutex<Script>) -> MutexGuard<'_, Script> {
    script.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn handle(State(script): State<Arc<Mutex<Script>>>, head: Parts, body: Bytes) -> (StatusCode, String) {
    let url_parameters = form_fields(head.uri.query().unwrap_or_default().as_bytes());
    let query = Query {
        text: form_fields(&body).remove("query").or_else(|| url_parameters.get("query").cloned()).unwrap_or_default(),
        is_post: head.method == Method::POST,
        path: head.uri.path().to_owned(),
        url_parameters,
        authorization: head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()).map(Into::into),
    };
    let mut script = lock(&script);
    let answer = script.answers.iter().find(|(fragment, _)| query.text.contains(*fragment));
    let reply = match answer.map(|(_, answer)| answer) {
        Some(Answer::Raw(code, body)) => (StatusCode::from_u16(*code).expect("an HTTP status"), body.clone()),
        Some(Answer::Samples(samples, age)) => (StatusCode::OK, vector(samples, *age)),
        None => (StatusCode::OK, vector(&[], Duration::ZERO)),
    };
    script.log.push(query);
    reply
}

fn vector(samples: &[(String, f64)], age: Duration) -> String {
    let time = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() - age).as_secs_f64();
    let series = |(pod, value): &(String, f64)| json!({"metric": {"pod": pod}, "value": [time, value.to_string()]});
    let result: Vec<Value> = samples.iter().map(series).collect();
    json!({"status": "success", "data": {"resultType": "vector", "result": result}}).to_string()
}
