//! Findings, in the words that `status`, `audit`, `explain` and `release` share.

use std::fmt;

use numapod_api::v1;
use numapod_node::FindingKind;

use crate::output::{Table, or_dash};
use crate::word::Word;

pub(crate) struct Finding {
    pub kind: Word<FindingKind>,
    /// `NAMESPACE/POD`, or a cgroup that is no pod's.
    pub owner: String,
    container: String,
    pub file: String,
    expected: String,
    found: String,
    since: String,
    detail: String,
}

impl From<&v1::Finding> for Finding {
    fn from(finding: &v1::Finding) -> Self {
        let v1::Finding { kind, namespace, pod, container, file, expected, found, since, detail } = finding.clone();
        let owner = if namespace.is_empty() { pod } else { format!("{namespace}/{pod}") };
        let kind = Word::read(&kind, FindingKind::ALL, FindingKind::as_str);
        Self { kind, owner, container, file, expected, found, since, detail }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, owner, container, file, expected, found, detail, .. } = self;
        write!(f, "{kind}: {}", or_dash(owner))?;
        if !container.is_empty() {
            write!(f, ", container {container}")?;
        }
        match (file.is_empty(), expected.is_empty() && found.is_empty()) {
            (true, _) => {}
            (false, true) => write!(f, ": {file}")?,
            (false, false) => write!(f, ": {file} is {}, expected {}", or_dash(found), or_dash(expected))?,
        }
        if detail.is_empty() { Ok(()) } else { write!(f, ": {detail}") }
    }
}

pub(crate) fn read(findings: &[v1::Finding]) -> Vec<Finding> {
    findings.iter().map(Finding::from).collect()
}

pub(crate) fn table(findings: &[Finding]) -> Table {
    let mut table = Table::new(["KIND", "POD", "CONTAINER", "FILE", "EXPECTED", "FOUND", "SINCE", "DETAIL"]);
    for Finding { kind, owner, container, file, expected, found, since, detail } in findings {
        table.row([&kind.to_string(), owner, container, file, expected, found, since, detail].map(or_dash));
    }
    table
}
