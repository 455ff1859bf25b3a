//! The answers to one evaluation's queries, and why a pod may have no usable value.

use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("no series has this pod's label")]
    Missing,
    #[error("the sample is stale")]
    Stale,
    #[error("the value is NaN or infinite")]
    NotFinite,
    #[error("ambiguous: several series have this pod's label; aggregate by (pod)")]
    Ambiguous,
    #[error("the query failed: {0}")]
    Failed(String),
}

pub(crate) type Reading = Result<f64, Unusable>;

/// One query's value for each pod name.
pub(crate) type Answer = Result<HashMap<String, Reading>, Unusable>;

/// Answers by the text of their query.
#[derive(Debug, Default)]
pub(crate) struct Readings(pub(crate) HashMap<String, Answer>);

impl Readings {
    pub(crate) fn get(&self, query: &str, pod: &str) -> Reading {
        let answer = self.0.get(query).ok_or(Unusable::Missing)?.as_ref().map_err(Unusable::clone)?;
        answer.get(pod).cloned().unwrap_or(Err(Unusable::Missing))
    }
}
