//! The capacity metrics, against sums made here from the pods' own numbers.

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Container, Manifest, NODE, Pod, amount, eventually};

use crate::cast::beside_db;
use crate::witness::read_file;

/// The requests in the spec, and those in force. No pod of this test has init containers or overhead.
fn desired_and_applied(pod: &Pod, resource: &str) -> Result<(f64, f64)> {
    let (mut desired, mut applied) = (0.0, 0.0);
    for container in pod.containers() {
        desired += amount(&container["resources"]["requests"][resource])?;
        applied +=
            amount(&pod.status(container["name"].as_str().unwrap_or_default())?["resources"]["requests"][resource])?;
    }
    Ok((desired, applied))
}

#[test]
fn deferred_infeasible_and_stuck_resizes_are_counted_and_change_no_cpu() -> Result<()> {
    let holding = |name, mebibytes| {
        let script = format!("dd if=/dev/zero bs={mebibytes}M count=1 | {{ head -c1; echo >/full; sleep inf; }} &");
        Container::guaranteed(name, "500m").exactly("memory", "256Mi").script(&script)
    };
    beside_db(&[Manifest::new("stuck", [holding("large", 150), holding("small", 10)])], |lab, db| {
        lab.until("the memory is in use", |view| read_file(lab, view, "stuck", "large", "/full"))?;
        let limit = lab.view()?.container("stuck", "large")?.file("memory.max")?.to_owned();
        lab.request_resize("stuck", &[("large", "memory", "128Mi")])?;
        lab.request_resize("db", &[("app", "cpu", "13")])?;
        lab.request_resize("guaranteed", &[("app", "cpu", "20")])?;
        let reasons = [("db", "deferred"), ("guaranteed", "infeasible"), ("stuck", "in_progress")];

        lab.until("the kubelet has judged each resize", |view| {
            view.pod("db")?.message("PodResizePending", "Deferred")?;
            view.pod("guaranteed")?.message("PodResizePending", "Infeasible")?;
            view.pod("stuck")?.condition("PodResizeInProgress").map(drop).context("stuck is not being resized")
        })?;
        eventually("the metrics equal the pods' sums", || {
            let (metrics, pods, node) = (lab.metrics()?, lab.pods(&["--all-namespaces"])?, lab.get(&["node", NODE])?);
            for (resource, unit) in [("cpu", "core"), ("memory", "byte")] {
                let labels = [("resource", resource), ("unit", unit)];
                let (mut applied_sum, mut committed_sum, mut pending_sum) = (0.0, 0.0, 0.0);
                for pod in &pods {
                    let (desired, applied) = desired_and_applied(pod, resource)?;
                    let reason = reasons.iter().find(|(name, _)| *name == pod.name()).map(|&(_, reason)| reason);
                    applied_sum += applied;
                    committed_sum += if reason == Some("infeasible") { applied } else { applied.max(desired) };
                    pending_sum += (desired - applied).abs();
                    for (direction, change) in [("up", desired - applied), ("down", applied - desired)] {
                        if let Some(reason) = reason {
                            let labels = [labels[0], labels[1], ("direction", direction), ("reason", reason)];
                            metrics.ensure("numapod_node_pending", &labels, change.max(0.0))?;
                        }
                    }
                }
                metrics.ensure(
                    "numapod_node_allocatable",
                    &labels,
                    amount(&node["status"]["allocatable"][resource])?,
                )?;
                metrics.ensure("numapod_node_applied", &labels, applied_sum)?;
                metrics.ensure("numapod_node_committed", &labels, committed_sum)?;
                metrics.ensure("numapod_node_pending", &labels, pending_sum)?;
            }
            for (pod, reason) in reasons {
                metrics.sum("numapod_pod_resize_pending_seconds", &[("pod", pod), ("reason", reason)])?;
            }
            // The shrink that anonymous memory blocks is the one finding.
            let blocked = metrics.sum("numapod_findings", &[("kind", "resize_blocked")])?;
            ensure!(blocked > 0.0, "the blocked shrink is not reported");
            metrics.ensure("numapod_findings", &[], blocked)
        })?;

        let view = lab.view()?;
        db.ensure_unmoved(&view)?;
        ensure!(view.container("stuck", "large")?.file("memory.max")? == limit, "the limit was lowered");
        ensure!(view.pod("stuck")?.restarts() == 0, "a container was killed");
        lab.resize("db", &[("app", "cpu", "3")])?;
        lab.resize("guaranteed", &[("app", "cpu", "500m")])
    })
}
