//! Kubernetes quantities, parsed and printed exactly.
//!
//! No float is involved: a value is a row of decimal digits and a power of ten. Like Kubernetes, parsing rounds up to
//! the unit asked for, so that a request is never under-counted.

/// Kubernetes keeps amounts as signed 64-bit integers.
const MAX_VALUE: u64 = i64::MAX.unsigned_abs();
/// Far above any real spelling, which has at most 19 digits, 9 decimals and a suffix.
const MAX_LENGTH: usize = 64;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [(&str, i64); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// Why a text is no amount of a resource. Each message follows the text that it is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("is not a quantity such as 2, 500m or 1.5Gi")]
    Malformed,
    #[error("is negative")]
    Negative,
    #[error("is too large")]
    TooLarge,
    #[error("is longer than {MAX_LENGTH} characters")]
    TooLong,
}

/// An amount of CPU in millicores.
pub fn parse_millis(text: &str) -> Result<u64, Error> {
    parse(text, 3)
}

/// An amount in whole units: bytes, or a count.
pub fn parse_bytes(text: &str) -> Result<u64, Error> {
    parse(text, 0)
}

/// `3` or `1500m`.
pub fn format_millis(millis: u64) -> String {
    if millis.is_multiple_of(1000) { (millis / 1000).to_string() } else { format!("{millis}m") }
}

/// The exact amount, with the largest binary suffix that divides it: `1536Mi`.
pub fn format_bytes(bytes: u64) -> String {
    match binary_units().find(|(unit, _)| bytes >= *unit && bytes.is_multiple_of(*unit)) {
        Some((unit, suffix)) => format!("{}{suffix}", bytes / unit),
        None => bytes.to_string(),
    }
}

/// Largest first.
fn binary_units() -> impl Iterator<Item = (u64, &'static str)> {
    BINARY_SUFFIXES.into_iter().enumerate().rev().map(|(index, suffix)| (1 << (10 * (index + 1)), suffix))
}

/// The value times `10^scale`, rounded up.
fn parse(text: &str, scale: i64) -> Result<u64, Error> {
    let text = text.trim();
    if text.len() > MAX_LENGTH {
        return Err(Error::TooLong);
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, rest) = split_digits(unsigned);
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return Err(Error::Malformed);
    }
    let (powers_of_1024, power_of_ten) = parse_suffix(suffix)?;

    let mut digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0').collect();
    if digits.iter().all(|&digit| digit == 0) {
        return Ok(0);
    }
    if text.starts_with('-') {
        return Err(Error::Negative);
    }
    for _ in 0..powers_of_1024 {
        multiply_by_1024(&mut digits);
    }
    let decimals = i64::try_from(fraction.len()).map_err(|_| Error::TooLong)?;
    round_up(&digits, power_of_ten + scale - decimals).filter(|&value| value <= MAX_VALUE).ok_or(Error::TooLarge)
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The suffix as a power of 1024 and a power of ten.
fn parse_suffix(suffix: &str) -> Result<(usize, i64), Error> {
    if let Some(index) = BINARY_SUFFIXES.iter().position(|&known| known == suffix) {
        return Ok((index + 1, 0));
    }
    if let Some(&(_, power)) = DECIMAL_SUFFIXES.iter().find(|(known, _)| *known == suffix) {
        return Ok((0, power));
    }
    let exponent = suffix.strip_prefix(['e', 'E']).and_then(|exponent| exponent.parse::<i32>().ok());
    exponent.map(|exponent| (0, exponent.into())).ok_or(Error::Malformed)
}

/// `digits` has the least significant first.
fn multiply_by_1024(digits: &mut Vec<u8>) {
    digits.extend([0; 4]);
    let mut carry = 0_u32;
    for digit in digits {
        carry += u32::from(*digit) * 1024;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
}

/// `digits` (least significant first) times `10^exponent`, or `None` on overflow.
fn round_up(digits: &[u8], exponent: i64) -> Option<u64> {
    let decimals = usize::try_from(-exponent.min(0)).ok()?;
    let (fraction, whole) = digits.split_at(decimals.min(digits.len()));
    let value = whole.iter().rev().try_fold(0_u64, |value, &digit| value.checked_mul(10)?.checked_add(digit.into()))?;
    let factor = 10_u64.checked_pow(u32::try_from(exponent.max(0)).ok()?)?;
    value.checked_mul(factor)?.checked_add(fraction.iter().any(|&digit| digit != 0).into())
}
