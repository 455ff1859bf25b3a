//! Pods follow the devices that the real kubelet gives them.

use std::fs;

use anyhow::{Result, ensure};
use numapod_tests::lab::{Container, Manifest, NODE, eventually};

use crate::cast::beside_db;

#[test]
fn a_pod_goes_to_the_numa_node_of_its_device() -> Result<()> {
    beside_db(&[], |lab, _| {
        let plugin = fs::read(env!("CARGO_BIN_EXE_lab-device-plugin"))?;
        lab.command_with_input(&["ssh", "cat >/root/device-plugin && chmod +x /root/device-plugin"], &plugin)?;
        // Both pods fit on either node, so left alone they would be packed onto the same one.
        let resources = ["lab.test/device0", "lab.test/device1"];
        let mut pods = Vec::new();
        for (node, resource) in resources.iter().enumerate() {
            lab.ssh(&format!(
                "systemd-run -q --collect --unit lab-device{node} /root/device-plugin {resource} {node}"
            ))?;
            pods.push(Manifest::new(
                &format!("near{node}"),
                [Container::guaranteed("app", "1").exactly(resource, "1")],
            ));
        }
        eventually("the node offers the devices", || {
            let allocatable = &lab.get(&["node", NODE])?["status"]["allocatable"];
            ensure!(resources.iter().all(|&resource| allocatable[resource] == "1"), "it offers {allocatable}");
            Ok(())
        })?;
        lab.start(&pods)?;

        for (node, pod) in (0..).zip(&pods) {
            let cpus = lab.until("the pod is pinned", |view| view.exclusive(pod.name(), "app", 1))?;
            ensure!(lab.kernel()?.node_of(&cpus)? == node, "{} has CPU {cpus}", pod.name());
        }
        lab.ssh("systemctl stop lab-device0 lab-device1").map(drop)
    })
}
