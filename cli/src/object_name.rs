//! The names of Kubernetes objects in arguments.

use numapod_agent::DaemonSetName;

/// Takes only what Kubernetes allows in a name, since it becomes part of a URL.
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_name = text.starts_with(is_alphanumeric) && text.chars().all(|c| is_alphanumeric(c) || "-.".contains(c));
    is_name.then(|| text.into()).ok_or("a name has only lower-case letters, digits, dashes and dots")
}

pub(crate) fn split(text: &str) -> Option<(String, String)> {
    let (first, second) = text.split_once('/')?;
    name(first).ok().zip(name(second).ok())
}

pub(crate) fn daemon_set(text: &str) -> Result<DaemonSetName, &'static str> {
    let (namespace, name) = split(text).ok_or("expected a namespace and a name, such as numapod-system/numapod")?;
    Ok(DaemonSetName { namespace, name })
}
