//! `NAMESPACE/NAME` in an argument.

use numapod_agent::DaemonSetName;

/// Takes only what Kubernetes allows in a name, since it becomes part of a URL.
pub(crate) fn split(text: &str) -> Option<(String, String)> {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_name =
        |name: &str| name.starts_with(is_alphanumeric) && name.chars().all(|c| is_alphanumeric(c) || "-.".contains(c));
    let (namespace, name) = text.split_once('/')?;
    (is_name(namespace) && is_name(name)).then(|| (namespace.into(), name.into()))
}

pub(crate) fn daemon_set(text: &str) -> Result<DaemonSetName, &'static str> {
    let (namespace, name) = split(text).ok_or("expected a namespace and a name, such as numapod-system/numapod")?;
    Ok(DaemonSetName { namespace, name })
}
