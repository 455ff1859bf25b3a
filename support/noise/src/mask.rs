//! The kernel's CPU masks: hex in groups of 32 bits, highest first, as in `ff,00000001`.

use std::fmt::Write;

use numapod_topology::{CpuId, CpuSet, ID_LIMIT};

pub fn parse(text: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::new();
    for (index, group) in (0..).zip(text.trim().rsplit(',')) {
        let mut bits = u32::from_str_radix(group, 16).ok().filter(|_| index < ID_LIMIT / u32::BITS)?;
        while bits != 0 {
            cpus.insert(CpuId(index * u32::BITS + bits.trailing_zeros()));
            bits &= bits - 1;
        }
    }
    Some(cpus)
}

pub fn format(cpus: &CpuSet) -> String {
    let bytes = cpus.to_le_bytes();
    let bits = |group: &[u8]| group.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
    let mut groups = bytes.chunks(4).rev().map(bits);
    let mut text = format!("{:x}", groups.next().unwrap_or(0));
    for group in groups {
        let _infallible = write!(text, ",{group:08x}");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_read_and_write_as_the_kernels_do() {
        for (mask, list) in [("0", ""), ("f3", "0-1,4-7"), ("ff,00000001", "0,32-39"), ("1,00000000,00000000", "64")] {
            let cpus: CpuSet = list.parse().unwrap();
            assert_eq!((parse(mask), format(&cpus).as_str()), (Some(cpus), mask));
        }
        assert_eq!(parse("00000000,0000000c\n"), "2-3".parse().ok());
    }

    #[test]
    fn other_text_is_no_mask() {
        for text in ["", "0-3", "1,,1", "123456789", &"1,".repeat(9000), &("1,".repeat(9000) + "1")] {
            assert_eq!(parse(text), None, "{text:.20}");
        }
    }
}
