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
