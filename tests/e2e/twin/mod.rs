//! One set of pods lives the same life twice, without numapod and with it, and every setting of every cgroup is compared.
//! So are the masks of interrupts and workqueues.

mod allowed;
mod pods;
mod reading;

use anyhow::{Result, ensure};
use numapod_tests::lab::{DEVICE_PROGRAMS, Lab, eventually, scenario, throughout, within};
use serde_json::json;

use self::allowed::Agent;
use self::reading::Reading;
use crate::cast::{enforce, ensure_exit};
use crate::devices::with_devices;
use crate::reload::RELOAD;
use crate::settings::partitions;
use crate::traces::{ensure_unconfined, view_with_full_sets_as_none};

/// Well under the time between two full audits, so that a side effect which waits for one of those is seen.
const SECONDS_TO_AGREE: u64 = 20;

/// The node without numapod, after each step.
struct Stock {
    started: Reading,
    resized: Reading,
    reloaded: Reading,
    resized_back_and_reloaded: Reading,
}

fn live_without(lab: &Lab) -> Result<Stock> {
    pods::start(lab, "without")?;
    // Both runs have the same QoS cgroups, so a trace of an earlier test would pass for stock.
    ensure_unconfined(lab, &view_with_full_sets_as_none(lab)?)?;
    let started = Reading::take(lab)?;
    // With crun, the limits are one level down.
    for (name, absent) in [("memory.oom.group", "0"), (DEVICE_PROGRAMS, "")] {
        let found = ["device/app", "device/app/container"].map(|cgroup| started.setting(cgroup, name));
        ensure!(found.iter().any(|it| ![absent, "(absent)"].contains(it)), "no {name} was read: {found:?}");
    }
    pods::resize(lab, false)?;
    let resized = Reading::take(lab)?;
    lab.ssh(RELOAD)?;
    let reloaded = Reading::take(lab)?;
    pods::resize(lab, true)?;
    lab.ssh(RELOAD)?;
    let resized_back_and_reloaded = Reading::take(lab)?;
    pods::delete(lab)?;
    Ok(Stock { started, resized, reloaded, resized_back_and_reloaded })
}

/// Goes on after a difference, so that one run shows them all.
fn live_with(lab: &Lab, stock: &Stock) -> Result<()> {
    let mut failed = Vec::new();
    let mut compare = |step: &'static str, twin: &Reading, agent: Agent| {
        if matches!(agent, Agent::Defaults | Agent::Partitions) {
            lab.until(&format!("the pods are placed after {step}"), pods::ensure_placed)?;
        }
        let ensure_same = || {
            let lines = Reading::take(lab)?.forbidden_differences(twin, &stock.started, agent);
            ensure!(lines.is_empty(), "\n    {}", lines.join("\n    "));
            Ok(())
        };
        // The agent's calls to systemd follow its writes, so one reading could come too soon.
        let agreed = within("the twins agree", SECONDS_TO_AGREE, || throughout("they agree", 2, ensure_same));
        if let Err(error) = agreed {
            eprintln!("\nAfter {step}: {}", error.root_cause());
            failed.push(step);
        }
        anyhow::Ok(())
    };

    lab.install(&enforce())?;
    pods::start(lab, "with")?;
    compare("the start", &stock.started, Agent::Defaults)?;
    let static_pod = eventually("the static pod is taken for what it is", || {
        pods::ensure_static_pod_shares(lab)?;
        ensure_exit(lab, "audit", 0)
    });
    pods::resize(lab, false)?;
    compare("a resize", &stock.resized, Agent::Defaults)?;
    lab.ssh(RELOAD)?;
    compare("a reload", &stock.reloaded, Agent::Defaults)?;
    lab.replace_agent()?;
    compare("an agent restart", &stock.reloaded, Agent::Defaults)?;

    let mut steering_too = partitions();
    steering_too["steer"] = json!(["interrupts", "workqueues"]);
    lab.install(&steering_too)?;
    lab.until("there is a partition", |view| {
        let state = view.pod_cgroup("pinned")?.file("cpuset.cpus.partition")?;
        ensure!(state == "root", "pinned is {state}");
        Ok(())
    })?;
    compare("a change to partitions and steering", &stock.reloaded, Agent::Partitions)?;
    lab.uninstall()?;
    compare("the removal", &stock.reloaded, Agent::Removed)?;
    pods::resize(lab, true)?;
    lab.ssh(RELOAD)?;
    compare("the removal, a resize and a reload", &stock.resized_back_and_reloaded, Agent::LongGone)?;

    ensure!(failed.is_empty(), "the node differs from its twin, as listed above, after {failed:?}");
    static_pod?;
    pods::delete(lab)
}

#[test]
fn a_node_with_numapod_differs_from_one_without_only_as_documented() -> Result<()> {
    scenario(|lab| {
        lab.arrange_without_agent(&[])?;
        with_devices(lab, || live_with(lab, &live_without(lab)?))
    })
}
