//! Reads a container's OCI resources as runc would apply them to cgroup v2.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{DecodeError, Message};

use crate::model::Resources;
use crate::wire::{self, Number, positive};

/// No architecture has half as many. Further ones are skipped.
const MAX_PAGE_SIZES: usize = 32;
/// How OCI says "no limit".
const UNLIMITED: i64 = -1;

pub(crate) fn read(encoded: &Bytes) -> Result<Resources, DecodeError> {
    let wire::Resources { memory, cpu } = wire::Resources::decode(encoded.clone())?;
    let (memory, cpu) = (memory.unwrap_or_default(), cpu.unwrap_or_default());
    let value = |number: Option<Number>| number.map_or(0, |number| number.value);
    let memory_limit = value(memory.limit);
    let mut resources = Resources {
        cpu_shares: positive(value(cpu.shares)),
        cpu_quota_us: positive(value(cpu.quota)),
        cpu_period_us: positive(value(cpu.period)),
        memory_limit_bytes: positive(memory_limit),
        cpus: cpu.cpus,
        mems: cpu.mems,
        hugepage_limits: hugepage_limits(encoded)?,
        oom_group: None,
        swap_max_bytes: swap_max(memory_limit, value(memory.swap)),
    };
    for entry in wire::occurrences(encoded.clone(), wire::Resources::UNIFIED) {
        let wire::UnifiedEntry { file, text } = wire::UnifiedEntry::decode(entry?)?;
        overwrite(&mut resources, &file, text.trim());
    }
    Ok(resources)
}

/// runc writes `unified` last. Text that the kernel would refuse changes nothing.
fn overwrite(resources: &mut Resources, file: &str, text: &str) {
    match file {
        "cpuset.cpus" => resources.cpus = text.into(),
        "cpuset.mems" => resources.mems = text.into(),
        "cpu.max" => {
            let (quota, period) = text.split_once(' ').unwrap_or((text, ""));
            resources.cpu_quota_us = limit(quota).unwrap_or(resources.cpu_quota_us);
            resources.cpu_period_us = period.parse().ok().or(resources.cpu_period_us);
        }
        "memory.max" => resources.memory_limit_bytes = limit(text).unwrap_or(resources.memory_limit_bytes),
        "memory.swap.max" => resources.swap_max_bytes = limit(text).or(resources.swap_max_bytes),
        "memory.oom.group" if matches!(text, "0" | "1") => resources.oom_group = Some(text == "1"),
        _ => {}
    }
}

/// OCI counts memory and swap together, and cgroup v2 swap alone.
fn swap_max(memory: i64, with_swap: i64) -> Option<Option<u64>> {
    match (memory, with_swap) {
        (UNLIMITED, 0) | (_, UNLIMITED) => Some(None),
        (UNLIMITED, _) => positive(with_swap).map(Some),
        _ => positive(with_swap)?.checked_sub(positive(memory)?).map(Some),
    }
}

fn hugepage_limits(encoded: &Bytes) -> Result<Vec<(u64, u64)>, DecodeError> {
    let mut limits = BTreeMap::new();
    for entry in wire::occurrences(encoded.clone(), wire::Resources::HUGEPAGE_LIMITS) {
        let wire::HugepageLimit { page_size, bytes } = wire::HugepageLimit::decode(entry?)?;
        let page_bytes = page_size.strip_suffix('B').and_then(scaled);
        if let Some(page_bytes) = page_bytes.filter(|page| limits.len() < MAX_PAGE_SIZES || limits.contains_key(page)) {
            limits.insert(page_bytes, bytes);
        }
    }
    Ok(limits.into_iter().collect())
}

/// The inner `None` is `max`.
fn limit(text: &str) -> Option<Option<u64>> {
    if text == "max" { Some(None) } else { scaled(text).map(Some) }
}

/// A number that may end in one of the kernel's binary suffixes, such as `2M`.
fn scaled(text: &str) -> Option<u64> {
    let suffix = text.chars().next_back()?.to_ascii_uppercase();
    match "KMGTPE".chars().zip(1..).find(|&(known, _)| known == suffix) {
        Some((_, power)) => text[..text.len() - 1].parse::<u64>().ok()?.checked_mul(1024_u64.pow(power)),
        None => text.parse().ok(),
    }
}
