//! Under the kubelet's static policy numapod places nothing, and holds the kernel to the kubelet's answer.

use anyhow::{Result, ensure};
use numapod_tests::lab::{CpuPolicy, Lab, scenario, throughout};
use serde_json::{Value, json};

use crate::cast::{PLACED, await_no_findings, enforce, with_sidecars};
use crate::drift::{ForeignWrite, live_without_findings};

fn arrange(lab: &Lab, values: &Value) -> Result<()> {
    lab.set_cpu_policy(CpuPolicy::Static)?;
    lab.arrange_keeping_policy(values, &[with_sidecars("db")])?;
    lab.until("the kubelet has pinned db/app", |view| {
        ensure!(view.cpus("db", "app")?.len() == 3);
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn foreign_writes_are_left_under_audit_and_repaired_to_the_kubelets_cpus_under_enforce() -> Result<()> {
    scenario(|lab| {
        arrange(lab, &json!({"mode": "audit"}))?;
        // The static policy's first pass over a new container, within 10 s, has the runtime apply its limits again.
        throughout("the audit finds nothing", 15, || await_no_findings(lab))?;
        let view = lab.view()?;
        let app = view.container("db", "app")?;
        let mut writes = ForeignWrite::to_limits(&view)?;
        writes.push(ForeignWrite::new(app, "cpuset.cpus", &view.kernel.online)?);
        writes.push(ForeignWrite::new(app, "cpuset.mems", "0-1")?);
        writes.iter().try_for_each(|write| write.make(lab))?;
        ForeignWrite::await_reported(&writes, lab)?;
        throughout("nothing is written", 3, || {
            let view = lab.view()?;
            writes.iter().try_for_each(|write| write.ensure_left(&view))
        })?;

        lab.install(&enforce())?;
        writes.iter().try_for_each(|write| write.await_repair(lab))?;
        await_no_findings(lab)
    })
}

#[test]
#[ignore = "slow"]
fn nothing_is_placed_and_pods_start_resize_and_end_with_no_finding() -> Result<()> {
    scenario(|lab| {
        arrange(lab, &enforce())?;
        // The kubelet refuses to resize any Guaranteed pod under this policy.
        live_without_findings(lab, &[], |_| {
            let view = lab.view()?;
            for pod in &view.pods {
                ensure!(pod.condition(PLACED).is_none(), "{} has the condition", pod.name());
                ensure!(view.pod_cgroup(pod.name())?.file("cpuset.cpus")?.is_empty(), "{} has a pod set", pod.name());
            }
            Ok(())
        })
    })
}
