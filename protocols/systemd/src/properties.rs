//! The unit properties that stand for cgroup files.

use std::collections::HashMap;

use numapod_cgroupv2::{CpuMax, Setting, values};
use zbus::{OwnedVariant, Variant};

const INFINITY: u64 = u64::MAX;

/// The files that the kubelet and the runtime change through systemd at a resize, each with its property.
pub(crate) const RESIZED: [(&str, &str); 7] = [
    ("cpu.weight", "CPUWeight"),
    ("cpu.max", "CPUQuotaPerSecUSec"),
    ("memory.max", "MemoryMax"),
    ("memory.high", "MemoryHigh"),
    ("memory.low", "MemoryLow"),
    ("memory.min", "MemoryMin"),
    ("memory.swap.max", "MemorySwapMax"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Number(u64),
    /// A set, with its lowest id in the first byte.
    Mask(Vec<u8>),
}

impl Value {
    pub(crate) fn of(unit: &HashMap<String, OwnedVariant>, name: &str) -> Option<Self> {
        let variant = unit.get(name)?;
        if let Ok(number) = u64::try_from(variant) {
            return Some(Self::Number(number));
        }
        let mut bytes = Vec::<u8>::try_from(variant.try_clone().ok()?).ok()?;
        // systemd pads a mask to whole words.
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        Some(Self::Mask(bytes))
    }

    pub(crate) fn into_variant(self) -> Variant<'static> {
        match self {
            Self::Number(number) => number.into(),
            Self::Mask(bytes) => bytes.into(),
        }
    }
}

/// Only what a placement changes goes through systemd. A limit in a call that lands late could undo a resize.
pub(crate) fn of_setting(setting: &Setting) -> Vec<(&'static str, Value)> {
    match setting {
        Setting::Cpus(cpus) => vec![("AllowedCPUs", Value::Mask(cpus.to_le_bytes()))],
        Setting::Mems(nodes) => vec![("AllowedMemoryNodes", Value::Mask(nodes.to_le_bytes()))],
        Setting::CpuMax(CpuMax { quota_us: None, .. }) => vec![("CPUQuotaPerSecUSec", Value::Number(INFINITY))],
        Setting::CpuMax(CpuMax { quota_us: Some(quota_us), period_us }) => vec![
            ("CPUQuotaPeriodUSec", Value::Number(*period_us)),
            ("CPUQuotaPerSecUSec", Value::Number(values::quota_per_second_us(*quota_us, *period_us))),
        ],
        _ => Vec::new(),
    }
}

/// The number in a file that may also say `max`.
pub(crate) fn limit_in(text: &str) -> u64 {
    text.parse().unwrap_or(INFINITY)
}
