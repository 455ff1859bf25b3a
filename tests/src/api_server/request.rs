//! A request in the terms of the Kubernetes API, and the ways to refuse one.

use std::collections::BTreeMap;

use axum::http::{Method, header, request::Parts};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    pub path: String,
    /// Empty for a path that names no resource, such as `/version`.
    pub plural: String,
    /// Empty, like `namespace` and `name`, when the path has none.
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub query: BTreeMap<String, String>,
    pub content_type: String,
    /// Null when the request has no JSON body.
    pub body: Value,
}

impl Request {
    pub(super) fn parse(head: &Parts, body: &[u8]) -> Self {
        let segments: Vec<&str> = head.uri.path().split('/').skip(1).collect();
        let (namespace, rest) = match segments.as_slice() {
            ["api", _, "namespaces", namespace, rest @ ..] | ["apis", _, _, "namespaces", namespace, rest @ ..]
                if !rest.is_empty() =>
            {
                (*namespace, rest)
            }
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => ("", rest),
            _ => ("", &[][..]),
        };
        let segment = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let query = crate::loopback::form_fields(head.uri.query().unwrap_or_default().as_bytes());
        let verb = match head.method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if query.get("watch").is_some_and(|watch| watch == "true" || watch == "1") => Verb::Watch,
            _ if rest.len() == 1 => Verb::List,
            _ => Verb::Get,
        };
        let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        Self {
            verb,
            path: head.uri.path().to_owned(),
            plural: segment(0),
            name: segment(1),
            subresource: segment(2),
            namespace: namespace.to_owned(),
            query,
            content_type: content_type.unwrap_or_default().to_owned(),
            body: serde_json::from_slice(body).unwrap_or_default(),
        }
    }

    /// Whether this is `verb` on a resource named as in RBAC: `pods`, `pods/resize`.
    pub fn is(&self, verb: Verb, resource: &str) -> bool {
        let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        self.verb == verb && self.plural == plural && self.subresource == subresource
    }

    /// A query parameter, empty when absent.
    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }
}

/// A failed `Status`, as the API server sends it.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub(super) code: u16,
    pub(super) status: Value,
}

impl Refusal {
    pub fn new(code: u16, message: &str) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            409 => "Conflict",
            410 => "Expired",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => "InternalError",
        };
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": code, "reason": reason, "message": message,
        });
        Self { code, status }
    }

    pub fn with_reason(mut self, reason: &str) -> Self {
        self.status["reason"] = reason.into();
        self
    }

    /// Adds a machine-readable cause, such as `NodeCapacity`.
    pub fn with_cause(mut self, cause: &str) -> Self {
        self.status["details"] = json!({"causes": [{"reason": cause}]});
        self
    }
}
