use std::collections::BTreeSet;

use numapod_topology::{CpuId, CpuSet, ID_LIMIT, ParseSetError};
use proptest::prelude::*;

use crate::{cpus, seeded};

fn models() -> impl Strategy<Value = BTreeSet<CpuId>> {
    prop::collection::btree_set(prop_oneof![8 => 0..140u32, 1 => 0..ID_LIMIT].prop_map(CpuId), 0..60)
}

fn set<'a>(ids: impl IntoIterator<Item = &'a CpuId>) -> CpuSet {
    ids.into_iter().copied().collect()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn sets_agree_with_the_standard_library(a in models(), b in models()) {
        let (x, y) = (set(&a), set(&b));
        prop_assert!(x.iter().eq(a.iter().copied()));
        prop_assert_eq!(&x | &y, set(a.union(&b)));
        prop_assert_eq!(&x & &y, set(a.intersection(&b)));
        prop_assert_eq!(&x - &y, set(a.difference(&b)));
        prop_assert_eq!(x.len(), a.len());
        prop_assert_eq!(x.intersection_len(&y), a.intersection(&b).count());
        prop_assert_eq!(x.is_disjoint(&y), a.is_disjoint(&b));
        prop_assert_eq!(x.is_subset(&y), a.is_subset(&b));
        prop_assert!((&x & &y).is_subset(&y));
        prop_assert_eq!(x.cmp(&y), a.cmp(&b));
        prop_assert_eq!(cpus(&x.to_string()), x);
    }

    #[test]
    fn a_range_holds_its_ends_and_all_between(first in 0..300u32, length in 0..300u32) {
        let last = first + length;
        prop_assert_eq!(cpus(&format!("{first}-{last}")), (first..=last).map(CpuId).collect::<CpuSet>());
    }
}

#[test]
fn lists_are_read_loosely_and_written_as_the_kernel_does() {
    assert_eq!(cpus(" 8, 2-3,0-2 ,9\n").to_string(), "0-3,8-9");
    for list in ["63", "63-64", "0-127", "0-62,64", "1-63,128-191,193", "8191", "0-8191"] {
        assert_eq!(cpus(list).to_string(), list);
    }
    assert_eq!(cpus("\n"), CpuSet::new());
    assert_eq!(format!("{:5}|", cpus("1-2")), "1-2  |");
}

#[test]
fn a_bad_list_names_the_item_at_fault() {
    let error = |list: &str| list.parse::<CpuSet>().unwrap_err();
    assert_eq!(error("0,x"), ParseSetError::Malformed("x".into()));
    assert_eq!(error("1,,2"), ParseSetError::Malformed(String::new()));
    assert_eq!(error("-1"), ParseSetError::Malformed("-1".into()));
    assert_eq!(error("0,5-3"), ParseSetError::Backwards("5-3".into()));
    assert_eq!(error("0-8192"), ParseSetError::TooLarge("0-8192".into()));
    assert_eq!(error("99999999999"), ParseSetError::TooLarge("99999999999".into()));
}

#[test]
fn an_impossible_id_is_never_a_member() {
    let mut set = CpuSet::new();
    assert!(!set.insert(CpuId(u32::MAX)));
    assert!(set.is_empty());
}

#[test]
fn removing_the_last_id_leaves_the_empty_set() {
    let mut set = cpus("700");
    assert!(set.remove(CpuId(700)));
    assert_eq!(set, CpuSet::new());
}

#[test]
fn the_mask_for_systemd_has_the_lowest_byte_first() {
    assert_eq!(cpus("10-23").to_le_bytes(), [0x00, 0xfc, 0xff]);
    assert_eq!(cpus("0,64").to_le_bytes(), [1, 0, 0, 0, 0, 0, 0, 0, 1]);
}

#[test]
fn a_bare_number_is_a_list_of_one() {
    assert_eq!(serde_json::from_str::<CpuSet>("3").unwrap(), cpus("3"));
}
