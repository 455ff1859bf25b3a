//! `helm upgrade` to other values while pods run.

use anyhow::{Result, ensure};
use numapod_tests::lab::{eventually, scenario, throughout};
use numapod_topology::CpuSet;
use serde_json::{Value, json};

use crate::cast::{
    Db, await_no_findings, await_source, beside_db, db_and, ensure_exit, ensure_finding, neighbours, single,
};
use crate::devices::ensure_scope_untouched;
use crate::drift::ForeignWrite;
use crate::witness::{Witness, first_cpus};

pub(crate) fn partitions() -> Value {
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
fn no_nri_socket_means_pinning_just_after_the_start_which_is_reported_for_a_required_pod() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&json!({"host": {"nriSocket": "/var/run/nri/absent.sock"}}), &db_and([]))?;
        await_source(lab, "nri", false)?;
        let log = lab.agent_log()?;
        ensure!(log.contains("io.containerd.nri.v1.nri"), "the log does not say how to turn NRI on:\n{log}");
        lab.create(&[single("unhooked", "2")])?;
        Db::wait(lab, 3)?.resize(lab, 4)?.resize(lab, 3)?;
        lab.until("the new pod is pinned", |view| view.exclusive("unhooked", "app", 2))?;
        // Nothing says whether it has a device.
        ensure_scope_untouched(lab, "unhooked")?;
        await_no_findings(lab)?;

        lab.start(&[single("required", "2").asking("placement", "required")])?;
        lab.until("the required pod is pinned", |view| view.exclusive("required", "app", 2))?;
        eventually("its start is reported", || {
            ensure_finding(lab, "started_unpinned")?;
            ["status", "audit"].iter().try_for_each(|command| ensure_exit(lab, command, 1))
        })?;
        lab.delete(&["required"])?;
        await_no_findings(lab)
    })
}

#[test]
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
        lab.start(&[single("unseen", "1").asking("load-balancing", "off")])?;
        let first = first_cpus(lab, "unseen")?;
        ensure!(first.is_disjoint(&db.set()), "it began on CPUs {first}, and db has {db:?}");
        lab.start_agent()?;
        let cpu = lab.until("it is pinned", |view| view.exclusive("unseen", "app", 1))?;
        lab.until("its CPU has no load balancing", |view| {
            ensure!(view.pod_cgroup("unseen")?.file("cpuset.cpus.partition")? == "isolated");
            ensure!(lab.ssh("cat /sys/fs/cgroup/cpuset.cpus.isolated")?.trim() == cpu.to_string());
            Ok(())
        })?;
        lab.delete(&["unseen"])?;
        await_partition(&db)?;
        witness.ensure_unbroken(lab)
    })
}

#[test]
fn no_pod_runs_on_a_strictly_reserved_cpu_and_an_even_pod_stays_even_through_a_resize() -> Result<()> {
    scenario(|lab| {
        let pods = [neighbours(""), vec![single("wide", "10").asking("spread", "even")]].concat();
        lab.arrange(&json!({"strictReservation": true, "reservedCpus": "0"}), &pods)?;
        let (reserved, first_node): (CpuSet, CpuSet) = ("0".parse()?, "0-7".parse()?);
        for size in [10, 12, 10] {
            lab.resize("wide", &[("app", "cpu", &size.to_string())])?;
            let cpus = lab.until("it has its CPUs, and every pod is off the reserved one", |view| {
                for cgroup in view.kernel.cgroups.values() {
                    let on_reserved = cgroup.threads.iter().find(|(_, allowed)| !allowed.is_disjoint(&reserved));
                    ensure!(on_reserved.is_none(), "{} has the thread {on_reserved:?}", cgroup.path);
                }
                view.exclusive("wide", "app", size)
            })?;
            // Packed, it would fill one NUMA node: 8 and 2, then 8 and 4.
            let first = (&cpus & &first_node).len();
            ensure!(first.abs_diff(size - first) <= 2, "its parts differ by more than a core: {cpus}");
        }
        lab.delete(&["wide"])
    })
}
