//! From the chart and the image of the last release, which `make released` builds, to those of this checkout.

use anyhow::{Result, ensure};
use numapod_tests::lab::{Manifest, View, Watch, scenario};
use serde_json::json;

use crate::cast::{Db, await_condition, await_no_findings, db_and, ensure_group_kill, meshed, single};
use crate::traces::ensure_released;
use crate::witness::Witness;

const PLACED_PODS: [&str; 3] = ["db", "meshed", "bound"];

#[test]
fn no_pod_moves_and_a_release_afterwards_leaves_no_trace() -> Result<()> {
    let pods: Vec<Manifest> = db_and([meshed("meshed"), single("bound", "2").asking("memory", "bind")]);
    scenario(|lab| {
        lab.arrange_without_agent(&[])?;
        lab.install_released()?;
        lab.start(&pods)?;
        PLACED_PODS.iter().try_for_each(|pod| await_condition(lab, pod, "Placed").map(drop))?;
        let (db, witness) = (Db::wait(lab, 3)?, Witness::find(lab)?);
        let ensure_bound = |view: &View| {
            let node = view.kernel.node_of(&view.exclusive("bound", "app", 2)?)?;
            let mems = view.container("bound", "app")?.file("cpuset.mems.effective")?;
            ensure!(mems == node.to_string(), "bound has CPUs on node {node}, and memory on {mems}");
            Ok(())
        };
        lab.until("the memory is bound", ensure_bound)?;
        let view = lab.view()?;
        // A sidecar on the node pool is left out, as it now gets the whole pool.
        let staying = pods.iter().map(|pod| (pod.name(), "app")).chain([("db", "proxy"), ("db", "logs")]);
        let staying: Vec<_> = staying.map(|(pod, container)| view.container(pod, container)).collect::<Result<_>>()?;
        let watch = Watch::start(lab, staying)?;

        // As by default, no namespace may bind memory from now on.
        lab.install(&json!({"namespaces": {"bindMemory": []}}))?;
        lab.until("the placed pods have their group kill, and the sidecar has the node pool", |view| {
            PLACED_PODS.iter().try_for_each(|pod| ensure_group_kill(view, pod))?;
            view.ensure_on_node_pool("meshed", "proxy")
        })?;
        await_no_findings(lab)?;
        ensure_bound(&lab.view()?)?;
        // This agent goes by the records that the one before it filled in.
        lab.replace_agent()?;
        await_no_findings(lab)?;
        lab.until("db is where it was", |view| db.ensure_unmoved(view))?;
        ensure_bound(&lab.view()?)?;
        let changes = watch.stop()?;
        ensure!(changes.is_empty(), "containers moved: {changes:?}");

        lab.release()?;
        ensure_released(lab)?;
        ensure!(lab.pods(&[])?.iter().all(|pod| pod.restarts() == 0), "a container was restarted");
        witness.ensure_unbroken(lab)
    })
}
