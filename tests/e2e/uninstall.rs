//! Each way to remove numapod, while its pods run on.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Cgroup, Lab, NODE, repository, scenario, throughout};
use serde_json::json;

use crate::cast::{Db, PLACED, await_condition, beside_db, db_and, ensure_exit, neighbours, single, with_sidecars};
use crate::reload::{RELOAD, sparing_unplaced_pods};
use crate::settings::partitions;
use crate::traces::{ensure_released, ensure_unconfined, view_with_full_sets_as_none};
use crate::witness::Witness;

#[test]
#[ignore = "slow"]
fn by_hand_on_a_node_with_no_agent_as_the_doctor_advises() -> Result<()> {
    beside_db(&[], |lab, db| {
        let ensure_advice = |is_given: bool| {
            let (status, report) = lab.numapod("doctor")?;
            let is_right = report.contains("numapod release") == is_given && (status != 0 || !is_given);
            ensure!(is_right, "doctor exits {status}:\n{report}");
            Ok(())
        };
        ensure_advice(false)?;
        let (status, printed) = lab.numapod("release")?;
        ensure!(status != 0, "it ran beside the agent: {printed}");

        lab.stop_agent()?;
        db.ensure_unmoved(&lab.view()?)?;
        ensure_advice(true)?;
        ensure_exit(lab, "release", 0)?;
        ensure_released(lab).context("after a release with no credentials")?;
        ensure_advice(false)?;

        lab.start_agent()?;
        Db::wait(lab, 3)?;
        lab.stop_agent()?;
        lab.ssh(&format!("KUBECONFIG=/etc/kubernetes/kubeconfig numapod release --node-name {NODE}"))?;
        ensure_released(lab).context("after a release with the kubelet's credentials")?;
        lab.start_agent()
    })
}

#[test]
#[ignore = "slow"]
fn by_release_mode_a_gated_pod_stays_ready_as_it_does_through_any_resize() -> Result<()> {
    let gates = json!([{"conditionType": PLACED}]);
    let gated = single("gated", "2").asking("alignment", "single-node").with("readinessGates", gates);
    beside_db(&[gated], |lab, _| {
        lab.kubectl(&["wait", "pod/gated", "--for=condition=Ready", "--timeout=150s"])?;
        let ready = || lab.pod("gated")?.condition("Ready").cloned().context("it has no Ready condition");
        let since = ready()?["lastTransitionTime"].take();
        let ensure_stays_ready = |reason: &str| {
            await_condition(lab, "gated", reason)?;
            throughout(&format!("it is ready while {reason}"), 2, || {
                let (ready, placed) = (ready()?, lab.pod("gated")?.condition(PLACED).cloned().unwrap_or_default());
                let is_unbroken = ready["status"] == "True" && ready["lastTransitionTime"] == since;
                ensure!(is_unbroken && placed["status"] == "True", "it has {ready} and {placed}");
                Ok(())
            })
        };
        // A NUMA node has 8 CPUs.
        for (cpu, reason) in [("9", "Short"), ("2500m", "NotEligible"), ("2", "Placed")] {
            lab.resize("gated", &[("app", "cpu", cpu)])?;
            ensure_stays_ready(reason)?;
        }
        lab.release()?;
        ensure_released(lab)?;
        ensure_stays_ready("Released")?;
        lab.delete(&["gated"])
    })
}

/// A cgroup's files, with what systemd would write there on its next reload.
fn state(lab: &Lab, cgroup: &Cgroup) -> Result<(BTreeMap<String, String>, String)> {
    let show =
        |unit| lab.ssh(&format!("systemctl show -p AllowedCPUs,AllowedMemoryNodes,CPUQuotaPerSecUSec -- {unit}"));
    Ok((cgroup.files.clone(), cgroup.unit().map(show).transpose()?.unwrap_or_default()))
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
    // The twins share their parents with the old pods, so those are held against what the kubelet alone sets.
    ensure_unconfined(lab, &view)
}

#[test]
#[ignore = "slow"]
fn helm_uninstall_leaves_a_node_that_never_had_numapod() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&partitions(), &db_and([]))?;
        Db::wait(lab, 3)?;
        let witness = Witness::find(lab)?;
        lab.uninstall()?;
        ensure_released(lab)?;
        lab.start(&[with_sidecars("twin-db"), neighbours("twin-").swap_remove(0)])?;
        ensure_no_trace(lab)?;

        sparing_unplaced_pods(lab, || {
            lab.ssh(RELOAD)?;
            for pod in ["db", "twin-db"] {
                lab.request_resize(pod, &[("app", "cpu", "4")])?;
            }
            ["db", "twin-db"].into_iter().try_for_each(|pod| lab.await_resized(pod))?;
            ensure_no_trace(lab)
        })?;
        let kinds = "daemonsets,jobs,configmaps,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,\
            networkpolicies,priorityclasses,validatingadmissionpolicies";
        let left = lab.kubectl(&["get", kinds, "-A", "-l", "app.kubernetes.io/name=numapod", "-o", "name"])?;
        ensure!(left.is_empty(), "these are left: {left}");
        witness.ensure_unbroken(lab)?;
        lab.resize("db", &[("app", "cpu", "3")])
    })
}

#[test]
#[ignore = "slow"]
fn kubectl_delete_releases_what_the_plain_manifest_enforced() -> Result<()> {
    scenario(|lab| {
        lab.arrange_without_agent(&db_and([]))?;
        let witness = Witness::find(lab)?;
        let manifest = repository().join("daemonset/numapod.yaml").display().to_string();
        lab.kubectl(&["apply", "-f", &manifest])?;
        let pinned = lab.await_agent().and_then(|()| Db::wait(lab, 3));
        // Helm cannot take these objects over, so they must go even after a failure.
        lab.kubectl(&["delete", "-f", &manifest])?;
        pinned?;
        lab.await_no_agent()?;
        ensure_released(lab)?;
        witness.ensure_unbroken(lab)
    })
}
