//! `helm upgrade` to other values while pods run, and at last numapod's removal.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use numapod_tests::lab::{Cgroup, Lab, View, eventually, scenario, throughout};
use numapod_topology::CpuSet;
use serde_json::{Value, json};

use crate::cast::{Db, PLACED, await_no_findings, await_source, beside_db, db_and, neighbours, single, with_sidecars};
use crate::drift::ForeignWrite;
use crate::witness::{Witness, first_cpus};

fn partitions() -> Value {
    json!({"isolation": "partition", "reservedCpus": "0-1"})
}

#[test]
#[ignore = "slow"]
fn an_upgrade_moves_no_pinned_pod() -> Result<()> {
    beside_db(&[], |lab, db| {
        let old = lab.agent_pod()?;
        lab.install(&json!({"reclaim": false}))?;
        ensure!(lab.agent_pod()?.uid() != old.uid(), "a change of configuration did not replace the agent");
        await_no_findings(lab)?;
        db.ensure_unmoved(&lab.view()?)
    })
}

#[test]
#[ignore = "slow"]
fn audit_mode_reports_foreign_writes_and_leaves_them() -> Result<()> {
    beside_db(&[], |lab, db| {
        lab.install(&json!({"mode": "audit"}))?;
        eventually("it reports the placement that enforce left", || {
            ensure!(lab.metrics()?.sum("numapod_findings", &[("kind", "left_behind")])? > 0.0);
            Ok(())
        })?;
        let writes = ForeignWrite::to_limits(&lab.view()?)?;
        writes.iter().try_for_each(|write| write.make(lab))?;
        ForeignWrite::await_reported(&writes, lab)?;
        throughout("nothing is written", 3, || {
            let view = lab.view()?;
            writes.iter().try_for_each(|write| write.ensure_left(&view))?;
            db.ensure_unmoved(&view)
        })?;
        writes.iter().try_for_each(|write| write.undo(lab))
    })
}

#[test]
#[ignore = "slow"]
fn no_nri_socket_means_pinning_just_after_the_start() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&json!({"host": {"nriSocket": "/var/run/nri/absent.sock"}}), &db_and([]))?;
        await_source(lab, "nri", false)?;
        let log = lab.agent_log()?;
        ensure!(log.contains("io.containerd.nri.v1.nri"), "the log does not say how to turn NRI on:\n{log}");
        lab.create(&[single("unhooked", "2")])?;
        Db::wait(lab, 3)?.resize(lab, 4)?.resize(lab, 3)?;
        lab.until("the new pod is pinned", |view| view.exclusive("unhooked", "app", 2)).map(drop)
    })
}

#[test]
#[ignore = "slow"]
fn partitions_keep_out_the_host_and_pods_that_start_with_no_agent() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&partitions(), &db_and([]))?;
        let witness = Witness::find(lab)?;
        let await_partition = |db: &Db| {
            lab.until("db's set is a partition", |view| {
                ensure!(view.pod_cgroup("db")?.file("cpuset.cpus.partition")? == "root");
                let (init, listed) = (&view.kernel.init_cpus, view.kernel.root()?.file("cpuset.cpus.exclusive")?);
                ensure!(*init == &view.kernel.online - &db.set(), "PID 1 has CPUs {init}, and db {db:?}");
                ensure!(listed.parse::<CpuSet>()? == db.set(), "kubepods lists {listed} as exclusive");
                Ok(())
            })
        };
        let mut db = Db::wait(lab, 3)?;
        await_partition(&db)?;
        for size in [4, 3] {
            db = db.resize(lab, size)?;
            await_partition(&db)?;
        }

        // Nothing else confines a new Guaranteed pod, as its parent has every CPU.
        lab.stop_agent()?;
        lab.start(&[single("unseen", "1")])?;
        let first = first_cpus(lab, "unseen")?;
        ensure!(first.is_disjoint(&db.set()), "it began on CPUs {first}, and db has {db:?}");
        lab.start_agent()?;
        lab.until("it is pinned", |view| view.exclusive("unseen", "app", 1))?;
        lab.delete(&["unseen"])?;
        await_partition(&db)?;
        witness.ensure_unbroken(lab)
    })
}

