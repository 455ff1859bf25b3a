//! numapod gives no all-clear for what went wrong, or for what it cannot judge.

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Prometheus, eventually, within};
use serde_json::Value;

use crate::cast::{await_condition, await_no_findings, beside_db, ensure_exit, ensure_finding, single};
use crate::drift::ForeignWrite;

fn alert_expression(name: &str) -> Result<String> {
    let file: Value = serde_saphyr::from_str(include_str!("../../daemonset/chart/files/alerts.yaml"))?;
    let groups = file["groups"].as_array().into_iter().flatten();
    let rule = groups.filter_map(|group| group["rules"].as_array()).flatten().find(|rule| rule["alert"] == name);
    rule.and_then(|rule| rule["expr"].as_str()).map(String::from).with_context(|| format!("there is no alert {name}"))
}

#[test]
fn a_limit_that_changes_while_the_api_server_is_paused_gets_no_all_clear() -> Result<()> {
    beside_db(&[], |lab, _| {
        await_no_findings(lab)?;
        let mut view = lab.view()?;
        let write = ForeignWrite::new(view.container("db", "app")?, "memory.max", "max")?;
        lab.command(&["api", "pause"])?;
        write.make(lab)?;
        let outcome = within("it is repaired or reported", 20, || {
            view.kernel = lab.kernel()?;
            if write.ensure_left(&view).is_ok() {
                ["audit", "status"].iter().try_for_each(|command| ensure_exit(lab, command, 1))?;
                ensure_finding(lab, "unverified")?;
            }
            Ok(())
        });
        lab.command(&["api", "resume"])?;
        outcome?;
        write.await_repair(lab)?;
        await_no_findings(lab)
    })
}

#[test]
#[ignore = "slow"]
fn a_pod_that_lost_its_cpus_is_named_until_its_owner_accepts_that() -> Result<()> {
    beside_db(&[single("loser", "2")], |lab, _| {
        let ensure_reports = |exit: u8| {
            ensure_exit(lab, "status", exit)?;
            ensure_exit(lab, "audit", 0)?;
            let (status, report) = lab.ask(&["capacity"], "")?;
            ensure!(status == Some(exit.into()), "capacity exits {status:?}, not {exit}: {report}");
            Ok(())
        };
        let series = |state| {
            let labels = [("namespace", "default"), ("pod", "loser"), ("state", state)];
            anyhow::Ok(lab.metrics()?.values("numapod_pod_state", &labels)?.iter().sum::<f64>())
        };
        await_condition(lab, "loser", "Placed")?;
        eventually("all is well", || ensure_reports(0))?;
        let when_placed = series("placed")?;

        lab.resize("loser", &[("app", "cpu", "2500m")])?;
        let message = await_condition(lab, "loser", "NotEligible")?;
        ensure!(message.starts_with("It lost its exclusive CPUs"), "{message}");
        eventually("the loss is reported", || ensure_reports(1))?;
        let found = [when_placed, series("placed")?, series("lost")?];
        ensure!(found == [1.0, 0.0, 1.0], "its series were placed, and are placed and lost: {found:?}");
        let (prometheus, alert) = (Prometheus::start(lab, &[])?, alert_expression("NumapodPinningLost")?);
        eventually("the alert names the pod", || {
            let firing = prometheus.query(&alert)?;
            ensure!(firing.len() == 1 && firing[0]["metric"]["pod"] == "loser", "{alert} gives {firing:?}");
            Ok(())
        })?;

        lab.kubectl(&["annotate", "pod", "loser", "numapod.io/placement=off"])?;
        eventually("all is well again", || {
            ensure!(series("lost")? == 0.0, "it is still counted as lost");
            ensure_reports(0)
        })?;
        lab.delete(&["loser"])
    })
}
