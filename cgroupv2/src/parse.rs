//! One parser for each format of cgroup file. `None` means that the text is not in that format.

use std::{collections::BTreeMap, str::FromStr};

use numapod_topology::NodeId;

use crate::{CpuMax, Partition};

/// A number, or a list of CPUs or nodes.
pub(crate) fn value<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// A number, or `max`.
pub(crate) fn limit(text: &str) -> Option<Option<u64>> {
    if text == "max" { Some(None) } else { value(text).map(Some) }
}

/// `0` or `1`.
pub(crate) fn flag(text: &str) -> Option<bool> {
    value::<u8>(text).map(|number| number != 0)
}

pub(crate) fn cpu_max(text: &str) -> Option<CpuMax> {
    let (quota, period) = text.split_once(' ')?;
    Some(CpuMax { quota_us: limit(quota)?, period_us: value(period)? })
}

/// Such as `member`, `isolated` or `root invalid (Parent is not a partition root)`.
pub(crate) fn partition(text: &str) -> Option<Partition> {
    match text {
        "member" => Some(Partition::Member),
        "root" => Some(Partition::Root),
        "isolated" => Some(Partition::Isolated),
        _ => {
            let (_, reason) = text.split_once(" invalid")?;
            let reason = reason.strip_prefix(" (").and_then(|rest| rest.strip_suffix(')'));
            Some(Partition::Invalid(reason.unwrap_or("no reason given").to_owned()))
        }
    }
}

/// The values of `keys` among lines of `KEY NUMBER`. A key that is absent counts 0.
pub(crate) fn keyed<const N: usize>(text: &str, keys: [&str; N]) -> Option<[u64; N]> {
    if text.lines().next().is_some_and(|line| !line.contains(' ')) {
        return None;
    }
    let mut values = [0; N];
    for (key, found) in keys.into_iter().zip(&mut values) {
        // A search, since splitting the 60 lines of `memory.stat` costs more than reading it.
        let mut line_starts = text.match_indices(key).filter(|&(at, _)| at == 0 || text[..at].ends_with('\n'));
        if let Some(rest) = line_starts.find_map(|(at, _)| text[at + key.len()..].strip_prefix(' ')) {
            *found = value(rest.lines().next()?)?;
        }
    }
    Some(values)
}

/// `cgroup.events`.
pub(crate) fn populated(text: &str) -> Option<bool> {
    keyed(text, ["populated"]).map(|[populated]| populated != 0)
}

/// The sum of `keys` for each node, among lines of `KEY N0=NUMBER N1=NUMBER`.
pub(crate) fn by_node(text: &str, keys: &[&str]) -> Option<BTreeMap<NodeId, u64>> {
    let mut sums = BTreeMap::<NodeId, u64>::new();
    for (_, fields) in text.lines().filter_map(|line| line.split_once(' ')).filter(|(key, _)| keys.contains(key)) {
        for field in fields.split_ascii_whitespace() {
            let (node, bytes) = field.strip_prefix('N')?.split_once('=')?;
            let sum = sums.entry(NodeId(value(node)?)).or_default();
            *sum = sum.saturating_add(value(bytes)?);
        }
    }
    Some(sums)
}

/// The `some avg10` of a pressure file, as a ratio.
pub(crate) fn pressure(text: &str) -> Option<f64> {
    some_pressure::<f64>(text, "avg10=").map(|percent| percent / 100.0)
}

/// The `some total` of a pressure file, in microseconds.
pub(crate) fn pressure_total(text: &str) -> Option<u64> {
    some_pressure(text, "total=")
}

fn some_pressure<T: FromStr>(text: &str, key: &str) -> Option<T> {
    let fields = text.lines().find_map(|line| line.strip_prefix("some "))?;
    value(fields.split(' ').find_map(|field| field.strip_prefix(key))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_matched_whole() {
        let text = "inactive_file 1\nanon_thp 2\nactive_file 3\nanon 4";
        assert_eq!(keyed(text, ["active_file", "anon", "inactive_file", "file"]), Some([3, 4, 1, 0]));
    }

    #[test]
    fn text_in_another_format_is_not_taken_for_zeros() {
        assert_eq!(["max", "anon lots", "anon "].map(|text| keyed(text, ["anon"])), [None; 3]);
    }
}