/// A cgroup's files, with what systemd would write there on its next reload.
fn state(lab: &Lab, cgroup: &Cgroup) -> Result<(BTreeMap<String, String>, String)> {
    let unit = cgroup.path.rsplit('/').find(|name| name.ends_with(".scope") || name.ends_with(".slice"));
    let show =
        |unit| lab.ssh(&format!("systemctl show -p AllowedCPUs,AllowedMemoryNodes,CPUQuotaPerSecUSec -- {unit}"));
    Ok((cgroup.files.clone(), unit.map(show).transpose()?.unwrap_or_default()))
}

/// Linux 6 refuses to empty the cpuset of a cgroup that has processes, so there a full set stands for none.
fn view_with_full_sets_as_none(lab: &Lab) -> Result<View> {
    let mut view = lab.view()?;
    if lab.ssh("uname -r")?.starts_with("6.") {
        let all = view.kernel.online.to_string();
        let sets = view.kernel.cgroups.values_mut().filter_map(|cgroup| cgroup.files.get_mut("cpuset.cpus"));
        sets.filter(|cpus| **cpus == all).for_each(String::clear);
    }
    Ok(view)
}

/// Fails unless each old pod's cgroups equal those of its twin, which numapod never saw.
fn ensure_no_trace(lab: &Lab) -> Result<()> {
    let view = view_with_full_sets_as_none(lab)?;
    for name in ["db", "guaranteed"] {
        let twin = format!("twin-{name}");
        let mut pairs = vec![(view.pod_cgroup(name)?, view.pod_cgroup(&twin)?)];
        for container in view.pod(name)?.running_containers() {
            pairs.push((view.container(name, container)?, view.container(&twin, container)?));
        }
        for (old, new) in pairs {
            let (found, expected) = (state(lab, old)?, state(lab, new)?);
            ensure!(found == expected, "{} has {found:#?}, and its twin {expected:#?}", old.path);
        }
        ensure!(view.pod(name)?.condition(PLACED).is_none(), "{name} still has the condition");
    }
    // The twins share their parents with the old pods, so these are held against what the kubelet alone sets.
    let (kernel, root) = (&view.kernel, view.kernel.root()?);
    ensure!(kernel.init_cpus == kernel.online, "PID 1 has CPUs {}", kernel.init_cpus);
    for cgroup in kernel.cgroups.values() {
        let is_unset = |file| cgroup.files.get(file).is_none_or(String::is_empty);
        ensure!(cgroup.path == root.path || is_unset("cpuset.cpus"), "{cgroup:?}");
        ensure!(is_unset("cpuset.mems") && is_unset("cpuset.cpus.exclusive"), "{cgroup:?}");
        ensure!(cgroup.threads.values().all(|cpus| *cpus == kernel.online), "{cgroup:?}");
    }
    Ok(())
}

#[test]
#[ignore = "slow"]
fn release_then_uninstall_leaves_a_node_that_never_had_numapod() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&partitions(), &db_and([]))?;
        Db::wait(lab, 3)?;
        let witness = Witness::find(lab)?;
        lab.uninstall()?;
        lab.start(&[with_sidecars("twin-db"), neighbours("twin-").swap_remove(0)])?;
        ensure_no_trace(lab)?;

        lab.ssh("systemctl daemon-reload")?;
        for pod in ["db", "twin-db"] {
            lab.request_resize(pod, &[("app", "cpu", "4")])?;
        }
        ["db", "twin-db"].into_iter().try_for_each(|pod| lab.await_resized(pod))?;
        ensure_no_trace(lab)?;
        let kinds =
            "daemonsets,configmaps,serviceaccounts,clusterroles,clusterrolebindings,validatingadmissionpolicies";
        let left = lab.kubectl(&["get", kinds, "-A", "-l", "app.kubernetes.io/name=numapod", "-o", "name"])?;
        ensure!(left.is_empty(), "these are left: {left}");
        witness.ensure_unbroken(lab)
    })
}
