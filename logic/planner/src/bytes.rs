//! Amounts of memory in words.

/// For people, not for parsing back: at most one decimal, as in `15.6Gi`.
pub fn format_bytes_rounded(bytes: u64) -> String {
    const SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let power = bytes.checked_ilog(1024).unwrap_or(0);
    let (unit, suffix) = (1024_u128.pow(power), SUFFIXES[power as usize]);
    let tenths = (u128::from(bytes) * 10 + unit / 2) / unit;
    match tenths % 10 {
        0 => format!("{}{suffix}", tenths / 10),
        tenth => format!("{}.{tenth}{suffix}", tenths / 10),
    }
}

#[test]
fn bytes_for_people_have_one_decimal() {
    assert_eq!([999, 1536 << 20, (16 << 30) - 1, u64::MAX].map(format_bytes_rounded), ["999", "1.5Gi", "16Gi", "16Ei"]);
}
