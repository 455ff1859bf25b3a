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

pub(crate) fn cpu_max(text: &str) -> Option<CpuMax> {
    let (quota, period) = text.split_once(' ')?;
    Some(CpuMax { quota_us: limit(quota)?, period_us: value(period)? })
}

/// Such as `member`, `isolated` or `root invalid (Parent is not a partition root)`.
pub(crate) fn partition(text: &str) -> Option<Partition> {
    match text {
        "member" => Some(Partition::Member),
        "root" | "isolated" => Some(Partition::Root),
        _ => {
            let (_, reason) = text.split_once(" invalid")?;
            let reason = reason.strip_prefix(" (").and_then(|rest| rest.strip_suffix(')'));
            Some(Partition::Invalid(reason.unwrap_or("no reason given").to_owned()))
        }
    }
}

/// The values of `keys` among lines of `KEY NUMBER`. A key that is absent counts 0.
pub(crate) fn keyed<const N: usize>(text: &str, keys: [&str; N]) -> Option<[u64; N]> {
    let mut values = [0; N];
    for line in text.lines() {
        let (key, number) = line.split_once(' ')?;
        if let Some(index) = keys.iter().position(|wanted| *wanted == key) {
            values[index] = value(number)?;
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
    let fields = text.lines().find_map(|line| line.strip_prefix("some "))?;
    let percent: f64 = value(fields.split(' ').find_map(|field| field.strip_prefix("avg10="))?)?;
    Some(percent / 100.0)
}
