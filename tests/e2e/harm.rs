//! Pinning a pod, and replacing the agent, cost the pods nothing else.

use anyhow::{Result, ensure};
use numapod_tests::lab::{AGENT_NAMESPACE, Container, Manifest, Pod, Watch, eventually};
use numapod_topology::CpuSet;

use crate::cast::{await_condition, beside_db, ensure_group_kill, meshed};

#[test]
fn a_child_that_passes_the_memory_limit_ends_its_whole_container() -> Result<()> {
    let swell = "(until [ -e /swell ]; do sleep 1; done; dd if=/dev/zero of=/dev/null bs=100M count=1) &";
    beside_db(&[Manifest::new("swelling", [Container::guaranteed("app", "2").script(swell)])], |lab, _| {
        lab.until("it is pinned", |view| view.exclusive("swelling", "app", 2))?;
        await_condition(lab, "swelling", "Placed")?;
        let view = lab.view()?;
        ["swelling", "db"].iter().try_for_each(|pod| ensure_group_kill(&view, pod))?;
        lab.ssh(&format!("touch /proc/{}/root/swell", view.container("swelling", "app")?.first_pid()?))?;
        eventually("the container is killed", || {
            let status = lab.pod("swelling")?.status("app")?.clone();
            ensure!(
                ["state", "lastState"].iter().any(|state| status[state]["terminated"]["exitCode"] == 137),
                "{status}"
            );
            Ok(())
        })?;
        lab.delete(&["swelling"])
    })
}

/// The agent's pod shares its parent cgroup with a Burstable primary, so it begins on that pod's CPUs.
#[test]
#[ignore = "slow"]
fn a_deleted_agent_releases_nothing_and_the_next_leaves_exclusive_cpus_at_once() -> Result<()> {
    beside_db(&[meshed("meshed")], |lab, db| {
        let cpus = lab.until("it is pinned", |view| view.exclusive("meshed", "app", 2))?;
        let view = lab.view()?;
        let watched = ["db", "meshed", "guaranteed", "besteffort"].map(|pod| view.container(pod, "app"));
        let watch = Watch::start(lab, watched.into_iter().collect::<Result<Vec<_>>>()?)?;

        let old = lab.ssh("pgrep -xo numapod")?;
        lab.kubectl(&["-n", AGENT_NAMESPACE, "delete", "pod", "--wait=false", lab.agent_pod()?.name()])?;
        let allowed = lab.ssh(&format!(
            "until pid=$(pgrep -xo numapod) && ((pid != {})); do ((SECONDS < 240)); sleep 0.3; done
             sleep 3
             sed -n 's/^Cpus_allowed_list://p' /proc/$pid/status",
            old.trim()
        ))?;
        let allowed: CpuSet = allowed.trim().parse()?;
        ensure!(allowed.is_disjoint(&cpus), "3 s after its start the agent has CPUs {allowed}, and meshed has {cpus}");

        lab.await_agent()?;
        db.ensure_unmoved(&lab.view()?)?;
        let changes = watch.stop()?;
        ensure!(changes.is_empty(), "containers moved: {changes:?}");
        Ok(())
    })
}

/// The scheduler counts a deferred size as taken, so to it this node has no CPU left.
#[test]
fn a_new_agent_evicts_nobody_from_a_full_node_and_is_not_starved() -> Result<()> {
    beside_db(&[meshed("meshed")], |lab, db| {
        lab.request_resize("db", &[("app", "cpu", "13")])?;
        eventually("the resize is deferred", || lab.pod("db")?.message("PodResizePending", "Deferred").map(drop))?;
        let running =
            || anyhow::Ok(lab.pods(&[])?.into_iter().filter(Pod::is_running).map(|pod| pod.name().to_owned()));
        let before = Vec::from_iter(running()?);

        lab.kubectl(&["-n", AGENT_NAMESPACE, "rollout", "restart", "daemonset/numapod"])?;
        lab.await_agent()?;
        let after = Vec::from_iter(running()?);
        ensure!(after == before, "{before:?} ran, and now {after:?}");
        lab.until("the agent has more weight than a pod that requests nothing", |view| {
            let weight: u32 = view.kernel.pod(lab.agent_pod()?.uid())?.file("cpu.weight")?.parse()?;
            ensure!(weight > 1, "its pod's cpu.weight is {weight}");
            db.ensure_unmoved(view)
        })?;
        lab.resize("db", &[("app", "cpu", "3")])
    })
}
