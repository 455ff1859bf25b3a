//! Steering beside Debian's irqbalance, and `numapod noise` on planted sources.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Lab, eventually, scenario};
use numapod_topology::{CpuId, CpuSet};
use serde_json::{Value, json};

use crate::cast::{enforce, single};
use crate::masks::{DEFAULT_AFFINITY, Masks, WORKQUEUES, of_interrupt, parse_mask};

const POD: &str = "quiet";
/// What the administrator has banned in irqbalance's environment.
const BANNED: &str = "15";
/// Past the two scans, 10 s apart, after which a new irqbalance has placed every interrupt.
const SECONDS_TO_PLACE: u32 = 25;

/// Loads the network card and the disk until the script ends. The node's one way out is this very connection.
const LOAD: &str = r#"
    (exec 3<> <(:); while printf '%100s' '' >&2; do read -rt 0.01 -u 3 || true; done) >/dev/null &
    (while dd if=/dev/vda of=/dev/null bs=4k count=200 iflag=direct status=none; do sleep 0.2; done) >/dev/null &
    trap 'kill $(jobs -p)' EXIT"#;
const STOP_IRQBALANCE: &str = "systemctl stop irqbalance
    rm -rf /run/systemd/system/irqbalance.service.d /run/lab-irqbalance.env
    systemctl daemon-reload";

/// The interrupts whose names end in this pattern.
fn interrupts_named(lab: &Lab, pattern: &str) -> Result<Vec<u32>> {
    let numbers = lab.ssh(&format!("grep -E '{pattern}$' /proc/interrupts | cut -d: -f1"))?;
    let numbers: Vec<u32> = numbers.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    ensure!(numbers.len() >= 2, "only {numbers:?} are named {pattern}");
    Ok(numbers)
}

fn set_affinity(lab: &Lab, number: u32, list: impl std::fmt::Display) -> Result<()> {
    lab.ssh(&format!("echo {list} >/proc/irq/{number}/smp_affinity_list")).map(drop)
}

/// The numbered rows of `/proc/interrupts`. All of the lab's CPUs are online, so a column's position is its CPU.
fn parse_counts(table: &str) -> BTreeMap<u32, Vec<u64>> {
    let cpus = table.lines().next().map_or(0, |header| header.split_whitespace().count());
    let row = |line: &str| {
        let (number, counts) = line.split_once(':')?;
        Some((number.trim().parse().ok()?, counts.split_whitespace().take(cpus).flat_map(str::parse).collect()))
    };
    table.lines().filter_map(row).collect()
}

/// Runs `action` under load, and fails if a movable interrupt fires on `cpus` then or in the `seconds` after.
fn ensure_none_fires(lab: &Lab, cpus: &CpuSet, action: &str, seconds: u32) -> Result<()> {
    let printed = lab.ssh(&format!(
        "grep -H . /proc/irq/*/effective_affinity; echo ---; cat /proc/interrupts; echo ---
         {LOAD}
         {action}
         sleep {seconds}; cat /proc/interrupts"
    ))?;
    let parts: [&str; 3] = Vec::from_iter(printed.split("---\n")).try_into().ok().context("not three parts")?;
    let (effective, before, after, movable) =
        (parts[0], parse_counts(parts[1]), parse_counts(parts[2]), Masks::read(lab)?);
    let (mut of_movable, mut of_managed) = (0, 0);
    for (number, counts) in after {
        let earlier = |cpu: usize| before.get(&number).and_then(|counts| counts.get(cpu)).copied().unwrap_or(0);
        let fired = Vec::from_iter(counts.iter().enumerate().map(|(cpu, count)| count - earlier(cpu)));
        if movable.get(&of_interrupt(number)).is_err() {
            of_managed += fired.iter().sum::<u64>();
            continue;
        }
        of_movable += fired.iter().sum::<u64>();
        // Without interrupt remapping, an idle interrupt moves only when it next fires, on its old CPU.
        let line =
            effective.lines().find_map(|line| line.strip_prefix(&format!("/proc/irq/{number}/effective_affinity:")));
        let had_not_moved = !parse_mask(line.unwrap_or("0"))?.is_disjoint(cpus);
        let on_cpus: u64 = cpus.iter().filter_map(|cpu| fired.get(cpu.0 as usize)).sum();
        ensure!(on_cpus <= u64::from(had_not_moved), "interrupt {number} fired {on_cpus} times on CPUs {cpus}");
    }
    ensure!(of_movable >= 20 && of_managed >= 20, "the load gave only {of_movable} and {of_managed} interrupts");
    movable.ensure_off(cpus)
}

fn await_ban(lab: &Lab, exclusive: &CpuSet) -> Result<()> {
    let wanted = exclusive | &BANNED.parse()?;
    eventually(&format!("irqbalance has banned CPUs {wanted}"), || {
        let setup = lab.ssh("printf setup | socat -t 10 - UNIX-CONNECT:$(echo /run/irqbalance/irqbalance*.sock)")?;
        let banned = parse_mask(setup.rsplit_once("BANNED ").with_context(|| format!("it says {setup:?}"))?.1)?;
        ensure!(banned == wanted, "it has banned {banned}");
        Ok(())
    })
}

fn await_steered(lab: &Lab, count: usize) -> Result<CpuSet> {
    let cpus = lab.until("the pod has its CPUs", |view| view.exclusive(POD, "app", count))?;
    await_ban(lab, &cpus)?;
    eventually("no mask has the pod's CPUs", || Masks::read(lab)?.ensure_off(&cpus))?;
    Ok(cpus)
}

