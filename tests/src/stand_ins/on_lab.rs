//! A fleet of stand-ins beside the lab's real node.

use anyhow::{Result, ensure};
use serde_json::json;

use super::fleet::{Fleet, LABEL};
use crate::lab::{Container, Lab, Manifest, eventually, scenario};

/// A `required`, `single-node` pod for numapod's scheduler, that only a stand-in takes.
pub fn pod(name: &str, cpus: usize) -> Manifest {
    Manifest::new(name, [Container::guaranteed("app", &cpus.to_string())])
        .asking("placement", "required")
        .asking("alignment", "single-node")
        .label(LABEL, "yes")
        .with("schedulerName", json!("numapod"))
        .with("nodeSelector", json!({LABEL: "yes"}))
        // A new node is tainted as not ready, and the taints go at a few a second.
        .with("tolerations", json!([{"operator": "Exists"}]))
}

/// Runs `test` once the nodes have all published. It may start replicas of the scheduler.
pub fn with_fleet(count: usize, machine: &str, test: impl FnOnce(&Lab, &Fleet) -> Result<()>) -> Result<()> {
    scenario(|lab| {
        // The DaemonSet would make a pod for each node.
        lab.arrange_without_agent(&[])?;
        lab.delete_scheduler_lease()?;
        let run = || {
            let fleet = Fleet::start(&lab.kubeconfig(), count, machine)?;
            eventually("every node has published", || {
                let published = lab.kubectl(&["get", "nodeplacements", "-o", "name"])?.matches("/stand-in").count();
                ensure!(published == count, "{published} have");
                Ok(())
            })?;
            test(lab, &fleet)
        };
        lab.with_objects(&["templates/node-placement.yaml"], || lab.with_scheduler_rights(run))
    })
}
