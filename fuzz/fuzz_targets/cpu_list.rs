//! The CPU list parser agrees with a plain reading of the text, and what it prints reads back.

#![no_main]

use std::collections::BTreeSet;

use libfuzzer_sys::fuzz_target;
use numapod_topology::{CpuSet, ID_LIMIT};

/// The ranges of a list as the kernel writes it. The parser may accept more, such as spaces.
fn plain_ranges(text: &str) -> Option<BTreeSet<(u32, u32)>> {
    let id = |text: &str| text.parse().ok().filter(|id| *id < ID_LIMIT && text.bytes().all(|it| it.is_ascii_digit()));
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some((id(first)?, id(last)?)).filter(|(first, last)| first <= last)
    };
    text.split(',').map(range).collect()
}

fuzz_target!(|text: &str| {
    let parsed = text.parse::<CpuSet>();
    if let Some(ranges) = plain_ranges(text) {
        let mut expected = vec![false; ID_LIMIT as usize];
        ranges.into_iter().for_each(|(first, last)| expected[first as usize..=last as usize].fill(true));
        let set = parsed.as_ref().expect("a well-formed list is accepted");
        assert!(set.iter().all(|cpu| expected[cpu.0 as usize]));
        assert_eq!(set.len(), expected.into_iter().map(usize::from).sum::<usize>());
    }
    match parsed {
        Ok(set) => {
            let printed = set.to_string();
            assert!(printed.len() <= text.len(), "the printed form is the shortest");
            assert_eq!(printed.parse::<CpuSet>().expect("a printed list reads back"), set);
            assert_eq!(set.iter().collect::<CpuSet>(), set);
            let mask = set.to_le_bytes();
            assert!(set.iter().all(|cpu| mask[cpu.0 as usize / 8] & (1 << (cpu.0 % 8)) != 0));
            assert_eq!(mask.iter().map(|byte| byte.count_ones() as usize).sum::<usize>(), set.len());
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control), "an error is one plain line"),
    }
});
