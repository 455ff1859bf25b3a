//! Rarer cases.

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Container, Manifest, eventually, scenario};
use serde_json::json;

use crate::cast::{
    Db, await_condition, await_no_findings, await_source, beside_db, db_and, enforce, neighbours, single,
};
use crate::faults::carry_on_without_the_api;
use crate::witness::first_cpus;

#[test]
#[ignore = "slow"]
fn a_force_deleted_pod_keeps_its_cpus_while_it_runs() -> Result<()> {
    let stubborn = Manifest::new("stubborn", [Container::guaranteed("app", "2").script("trap '' TERM")]);
    beside_db(&[stubborn], |lab, db| {
        let cpus = lab.until("it is pinned", |view| view.exclusive("stubborn", "app", 2))?;
        let view = lab.view()?;
        let (app, neighbour) = (&view.container("stubborn", "app")?.path, &view.container("besteffort", "app")?.path);
        lab.kubectl(&["delete", "pod", "stubborn", "--force"])?;
        // The pool is read first: if it has the CPUs by then, nothing may be left to read after.
        let pool_then_processes = format!("cat {neighbour}/cpuset.cpus.effective; cat {app}/cgroup.procs || true");
        let processes = eventually("the CPUs return", || {
            let printed = lab.ssh(&pool_then_processes)?;
            let (pool, processes) = printed.split_once('\n').context("nothing was read")?;
            ensure!(cpus.is_subset(&pool.parse()?), "the node pool is {pool}");
            Ok(processes.to_owned())
        })?;
        ensure!(processes.is_empty(), "its CPUs were given away while these ran: {processes}");
        db.ensure_unmoved(&lab.view()?)
    })
}

#[test]
#[ignore = "slow"]
fn a_new_sandbox_keeps_the_pods_cpus() -> Result<()> {
    beside_db(&[single("rebuilt", "2")], |lab, _| {
        let cpus = lab.until("it is pinned", |view| view.exclusive("rebuilt", "app", 2))?;
        let view = lab.view()?;
        let (pod, app) = (view.pod("rebuilt")?, view.container("rebuilt", "app")?);
        let mut members = view.kernel.cgroups.values().filter(|cgroup| cgroup.belongs_to(pod.uid()));
        let sandbox = members.find(|cgroup| cgroup.path != app.path && !cgroup.threads.is_empty());
        lab.ssh(&format!("kill -KILL {}", sandbox.context("no sandbox")?.first_pid()?))?;
        let after = lab.until("it runs again", |view| {
            ensure!(view.pod("rebuilt")?.restarts() > pod.restarts(), "it has not restarted");
            view.exclusive("rebuilt", "app", 2)
        })?;
        ensure!(after == cpus && first_cpus(lab, "rebuilt")? == cpus, "it moved from {cpus} to {after}");
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn a_newly_reserved_cpu_is_swapped_and_no_other_pod_moves() -> Result<()> {
    beside_db(&[single("other", "2")], |lab, db| {
        let other = lab.until("it is pinned", |view| view.exclusive("other", "app", 2))?;
        let taken = db.app.first().context("no CPU")?;
        lab.install(&json!({"reservedCpus": format!("0,{}", taken.0)}))?;
        let after = lab.until("db is off the reserved CPU", |view| {
            ensure!(!view.cpus("db", "app")?.contains(taken));
            Db::read(view, 3)
        })?;
        // The pool may trade its CPU for the new one, so as to share no core with `app`.
        let kept = (after.app.intersection_len(&db.app), after.set().intersection_len(&db.set()));
        ensure!(kept == (2, 3), "{db:?} became {after:?}");
        ensure!(lab.view()?.exclusive("other", "app", 2)? == other, "the other pod moved");
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn a_required_pod_does_not_start_until_it_is_placed() -> Result<()> {
    scenario(|lab| {
        let on_one_node = |name, cpu| single(name, cpu).asking("alignment", "single-node");
        lab.arrange(&enforce(), &[on_one_node("first", "5"), on_one_node("second", "5")])?;
        let third = [on_one_node("third", "4").asking("placement", "required")];
        lab.create(&third)?;
        await_condition(lab, "third", "Waiting")?;
        eventually("the runtime has refused the container", || {
            let state = lab.pod("third")?.status("app")?["state"].clone();
            ensure!(state["waiting"]["reason"] == "CreateContainerError", "{state}");
            Ok(())
        })?;
        lab.delete(&["first"])?;
        lab.await_running(&third)?;
        let cpus = lab.until("it is pinned", |view| view.exclusive("third", "app", 4))?;
        ensure!(first_cpus(lab, "third")? == cpus, "it began elsewhere");
        lab.kernel()?.node_of(&cpus).map(drop)
    })
}

#[test]
#[ignore = "slow"]
fn an_api_server_that_never_answers_keeps_no_pod_from_starting() -> Result<()> {
    beside_db(&[], |lab, db| carry_on_without_the_api(lab, db, "pause", || Ok(())))
}

#[test]
#[ignore = "slow"]
fn containers_start_and_resize_while_drift_is_repaired() -> Result<()> {
    beside_db(&[single("fought-over", "2")], |lab, db| {
        let view = lab.view()?;
        let write = format!("echo {} >{}/cpuset.cpus", view.kernel.online, view.container("fought-over", "app")?.path);
        lab.ssh(&format!("systemd-run -q --collect --unit lab-writer sh -c 'while sleep 0.5; do {write}; done'"))?;
        lab.start(&[neighbours("new-"), vec![single("new-pinned", "2")]].concat())?;
        db.resize(lab, 4)?.resize(lab, 3)?;
        eventually("the agent says that it is fought", || {
            ensure!(lab.metrics()?.sum("numapod_findings", &[("kind", "contested")])? > 0.0);
            Ok(())
        })?;
        lab.ssh("systemctl stop lab-writer")?;
        lab.delete(&["fought-over"])?;
        await_no_findings(lab)
    })
}

#[test]
#[ignore = "slow"]
fn no_system_bus_means_direct_writes() -> Result<()> {
    scenario(|lab| {
        lab.keep_only(&[])?;
        lab.arrange(&json!({"host": {"systemBus": "/run/dbus/absent"}}), &db_and([]))?;
        await_source(lab, "systemd", false)?;
        Db::wait(lab, 3)?.resize(lab, 4)?;
        lab.keep_only(&[]).map(drop)
    })
}
