//! Vets a synthetic description before hwloc sees it.
//!
//! hwloc trusts these strings: a large count takes minutes and gigabytes, some `indexes` abort the process,
//! and others are dropped in silence. What passes here is small and has an index for every object.

use crate::{CpuId, CpuSet, ID_LIMIT, machine::MAX_NODES};

const MAX_LEVELS: usize = 16;
const MAX_CPUS: usize = 4096;
/// hwloc's time grows with the square of an object's children.
const MAX_CHILDREN: u32 = 512;

/// Takes a description whose words are apart by single spaces. The error is the cause.
pub(crate) fn check(description: &str) -> Result<(), String> {
    let (mut levels, mut width, mut attached_nodes) = (Vec::new(), 1, 0);
    let mut rest = description;
    while !rest.is_empty() {
        let item;
        (item, rest) = split_item(rest)?;
        let (head, indexes) = split_attributes(item);
        if item.starts_with('[') {
            attached_nodes += width as usize;
            // These number all attached nodes together, so only hwloc knows how many there must be.
            indexes.map_or(Ok(()), |indexes| check_list(indexes).map(drop))?;
        } else if !head.is_empty() {
            let (kind, count) = read_level(head)?;
            width *= count;
            // Only the last level may be interleaved by the types of those above it.
            let types = if rest.is_empty() { &levels[..] } else { &[] };
            indexes.map_or(Ok(()), |indexes| check_indexes(indexes, width, types))?;
            levels.push(kind);
        }
        for (count, limit, what) in [
            (levels.len(), MAX_LEVELS, "levels"),
            (width as usize, MAX_CPUS, "CPUs"),
            (attached_nodes, MAX_NODES, "NUMA nodes"),
        ] {
            if count > limit {
                let at_least = if rest.is_empty() { "" } else { "at least " };
                return Err(format!("it has {at_least}{count} {what}, which is past the limit of {limit}"));
            }
        }
    }
    if levels.is_empty() { Err("it has no levels".into()) } else { Ok(()) }
}

/// hwloc knows `16GiB` but not Kubernetes' `16Gi`, nor fractions, and lets a large size wrap around.
pub(crate) fn with_sizes_in_bytes(description: &str) -> Result<String, String> {
    const SEPARATORS: [char; 3] = [' ', '(', ')'];
    let rewrite = |piece: &str| {
        let attribute = piece.trim_end_matches(SEPARATORS);
        match attribute.split_once('=') {
            Some((name @ ("memory" | "size" | "memorysidecachesize"), size)) if !size.starts_with("0x") => {
                let bytes = bytes(size).ok_or_else(|| format!("{attribute:?} needs a size such as 16Gi or 512MiB"))?;
                Ok(format!("{name}={bytes}{}", &piece[attribute.len()..]))
            }
            _ => Ok(piece.to_owned()),
        }
    };
    description.split_inclusive(SEPARATORS).map(rewrite).collect()
}

fn bytes(size: &str) -> Option<u64> {
    let (number, unit) = size.split_at(size.find(char::is_alphabetic).unwrap_or(size.len()));
    let unit = unit.to_ascii_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000u128), |prefix| (prefix, 1024));
    let (power, _) = (0..).zip(["", "k", "m", "g", "t", "p"]).find(|(_, known)| *known == prefix)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(base.pow(power))? / scale).try_into().ok()
}

/// Splits off `type:count`, `type:count(attributes)`, `(attributes)` or `[attached memory]`.
fn split_item(text: &str) -> Result<(&str, &str), String> {
    let through = |close| text.find(close).map(|at| at + 1).ok_or_else(|| format!("a {close:?} is missing"));
    let end = match text.find([' ', '(', '[']) {
        Some(0) if text.starts_with('[') => through(']')?,
        Some(at) if text[at..].starts_with('(') => through(')')?,
        Some(at) => at,
        None => text.len(),
    };
    Ok((&text[..end], text[end..].trim_start()))
}

/// What precedes an item's attributes, and the value of `indexes` among them.
fn split_attributes(item: &str) -> (&str, Option<&str>) {
    let (head, attributes) = item.split_once('(').unwrap_or((item, ""));
    (head, attributes.rsplit([' ', ')']).find_map(|attribute| attribute.strip_prefix("indexes=")))
}

/// hwloc would read `010` as octal.
fn decimal(text: &str) -> Option<u32> {
    text.parse().ok().filter(|number: &u32| number.to_string() == text)
}

/// A level's type, which may be left out, and its count.
fn read_level(level: &str) -> Result<(&str, u32), String> {
    let (kind, count) = level.split_once(':').unwrap_or(("", level));
    let is_type = !kind.starts_with(|first: char| !first.is_ascii_alphabetic());
    // hwloc takes a memory-side cache for a level, and then aborts.
    if !is_type || kind.to_ascii_lowercase().starts_with("mem") {
        return Err(format!("{kind:?} cannot be a level"));
    }
    decimal(count)
        .filter(|count| (1..=MAX_CHILDREN).contains(count))
        .map(|count| (kind, count))
        .ok_or_else(|| format!("{level:?} needs a count from 1 to {MAX_CHILDREN}"))
}

fn check_indexes(indexes: &str, objects: u32, types: &[&str]) -> Result<(), String> {
    let numbers_all = if indexes.contains('*') {
        interleaves(indexes, objects)
    } else if indexes.starts_with(|first: char| first.is_ascii_alphabetic()) {
        indexes.split(':').all(|name| types.iter().any(|kind| kind.eq_ignore_ascii_case(name)))
    } else {
        check_list(indexes)? == objects
    };
    if numbers_all { Ok(()) } else { Err(format!("indexes={indexes} does not number the level's {objects} objects")) }
}

/// Returns the length of a list of distinct ids.
fn check_list(indexes: &str) -> Result<u32, String> {
    let mut seen = CpuSet::new();
    match indexes.split(',').find(|index| !decimal(index).is_some_and(|index| seen.insert(CpuId(index)))) {
        Some(index) => Err(format!("the index {index:?} is not a distinct number below {ID_LIMIT}")),
        None => Ok(seen.count()),
    }
}

/// Whether `step*count:…` loops visit each object once. The loop of step 1 may be left out.
fn interleaves(indexes: &str, objects: u32) -> bool {
    let parse = |text: &str| text.split_once('*').and_then(|(step, count)| decimal(step).zip(decimal(count)));
    let Some(mut loops) = indexes.split(':').map(parse).collect::<Option<Vec<_>>>() else { return false };
    loops.sort_unstable();
    let covered = loops.iter().try_fold(
        loops[0].0,
        |covered, (step, count)| {
            if *step == covered { covered.checked_mul(*count) } else { None }
        },
    );
    covered == Some(objects)
}
