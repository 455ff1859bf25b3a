//! The arithmetic by which the kubelet, the runtimes, systemd and the kernel turn a pod's numbers into file contents.

/// The CFS period of the kernel, and of the kubelet unless it is configured otherwise.
pub(crate) const DEFAULT_PERIOD_US: u64 = 100_000;
/// `cpu.weight` of a fresh cgroup.
pub(crate) const DEFAULT_WEIGHT: u64 = 100;

const MIN_SHARES: u64 = 2;
const MAX_SHARES: u64 = 262_144;
const MAX_WEIGHT: u64 = 10_000;
const MIN_QUOTA_US: u64 = 1_000;
const SECOND_US: u64 = 1_000_000;
/// The base page sizes of the architectures that Kubernetes runs on.
const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

/// The cgroup v1 shares for a CPU request. The kubelet still thinks in these, and weights are derived from them.
pub fn shares(millis: u64) -> u64 {
    (millis.saturating_mul(1024) / 1000).clamp(MIN_SHARES, MAX_SHARES)
}

/// `cpu.weight` for these shares on pod and QoS cgroups, and on containers under older runtimes.
pub fn linear_weight(shares: u64) -> u64 {
    1 + (shares.clamp(MIN_SHARES, MAX_SHARES) - MIN_SHARES) * (MAX_WEIGHT - 1) / (MAX_SHARES - MIN_SHARES)
}

/// `cpu.weight` for these shares on containers, from runc 1.3.2 and crun 1.23.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the curve stays within 1..=10000")]
pub fn quadratic_weight(shares: u64) -> u64 {
    match shares {
        ..=MIN_SHARES => 1,
        MAX_SHARES.. => MAX_WEIGHT,
        _ => {
            let log = (shares as f64).log2();
            10f64.powf((log * log + 125.0 * log) / 612.0 - 7.0 / 34.0).ceil() as u64
        }
    }
}

/// By either formula.
pub fn weight_matches(shares: u64, found: u64) -> bool {
    found == linear_weight(shares) || found == quadratic_weight(shares)
}

/// The quota for a CPU limit at the default period.
pub fn quota_us(millis: u64) -> u64 {
    quota_us_at(millis, DEFAULT_PERIOD_US)
}

/// The quota for a CPU limit at any period.
pub fn quota_us_at(millis: u64, period_us: u64) -> u64 {
    (millis.saturating_mul(period_us) / 1000).max(MIN_QUOTA_US)
}

/// A quota as systemd takes it: per second, and rounded up to a whole percent of a CPU, because older versions
/// drop the fraction on a reload.
pub fn quota_per_second_us(quota_us: u64, period_us: u64) -> u64 {
    const PERCENT_US: u64 = SECOND_US / 100;
    (quota_us.saturating_mul(SECOND_US) / period_us.max(1)).div_ceil(PERCENT_US).saturating_mul(PERCENT_US)
}

/// What a quota becomes on its way through systemd.
pub(crate) fn systemd_quota_us(quota_us: u64, period_us: u64) -> u64 {
    quota_per_second_us(quota_us, period_us).saturating_mul(period_us) / SECOND_US
}

/// Whether `found` is the quota `wanted`, exactly or as rounded for systemd.
pub fn quota_matches(wanted: Option<u64>, found: Option<u64>, period_us: u64) -> bool {
    found == wanted || found == wanted.map(|quota| systemd_quota_us(quota, period_us))
}

/// A byte limit as the kernel keeps it: in whole pages.
pub(crate) fn round_down_to_page(bytes: u64, page_bytes: u64) -> u64 {
    bytes - bytes.checked_rem(page_bytes).unwrap_or(0)
}

/// A byte limit, or `None` if it is as large as the kernel's page counters go, which means no limit.
pub(crate) fn finite_limit(bytes: u64, page_bytes: u64) -> Option<u64> {
    (bytes < round_down_to_page(u64::MAX / 2, page_bytes)).then_some(bytes)
}

/// Whether `found` is the limit `wanted`, exactly or in whole pages of this size.
pub fn limit_matches(wanted: Option<u64>, found: Option<u64>, page_bytes: u64) -> bool {
    found == wanted || found == wanted.and_then(|bytes| finite_limit(round_down_to_page(bytes, page_bytes), page_bytes))
}

/// Whether `found` is the memory limit `wanted`, exactly or in whole base pages.
pub fn memory_matches(wanted: Option<u64>, found: Option<u64>) -> bool {
    PAGE_SIZES.into_iter().any(|page_bytes| limit_matches(wanted, found, page_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_those_seen_on_a_node() {
        assert_eq!([0, 1000, 2000, 3000, 4000].map(|millis| linear_weight(shares(millis))), [1, 39, 79, 118, 157]);
        assert_eq!([0, 500, 1000, 2000, 4000].map(|millis| quadratic_weight(shares(millis))), [1, 59, 100, 174, 303]);
        assert_eq!([linear_weight(shares(u64::MAX)), quadratic_weight(shares(u64::MAX))], [10_000; 2]);
    }

    #[test]
    fn quota_may_be_rounded_up_to_a_percent_and_no_further() {
        assert_eq!([1, 255].map(quota_us), [1_000, 25_500]);
        let matches = |found| quota_matches(Some(25_500), found, DEFAULT_PERIOD_US);
        assert!(matches(Some(25_500)) && matches(Some(26_000)));
        assert!(!matches(Some(25_000)) && !matches(Some(27_000)) && !matches(None));
    }

    #[test]
    fn memory_may_be_rounded_down_to_a_page_and_no_further() {
        assert!(memory_matches(Some(100_000_000), Some(99_999_744)));
        assert!(memory_matches(Some(u64::MAX), None));
        assert!(!memory_matches(Some(1 << 30), Some((1 << 30) - 4096)));
        assert!(!memory_matches(Some(1 << 30), None));
        assert!(!memory_matches(None, Some(1 << 30)));
    }
}
