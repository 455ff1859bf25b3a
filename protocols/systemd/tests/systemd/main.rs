//! The crate against a scripted systemd on a private bus.

#![cfg(test)]

mod scripted;

use std::time::Duration;

use numapod_cgroupv2::{CpuMax, Setting};
use numapod_systemd::Error;

use crate::scripted::{Host, Value, number};

const PATIENCE: Duration = Duration::from_secs(30);
const QUOTA: Setting = Setting::CpuMax(CpuMax { quota_us: Some(25_500), period_us: 100_000 });

fn cpus(list: &str) -> [Setting; 1] {
    [Setting::Cpus(list.parse().unwrap())]
}

fn mask(name: &str, bytes: &[u8]) -> (String, Value) {
    (name.into(), Value::Bytes(bytes.to_vec()))
}

#[tokio::test]
async fn settings_become_properties_with_the_lowest_cpus_in_the_first_byte() {
    let host = Host::start().await;
    let quota = [("CPUQuotaPeriodUSec", 100_000), ("CPUQuotaPerSecUSec", 260_000)].map(number);
    for ([setting], properties) in [
        (cpus("10-23"), vec![mask("AllowedCPUs", &[0x00, 0xfc, 0xff])]),
        (cpus(""), vec![mask("AllowedCPUs", &[])]),
        ([Setting::Mems("1".parse().unwrap())], vec![mask("AllowedMemoryNodes", &[0x02])]),
        ([QUOTA], quota.to_vec()),
        ([Setting::CpuMax(CpuMax::default())], vec![number(("CPUQuotaPerSecUSec", u64::MAX))]),
    ] {
        if let Setting::CpuMax(max) = &setting {
            host.set("cpu.max", &max.to_string());
        }
        let settings = [setting];
        assert_eq!(host.call(&settings, PATIENCE).await.unwrap(), settings);
        assert_eq!(std::mem::take(&mut host.script().calls), [properties]);
    }
}

#[tokio::test]
async fn a_unit_that_has_the_values_is_only_read() {
    let host = Host::start().await;
    host.script().properties.extend([mask("AllowedCPUs", &[0x0c])]);
    assert_eq!(host.call(&cpus("2-3"), PATIENCE).await.unwrap(), cpus("2-3"));
    assert!(host.script().calls.is_empty());
}

#[tokio::test]
async fn what_others_wrote_straight_into_files_reads_as_before() {
    let host = Host::start().await;
    let foreign = [("memory.oom.group", "1"), ("cpu.weight", "7"), ("pids.max", "max"), ("memory.max", "1048576")];
    foreign.iter().for_each(|(file, text)| host.set(file, text));
    host.call(&cpus("1"), PATIENCE).await.unwrap();
    assert_eq!(foreign.map(|(file, _)| host.get(file)), foreign.map(|(_, text)| text));
}

#[tokio::test]
async fn a_resize_that_overtakes_the_call_stays() {
    let host = Host::start().await;
    host.set("memory.oom.group", "1");
    host.script().overtaking = [("CPUWeight", 174), ("MemoryMax", 1 << 31)].map(number).to_vec();
    host.call(&cpus("1"), PATIENCE).await.unwrap();
    assert_eq!(["cpu.weight", "memory.max", "memory.oom.group"].map(|file| host.get(file)), ["174", "2147483648", "1"]);
}

#[tokio::test]
async fn a_memory_limit_that_was_lifted_in_its_file_is_not_made_to_last() {
    let host = Host::start().await;
    host.set("memory.max", "max");
    host.call(&cpus("1"), PATIENCE).await.unwrap();
    assert_eq!(host.script().calls, [[mask("AllowedCPUs", &[0x02])]]);
    assert_eq!(host.get("memory.max"), "max");
}

#[tokio::test]
async fn a_memory_limit_that_was_raised_in_its_file_never_dips_near_usage() {
    let host = Host::start().await;
    host.set("memory.current", "1000000000");
    host.set("memory.max", "4294967296");
    host.script().lowest_memory_max = None;
    host.call(&cpus("1"), PATIENCE).await.unwrap();
    assert_eq!(host.script().lowest_memory_max, Some(1 << 32));
}

#[tokio::test]
async fn a_quota_that_its_file_no_longer_holds_is_left_out() {
    let host = Host::start().await;
    host.set("cpu.max", "400000 100000");
    let [one] = cpus("1");
    assert_eq!(host.call(&[one, QUOTA], PATIENCE).await.unwrap(), cpus("1"));
    assert_eq!(host.script().calls, [[mask("AllowedCPUs", &[0x02])]]);
}

#[tokio::test]
async fn a_refusal_is_told_from_no_answer() {
    let host = Host::start().await;
    for error in ["org.freedesktop.systemd1.NoSuchUnit", "org.freedesktop.DBus.Error.PropertyReadOnly"] {
        host.script().error = Some(error);
        assert!(matches!(host.call(&cpus("1"), PATIENCE).await, Err(Error::Refused(_))), "{error}");
    }
    host.script().error = Some("org.freedesktop.DBus.Error.AccessDenied");
    assert!(matches!(host.call(&cpus("1"), PATIENCE).await, Err(Error::Unreachable(_))));
    host.script().is_silent = true;
    let error = host.call(&cpus("1"), Duration::from_millis(100)).await.unwrap_err();
    assert_eq!(error.to_string(), "no answer in 100ms");
}

#[tokio::test]
async fn a_quota_that_a_reload_has_lifted_again_goes_with_the_wider_cpuset() {
    let host = Host::start().await;
    let [wider] = cpus("0-7");
    let settings = [wider, QUOTA];
    assert_eq!(host.call(&settings, PATIENCE).await.unwrap(), settings);
}
