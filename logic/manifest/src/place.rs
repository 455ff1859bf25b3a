//! Where a value came from, so that a fault found later still names its file, line and field.

use std::fmt;

use anyhow::anyhow;
use serde::de::DeserializeOwned;

use crate::document::Origin;
use crate::input::Input;
use crate::json::Json;
use crate::locate::line_of;

/// The API server's limit on a request. Decoding takes many times an object's size.
const MAX_OBJECT_MIB: usize = 3;

/// A value in a file.
#[derive(Clone)]
pub(crate) struct Place<'a> {
    pub input: &'a Input,
    document: Origin,
    /// Such as `items[2].spec`; empty for the document itself.
    path: String,
}

/// Shows as the field and the cause.
pub(crate) struct Fault<'a> {
    place: Place<'a>,
    cause: String,
}

impl<'a> Place<'a> {
    pub(crate) fn new(input: &'a Input, document: Origin) -> Self {
        Self { input, document, path: String::new() }
    }

    pub(crate) fn join(&self, field: &str) -> Self {
        let dot = if self.path.is_empty() || field.starts_with('[') { "" } else { "." };
        Self { input: self.input, document: self.document.clone(), path: format!("{}{dot}{field}", self.path) }
    }

    pub(crate) fn fault(&self, cause: impl fmt::Display) -> Fault<'a> {
        Fault { place: self.clone(), cause: cause.to_string() }
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, object: Json<'_>) -> Result<T, Fault<'a>> {
        if object.0.len() > MAX_OBJECT_MIB << 20 {
            return Err(self.fault(format!("the object is past the limit of {MAX_OBJECT_MIB} MiB")));
        }
        serde_path_to_error::deserialize(object.to_value().map_err(|cause| self.fault(cause))?).map_err(|error| {
            let cause = error.inner().to_string();
            // YAML reads `off`, `true` and `1.0` as something other than text, and the API server refuses them too.
            let wants_quotes = cause.ends_with("expected a string") && cause.contains('`');
            self.join(&error.path().to_string()).fault(cause + if wants_quotes { "; put it in quotes" } else { "" })
        })
    }
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.place.path.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.place.path, self.cause)
    }
}

impl From<Fault<'_>> for anyhow::Error {
    fn from(fault: Fault<'_>) -> Self {
        let Place { input, document, path } = &fault.place;
        let line = line_of(input, document, path).map(|line| format!("line {line}: "));
        anyhow!("{}: {}{fault}", input.name, line.unwrap_or_default())
    }
}
