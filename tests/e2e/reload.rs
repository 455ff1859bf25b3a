//! `systemctl daemon-reload`, which has systemd write its own values to every cgroup again.

use anyhow::{Result, ensure};
use numapod_tests::lab::{Lab, Watch, throughout};

use crate::cast::{Db, PLACED, await_condition, await_no_findings, beside_db, ensure_group_kill, single};

/// systemd writes to the cgroups after it has answered, but before it answers again.
pub(crate) const RELOAD: &str = "systemctl daemon-reload; systemctl show -p Version";

/// Runs `reload`, and then gives the pods that are not placed their group kill back. A reload takes it from each of
/// runc's containers on any node, and on those pods numapod only reports that, which would trouble the next test.
pub(crate) fn sparing_unplaced_pods<T>(lab: &Lab, reload: impl FnOnce() -> Result<T>) -> Result<T> {
    let view = lab.view_of_all()?;
    let outcome = reload()?;
    let mut writes = vec![":".to_owned()];
    for pod in view.pods.iter().filter(|pod| pod.message(PLACED, "Placed").is_err()) {
        for cgroup in view.kernel.cgroups.values().filter(|cgroup| cgroup.belongs_to(pod.cgroup_uid())) {
            if cgroup.file("memory.oom.group")? == "1" {
                writes.push(format!("[[ ! -d {0} ]] || echo 1 >{0}/memory.oom.group", cgroup.path));
            }
        }
    }
    lab.ssh(&writes.join("\n")).map(|_| outcome)
}

/// systemd waits for its generators, so each of these reloads holds up every call for over a second.
const SLOW_RELOADS: &str = "
    mkdir -p /run/systemd/system-generators
    printf '#!/bin/sh\\nsleep 1\\n' >/run/systemd/system-generators/lab-slow
    chmod +x /run/systemd/system-generators/lab-slow
    : >/run/lab-reloads
    systemd-run -q --collect --unit lab-reloads \
      sh -c 'while systemctl daemon-reload; do echo >>/run/lab-reloads; sleep 1; done'";

#[test]
#[ignore = "slow"]
fn resizes_during_30_slow_reloads_never_take_a_placed_container_off_its_cpus() -> Result<()> {
    let pods = [single("growing", "2"), single("fickle", "1")];
    beside_db(&pods, |lab, db| {
        let first = lab.until("both are pinned", |view| {
            view.exclusive("fickle", "app", 1)?;
            view.exclusive("growing", "app", 2)
        })?;
        await_condition(lab, "fickle", "Placed")?;
        let view = lab.view()?;
        let (growing, fickle, steady) =
            (view.container("growing", "app")?, view.container("fickle", "app")?, view.container("db", "app")?);
        let neighbours = [view.container("guaranteed", "app")?, view.container("besteffort", "app")?];
        let mut watch = Watch::start(lab, [growing, fickle, steady].into_iter().chain(neighbours))?;
        let always_exclusive = &first | &db.app;

        // One pod grows and shrinks, and the other leaves for the node pool and comes back.
        let mut resize = |count: usize, fickle_cpu: &str, reason: &str| {
            lab.request_resize("growing", &[("app", "cpu", &count.to_string())])?;
            lab.resize("fickle", &[("app", "cpu", fickle_cpu)])?;
            lab.await_resized("growing")?;
            lab.until("the kernel shows both resizes", |view| {
                view.exclusive("growing", "app", count)?;
                view.pod("fickle")?.message(PLACED, reason)?;
                if reason == "Placed" { view.exclusive("fickle", "app", 1).map(drop) } else { Ok(()) }
            })?;
            for change in watch.changes()? {
                let is_right = if change.path == growing.path {
                    first.is_subset(&change.cpus) && change.cpus.len() <= 3
                } else {
                    change.path != steady.path && change.cpus.is_disjoint(&always_exclusive)
                };
                ensure!(is_right, "growing began on {first}, db/app has {}, and there was {change:?}", db.app);
            }
            // This outlasts a reload, which would bring back any older value that systemd still has.
            throughout("the placed containers stay where they are", 7, || {
                let mut changes = watch.changes()?;
                let is_placed = |path: &String| {
                    [&growing.path, &steady.path].contains(&path) || (*path == fickle.path && reason == "Placed")
                };
                changes.retain(|change| is_placed(&change.path) || !change.cpus.is_disjoint(&always_exclusive));
                ensure!(changes.is_empty(), "after the resize to {count} and {fickle_cpu} came {changes:?}");
                Ok(())
            })
        };
        sparing_unplaced_pods(lab, || {
            lab.ssh(SLOW_RELOADS)?;
            while lab.ssh("systemctl is-active -q lab-reloads; cat /run/lab-reloads")?.lines().count() < 30 {
                resize(3, "500m", "NotEligible")?;
                resize(2, "1", "Placed")?;
            }
            lab.ssh(&format!("systemctl stop lab-reloads; rm /run/systemd/system-generators/lab-slow; {RELOAD}"))
        })?;
        watch.stop()?;

        lab.until("db has its group kill back", |view| ensure_group_kill(view, "db"))?;
        ensure!(Db::wait(lab, 3)? == *db, "db moved");
        lab.delete(&["growing", "fickle"])?;
        await_no_findings(lab)
    })
}
