//! The quantity parser agrees with 128-bit arithmetic and with itself across units, and what it prints reads back.

#![no_main]

// The module stands alone. Taking it by path spares an instrumented build of the whole Kubernetes API.
#[path = "../../logic/podspec/src/quantity.rs"]
#[allow(dead_code)]
mod quantity;

use libfuzzer_sys::fuzz_target;
use quantity::{format_bytes, format_millis, parse_bytes, parse_millis};

/// The value in thousandths, rounded up, for the spellings and sizes that 128 bits can work out.
fn exact_millis(text: &str) -> Option<u128> {
    let (number, suffix) = text.split_at(text.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (power_of_two, power_of_ten): (u32, i32) = match suffix {
        "" => (0, 0),
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        _ => match ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).find(|(name, _)| *name == suffix) {
            Some((_, index)) => (10 * index, 0),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        },
    };
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << power_of_two)?;
    let exponent = power_of_ten + 3 - i32::try_from(fraction.len()).ok()?;
    let factor = 10_u128.checked_pow(exponent.unsigned_abs())?;
    if exponent < 0 { Some(digits.div_ceil(factor)) } else { digits.checked_mul(factor) }
}

fuzz_target!(|text: &str| {
    let (millis, bytes) = (parse_millis(text), parse_bytes(text));
    if let Some(exact) = exact_millis(text).filter(|_| text.len() <= 64) {
        let in_range = |value: u128| i64::try_from(value).ok().map(i64::unsigned_abs);
        assert_eq!(millis.ok(), in_range(exact));
        assert_eq!(bytes.ok(), in_range(exact.div_ceil(1000)));
    }
    if let Ok(millis) = millis {
        assert_eq!(parse_millis(&format_millis(millis)), Ok(millis));
        assert_eq!(bytes, Ok(millis.div_ceil(1000)));
    }
    if let Ok(bytes) = bytes {
        assert_eq!(parse_bytes(&format_bytes(bytes)), Ok(bytes));
    }
});
