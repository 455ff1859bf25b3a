use numapod_fleet::Reader;

use crate::support::{agent, published, read};

fn moves(pods: &[(&str, u32)], of: &str) -> Option<Vec<String>> {
    read(&published(&agent(pods)), &mut Reader::default(), true).unwrap().fewest_to_move(of)
}

#[test]
fn one_large_pod_is_named_rather_than_several_small_ones() {
    let pods = [("a", 2), ("b", 2), ("c", 2), ("large", 5), ("d", 1), ("e", 1), ("waits", 7)];
    assert_eq!(moves(&pods, "waits").unwrap(), ["large"]);
}

#[test]
fn a_pod_that_would_take_the_room_first_must_move_too() {
    let mut found = moves(&[("a", 7), ("b", 8), ("first", 8), ("second", 8)], "second").unwrap();
    found.sort();
    assert_eq!(found, ["b", "first"]);
}

#[test]
fn none_is_named_for_a_pod_that_is_placed_or_never_could_be() {
    assert_eq!(["a", "huge"].map(|pod| moves(&[("a", 2), ("huge", 9)], pod)), [None, None]);
}
