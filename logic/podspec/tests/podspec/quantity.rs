use numapod_podspec::quantity::{Error, format_bytes, format_millis, parse_bytes, parse_millis};
use proptest::prelude::*;

use crate::fixture::{GI, MI, seeded};

#[test]
fn every_spelling_of_two_cpus_is_the_same() {
    for text in ["2", "2.0", "2.", "+2", "2000m", "0.002k", "2e0", "20E-1", "2000000u", "2000000000n", "002", " 2 "] {
        assert_eq!(parse_millis(text), Ok(2000), "{text}");
    }
}

#[test]
fn bytes_are_exact_where_a_float_would_not_be() {
    let cases = [
        ("1e9", 1_000_000_000),
        ("1.5Gi", 1536 * MI),
        (".5Ki", 512),
        ("1E", 1_000_000_000_000_000_000),
        ("1E3", 1000),
        ("7Ei", 7 << 60),
        ("9007199254740993", (1 << 53) + 1),
        ("9223372036854775807", i64::MAX.unsigned_abs()),
        ("0.000000000931322574615478515625Gi", 1),
    ];
    for (text, bytes) in cases {
        assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
    }
}

#[test]
fn fractions_of_a_unit_round_up() {
    assert_eq!(parse_millis("1n"), Ok(1));
    assert_eq!(parse_millis("2.0001"), Ok(2001));
    assert_eq!(parse_bytes("1288490188800m"), Ok(1_288_490_189));
    assert_eq!(parse_bytes("1.2Gi"), Ok(1_288_490_189));
    assert_eq!(parse_bytes("1e-2000000000"), Ok(1));
    assert_eq!(parse_bytes("-0e2000000000"), Ok(0));
}

#[test]
fn what_is_no_amount_is_refused_with_its_cause() {
    for text in ["", ".", "m", "1K", "1gi", "1GB", "1 Gi", "1e", "1e1.5", "1.2.3", "0x10", "1,5", "NaN", "--1", "٣"] {
        assert_eq!(parse_bytes(text), Err(Error::Malformed), "{text}");
    }
    for text in ["8Ei", "9223372036854775808", "1e19", "1e2000000000", "99999999999999999999999999"] {
        assert_eq!(parse_bytes(text), Err(Error::TooLarge), "{text}");
    }
    assert_eq!(parse_millis("1e16"), Err(Error::TooLarge));
    assert_eq!(parse_millis("-1m"), Err(Error::Negative));
    assert_eq!(parse_bytes(&"0".repeat(1 << 20)), Err(Error::TooLong));
}

#[test]
fn amounts_print_in_their_shortest_exact_form() {
    assert_eq!([0, 500, 3000, 1500].map(format_millis), ["0", "500m", "3", "1500m"]);
    assert_eq!([0, 1000, 1024, 1536 * MI, 2 * GI].map(format_bytes), ["0", "1000", "1Ki", "1536Mi", "2Gi"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn printed_amounts_parse_back(value in 0..=i64::MAX.unsigned_abs(), zeros in 0..63_u32) {
        let value = value >> zeros << zeros;
        prop_assert_eq!(parse_millis(&format_millis(value)), Ok(value));
        prop_assert_eq!(parse_bytes(&format_bytes(value)), Ok(value));
    }

    #[test]
    fn parsing_agrees_with_wide_integers(whole in 0..100_000_u128, millionths in 0..1_000_000_u128, power in 0..6_usize) {
        let text = format!("{whole}.{millionths:06}{}", ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power]);
        let exact = ((whole * 1_000_000 + millionths) << (10 * (power + 1))).div_ceil(1_000_000);
        let expected = i64::try_from(exact).map(i64::unsigned_abs).map_err(|_| Error::TooLarge);
        prop_assert_eq!(parse_bytes(&text), expected);
    }

    #[test]
    fn both_units_agree_on_any_text(text in "[-+.0-9eEiKMGmnué ]{0,8}|[0-9]{0,30}[.][0-9]{0,30}(Ei|n|e-?[0-9]{1,11})") {
        if let Ok(millis) = parse_millis(&text) {
            prop_assert_eq!(parse_bytes(&text), Ok(millis.div_ceil(1000)));
        }
    }
}
