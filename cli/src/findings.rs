//! What is wrong, in the words that `status`, `audit` and `explain` share.

use numapod_api::v1::{Finding, PendingResize};

use crate::output::{Table, or_dash};

/// Whether a pod in this state lacks CPUs that it should have.
pub(crate) fn is_owed_cpus(state: &str) -> bool {
    matches!(state, "waiting" | "short")
}

pub(crate) fn table(findings: &[Finding]) -> Table {
    let mut table = Table::new(["KIND", "POD", "CONTAINER", "FILE", "EXPECTED", "FOUND", "SINCE", "DETAIL"]);
    for finding in findings {
        let Finding { kind, container, file, expected, found, since, detail, .. } = finding;
        table.row([kind, &owner(finding), container, file, expected, found, since, detail].map(or_dash));
    }
    table
}

pub(crate) fn line(finding: &Finding) -> String {
    let Finding { kind, container, file, expected, found, .. } = finding;
    let container = if container.is_empty() { String::new() } else { format!(", container {container}") };
    format!("{kind}: {}{container}: {file} is {}, expected {}", owner(finding), or_dash(found), or_dash(expected))
}

pub(crate) fn resize_line(PendingResize { reason, since, message }: &PendingResize) -> String {
    let part = |lead: &str, text: &str| if text.is_empty() { String::new() } else { format!("{lead}{text}") };
    format!("{}{}{}", reason.replace('_', " "), part(" since ", since), part(": ", message))
}

fn owner(Finding { namespace, pod, .. }: &Finding) -> String {
    if namespace.is_empty() { pod.clone() } else { format!("{namespace}/{pod}") }
}