fn steer_beside_irqbalance(lab: &Lab, stock: &Masks) -> Result<()> {
    // The administrator takes two interrupts out of irqbalance's hands, and sets one now and one later.
    let own = interrupts_named(lab, "virtio[0-9]+-config")?;
    let (early, late) = (own[0], own[1]);
    set_affinity(lab, early, "0")?;
    lab.ssh(&format!(
        "printf '%s\\n' IRQBALANCE_BANNED_CPULIST={BANNED} 'IRQBALANCE_ARGS=\"--banirq={early} --banirq={late}\"' \
           >/run/lab-irqbalance.env
         mkdir -p /run/systemd/system/irqbalance.service.d
         printf '[Service]\\nEnvironmentFile=/run/lab-irqbalance.env\\n' >/run/systemd/system/irqbalance.service.d/lab.conf
         systemctl daemon-reload
         systemctl restart irqbalance"
    ))?;
    lab.arrange(&json!({"steer": ["interrupts", "workqueues"]}), &[single(POD, "2")])?;
    ensure_none_fires(lab, &await_steered(lab, 2)?, "", 3)?;

    let narrower: CpuSet = "0-13".parse()?;
    set_affinity(lab, late, &narrower)?;
    lab.resize(POD, &[("app", "cpu", "4")])?;
    let cpus = await_steered(lab, 4)?;
    ensure_none_fires(lab, &cpus, "", 3)?;
    ensure_none_fires(lab, &cpus, "systemctl restart irqbalance", SECONDS_TO_PLACE)?;
    await_ban(lab, &cpus)?;
    let ensure_administrators = |late_cpus: &CpuSet| {
        let masks = Masks::read(lab)?;
        let found = (masks.get(&of_interrupt(early))?, masks.get(&of_interrupt(late))?);
        ensure!(found == (&"0".parse()?, late_cpus), "the administrator's interrupts have {found:?}");
        Ok(masks)
    };
    ensure_administrators(&(&narrower - &cpus))?;

    lab.uninstall()?;
    // The other interrupts are irqbalance's to place. The twin test compares them all, without it.
    let released = ensure_administrators(&narrower)?;
    for path in [DEFAULT_AFFINITY, WORKQUEUES] {
        ensure!(released.get(path)? == stock.get(path)?, "{path} is left with {}", released.get(path)?);
    }
    lab.ssh("test ! -e /run/numapod/steering.json").context("the record is left")?;
    await_ban(lab, &CpuSet::new())
}

#[test]
fn steering_holds_beside_irqbalance_and_a_removal_puts_everything_back() -> Result<()> {
    scenario(|lab| {
        let stock = Masks::read(lab)?;
        let outcome = steer_beside_irqbalance(lab, &stock);
        let cleaned = lab.ssh(STOP_IRQBALANCE).and_then(|_| stock.restore(lab));
        outcome.and(cleaned)
    })
}

/// Its exit status and its report.
fn noise(lab: &Lab, load: &str) -> Result<(u8, Value)> {
    let command = format!("numapod noise default/{POD} --seconds 3 -o json");
    let printed = lab.ssh(&format!("{load}\nstatus=0; {command} || status=$?; echo $status"))?;
    let (json, status) = printed.trim_end().rsplit_once('\n').with_context(|| format!("it exits {printed}"))?;
    Ok((status.parse()?, serde_json::from_str(json)?))
}

fn find_planted_sources(lab: &Lab, cpu: CpuId) -> Result<()> {
    // The lab's siblings are adjacent.
    let (sibling, network) = (cpu.0 ^ 1, interrupts_named(lab, r"virtio[0-9]+-(input|output)\.0")?);
    lab.ssh(&format!(
        "systemd-run -q --collect --unit lab-intruder taskset -c {cpu} md5sum /dev/zero
         systemd-run -q --collect --unit lab-sibling taskset -c {sibling} sha1sum /dev/zero"
    ))?;
    network.iter().try_for_each(|&number| set_affinity(lab, number, cpu))?;
    eventually("noise names all three", || {
        let (status, report) = noise(lab, LOAD)?;
        let container = &report["containers"][0];
        ensure!(status == 1 && report["unjudged"] == json!([]), "exit {status}: {report}");
        ensure!(container["pod"] == POD && container["cpus"] == cpu.to_string(), "{report}");
        let has = |field: &Value, words: &str| field.as_str().is_some_and(|text| text.contains(words));
        for (kind, name, fix) in [
            ("host-process", "md5sum", "lab-intruder.service"),
            ("interrupt", "put.0", "add interrupts to steer"),
            ("sibling", &format!("CPU {sibling}"), "whole-cores"),
        ] {
            let mut fixable = container["sources"].as_array().into_iter().flatten().filter(|it| it["fixable"] == true);
            let is_named = fixable.any(|it| it["kind"] == kind && has(&it["name"], name) && has(&it["fix"], fix));
            ensure!(is_named, "no {kind} {name} in {report}");
        }
        Ok(())
    })?;

    lab.ssh("systemctl stop lab-intruder lab-sibling")?;
    // A wide mask would leave them where they are.
    network.iter().try_for_each(|&number| set_affinity(lab, number, cpu.0 ^ 8))?;
    eventually("noise exits 0", || {
        let (status, report) = noise(lab, "")?;
        ensure!(status == 0, "exit {status}: {report}");
        Ok(())
    })
}

#[test]
fn planted_sources_are_named_with_their_fixes_until_they_are_gone() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&enforce(), &[single(POD, "1")])?;
        let cpus = lab.until("the pod has its CPU", |view| view.exclusive(POD, "app", 1))?;
        let stock = Masks::read(lab)?;
        let outcome = find_planted_sources(lab, cpus.first().context("no CPU")?);
        outcome.and(stock.restore(lab))
    })
}
