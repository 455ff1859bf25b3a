//! What belongs to another component is left to it.

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Lab, View, scenario, throughout};
use numapod_topology::CpuSet;
use serde_json::json;

use crate::cast::{Db, PLACED, await_condition, beside_db, enforce, single};

/// Starts a pod of `app: 2` on one of the lab's runtime handlers. The pod has the name of its RuntimeClass.
fn start_on(lab: &Lab, class: &str, handler: &str) -> Result<()> {
    lab.apply(
        &json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": class}, "handler": handler}),
    )?;
    lab.start(&[single(class, "2").with("runtimeClassName", json!(class))])
}

/// Waits until `db` is the only pod that holds CPUs.
fn await_none_held(lab: &Lab, db: &Db) -> Result<()> {
    lab.until("the node pool has all CPUs but db's", |view| {
        let pool = view.cpus("besteffort", "app")?;
        ensure!(pool == &view.kernel.online - &db.set(), "it is {pool}, and db has {db:?}");
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn a_pod_of_gvisor_is_not_placed() -> Result<()> {
    beside_db(&[], |lab, db| {
        start_on(lab, "gvisor", "runsc")?;
        throughout("it is on the node pool, with its quota", 2, || {
            let view = lab.view()?;
            view.ensure_on_node_pool("gvisor", "app")?;
            ensure!(view.container("gvisor", "app")?.has_quota()?, "it has no quota");
            ensure!(view.pod("gvisor")?.message(PLACED, "Placed").is_err(), "it is said to be placed");
            Ok(())
        })?;
        await_none_held(lab, db)
    })
}

#[test]
#[ignore = "slow"]
fn a_pod_whose_containers_have_no_cgroup_under_it_is_not_placed() -> Result<()> {
    beside_db(&[], |lab, db| {
        start_on(lab, "other-driver", "other-driver")?;
        let message = await_condition(lab, "other-driver", "NotEligible")?;
        ensure!(lab.view()?.container("other-driver", "app").is_err(), "its container is under kubepods after all");
        ensure!(message.contains("cgroup"), "{message}");
        await_none_held(lab, db)?;
        lab.delete(&["other-driver"])
    })
}

#[test]
#[ignore = "slow"]
fn a_pod_whose_cpuset_the_runtime_set_keeps_it() -> Result<()> {
    beside_db(&[], |lab, db| {
        start_on(lab, "own-cpuset", "own-cpuset")?;
        let message = await_condition(lab, "own-cpuset", "NotEligible")?;
        ensure!(message.contains("cpuset"), "{message}");
        await_none_held(lab, db)?;
        let cpus = lab.view()?.cpus("own-cpuset", "app")?;
        ensure!(cpus.to_string() == "0", "the runtime set CPU 0, and it has {cpus}");
        lab.delete(&["own-cpuset"])
    })
}

#[test]
#[ignore = "slow"]
fn anothers_weight_and_partition_survive_enforce_and_release() -> Result<()> {
    scenario(|lab| {
        lab.arrange_without_agent(&[single("tuned", "500m")])?;
        let view = lab.view()?;
        let (root, pod, app) = (view.kernel.root()?, view.pod_cgroup("tuned")?, view.container("tuned", "app")?);
        let unit = app.unit().context("this test needs the systemd cgroup driver")?;
        // These are the writes of CRI-O. The CPU is one that the pods below would otherwise be given.
        let cpu: CpuSet = "12".parse()?;
        lab.ssh(&format!(
            "systemctl set-property --runtime {unit} CPUWeight=777 AllowedCPUs={cpu}
             for cgroup in {} {} {app}; do echo {cpu} >$cgroup/cpuset.cpus.exclusive; done
             echo isolated >{app}/cpuset.cpus.partition",
            root.path,
            pod.path,
            app = app.path,
        ))?;
        let ensure_left = |view: &View| {
            let app = view.container("tuned", "app")?;
            let found = [app.file("cpu.weight")?, app.file("cpuset.cpus.partition")?];
            ensure!(found == ["777", "isolated"], "its weight and partition are {found:?}");
            let cpus = view.exclusive("tuned", "app", 1)?;
            ensure!(cpus == cpu, "it has CPU {cpus}");
            Ok(())
        };
        lab.until("the partition is made", ensure_left)?;

        lab.install(&enforce())?;
        lab.start(&[single("first", "7"), single("second", "6")])?;
        lab.until("both are pinned", |view| view.exclusive("first", "app", 7).and(view.exclusive("second", "app", 6)))?;
        throughout("both stay under enforce", 5, || ensure_left(&lab.view()?))?;
        lab.release()?;
        throughout("both stay under release", 2, || ensure_left(&lab.view()?))?;

        lab.keep_only(&[])?;
        lab.ssh(&format!("echo >{}/cpuset.cpus.exclusive", root.path)).map(drop)
    })
}
