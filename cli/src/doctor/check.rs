//! The result of one check.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Grade {
    Ok,
    /// The agent works, but less well than it could.
    Warn,
    /// The agent cannot do what it is configured to do.
    Fail,
}

#[derive(Debug, Serialize)]
pub(super) struct Check {
    pub name: &'static str,
    pub result: Grade,
    pub detail: String,
    /// Empty when there is nothing to mend.
    pub fix: String,
}

impl Check {
    pub(super) fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, result: Grade::Ok, detail: detail.into(), fix: String::new() }
    }

    pub(super) fn warn(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { name, result: Grade::Warn, detail: detail.into(), fix: fix.into() }
    }

    pub(super) fn fail(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { result: Grade::Fail, ..Self::warn(name, detail, fix) }
    }
}
